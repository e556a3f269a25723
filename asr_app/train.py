"""python -m asr_app.train: trains a transducer, and scores it if there is a test set."""

import logging
import sys

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from asr_app.cli.command import command
from asr_app.cli.console import console
from asr_app.cli.settings import parse
from asr_app.cli.train_arguments import adapt_to_job, with_default_experiment
from asr_app.training.recipe import Recipe
from asr_app.training.run import train


@command("train")
def _run(config: DictConfig) -> None:
    with console() as show:
        scores = train(adapt_to_job(parse(config, Recipe), HydraConfig.get()), show)
    if scores is not None:
        print(scores, flush=True)


def main() -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    sys.argv[1:] = with_default_experiment(sys.argv[1:])
    _run()


if __name__ == "__main__":
    main()

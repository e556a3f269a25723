"""python -m asr_app.evaluate: prints a checkpoint's word, character and sentence error rates."""

import hydra
from omegaconf import DictConfig

from asr_app.cli.console import console
from asr_app.cli.evaluation import EvaluationSettings, run_evaluation
from asr_app.cli.settings import parse


@hydra.main(config_path="pkg://asr_app.conf", config_name="evaluate", version_base="1.3")
def main(config: DictConfig) -> None:
    with console() as show:
        run_evaluation(parse(config, EvaluationSettings), show)


if __name__ == "__main__":
    main()

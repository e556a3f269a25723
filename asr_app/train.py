"""python -m asr_app.train: trains a transducer, and scores it if there is a test set."""

import sys

from hydra.core.hydra_config import HydraConfig

from asr_app.cli.command import command
from asr_app.cli.train_arguments import for_sweep, with_default_experiment
from asr_app.cli.training import as_typed, run_training
from asr_app.progress import ShowProgress
from asr_app.training.recipe import Recipe


@command("train", Recipe)
def _run(recipe: Recipe, show: ShowProgress) -> float:
    """Returns the final model's validation WER, for a sweeper to minimise."""
    recipe = as_typed(recipe, HydraConfig.get().overrides.task)
    outcome = run_training(for_sweep(recipe, HydraConfig.get()), show)
    if outcome.test is not None:
        print(f"{outcome.test.scores}\n{outcome.test.note_on_training}".strip(), flush=True)
    return outcome.valid_wer


def main() -> None:
    sys.argv[1:] = with_default_experiment(sys.argv[1:])
    _run()


if __name__ == "__main__":
    main()

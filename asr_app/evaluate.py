"""python -m asr_app.evaluate: prints a checkpoint's word, character and sentence error rates."""

from omegaconf import DictConfig

from asr_app.cli.command import command
from asr_app.cli.console import console
from asr_app.cli.evaluation import EvaluationSettings, run_evaluation
from asr_app.cli.settings import parse


@command("evaluate")
def main(config: DictConfig) -> None:
    with console() as show:
        run_evaluation(parse(config, EvaluationSettings), show)


if __name__ == "__main__":
    main()

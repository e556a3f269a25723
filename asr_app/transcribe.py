"""python -m asr_app.transcribe: writes down what is said in audio files."""

from omegaconf import DictConfig

from asr_app.cli.command import command
from asr_app.cli.console import console
from asr_app.cli.settings import parse
from asr_app.cli.transcription import TranscriptionSettings, run_transcription


@command("transcribe")
def main(config: DictConfig) -> None:
    with console() as show:
        run_transcription(parse(config, TranscriptionSettings), show)


if __name__ == "__main__":
    main()

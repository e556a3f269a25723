"""python -m asr_app.export: writes a checkpoint's model for sherpa-onnx, onnx-asr or transformers."""

import logging
import signal
from pathlib import Path

from asr_app.cli.command import command
from asr_app.cli.schemas import ExportSettings
from asr_app.paths import user_path
from asr_app.progress import ShowProgress


@command("export", ExportSettings)
def main(settings: ExportSettings, _: ShowProgress) -> None:
    from asr_app.checkpoint.file import load_checkpoint
    from asr_app.checkpoint.sources import source_files
    from asr_app.deployment.exporter import export_model

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It warns of torchvision's absence.
    source, folder = Path(settings.checkpoint), user_path(settings.out)
    checkpoint = load_checkpoint(source)
    int8 = settings.quantize == "int8"
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the unfinished files are removed.
    try:
        files = export_model(checkpoint, folder, settings.target, settings.streaming, int8, source_files(source))
    finally:
        signal.signal(signal.SIGTERM, before)
    print(*files, sep="\n", flush=True)


if __name__ == "__main__":
    main()

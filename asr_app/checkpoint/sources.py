"""The files behind a `checkpoint=`, found without reading them."""

from pathlib import Path

from asr_app.checkpoint.file import BEST
from asr_app.checkpoint.text_files import TEXT_FOLDER
from asr_app.paths import user_path
from asr_app.pretrained.hub import as_written, folder_with_weights, is_transformers_model


def source_files(path: Path) -> list[Path]:
    """All that `load_checkpoint` may read."""
    if is_transformers_model(path):
        folder, patterns = folder_with_weights(as_written(path)), ["*.json", "*.safetensors", "*.bin"]
    elif user_path(path).is_file():
        return [user_path(path)]
    else:
        folder, patterns = user_path(path), [f"{BEST.parent}/*.ckpt", f"{TEXT_FOLDER}/*"]
    return sorted(file for pattern in patterns for file in folder.glob(pattern))

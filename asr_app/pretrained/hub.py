"""Finds a transformers model's files: in a folder, or by `hf://NAME` on the Hugging Face Hub."""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from asr_app.errors import UserError
from asr_app.extras import import_extra
from asr_app.paths import user_path

_HUB = re.compile(r"hf://?(?P<name>[^@]*?)/?(?:@(?P<revision>.+))?")  # A Path has only one of the slashes.
_SETTINGS = ["*config.json", "vocab.json", "added_tokens.json", "special_tokens_map.json", "tokenizer.json"]
_WEIGHTS = (  # The safe format first.
    ["model.safetensors", "model.safetensors.index.json", "model-*.safetensors"],
    ["pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*.bin"],
)


def is_transformers_model(source: str | os.PathLike[str]) -> bool:
    if _HUB.fullmatch(os.fspath(source)):
        return True
    folder = user_path(source)
    return (folder / "config.json").is_file() and not (folder / "checkpoints" / "last.ckpt").exists()


def as_written(source: str | os.PathLike[str]) -> str:
    return re.sub(r"^hf://?", "hf://", os.fspath(source))


def read_config(source: str) -> dict[str, Any]:
    """Its config.json, for which no weights are downloaded."""
    path = folder_with(source) / "config.json"
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"{source} has no config.json that can be read ({error})") from None
    if not (isinstance(config, dict) and isinstance(config.get("model_type"), str)):
        raise UserError(f"{source} is not a transformers model: its config.json has no model_type")
    return config


def folder_with_weights(source: str) -> Path:
    for patterns in _WEIGHTS:
        folder = folder_with(source, patterns)
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return folder
    raise UserError(f"{source} has no weights: neither model.safetensors nor pytorch_model.bin is there")


def folder_with(source: str, patterns: Sequence[str] = ()) -> Path:
    """The model's folder. From the Hub, it has the settings and the files that match."""
    if not (match := _HUB.fullmatch(source)):
        return user_path(source)
    hub = import_extra("huggingface_hub", "pretrained", source)
    errors, utils = (import_extra(f"huggingface_hub.{part}", "pretrained", source) for part in ("errors", "utils"))
    name = match["name"]
    try:
        with nullcontext() if patterns and sys.stderr.isatty() else utils.disable_progress_bars():
            return Path(hub.snapshot_download(name, revision=match["revision"], allow_patterns=[*_SETTINGS, *patterns]))
    except errors.HFValidationError:
        raise UserError(
            f"{source} is not a model's name; write hf://OWNER/MODEL, as in hf://openai/whisper-base"
        ) from None
    except errors.RevisionNotFoundError:
        raise UserError(f"{name} has no revision {match['revision']!r} on the Hugging Face Hub") from None
    except Exception as error:  # The client raises its HTTP library's errors too.
        status = next(
            (e.response.status_code for e in (error, error.__cause__) if isinstance(e, errors.HfHubHTTPError)), 0
        )
        if status in (401, 403, 404):
            raise UserError(
                f"{source} does not exist on the Hugging Face Hub, or is closed to you (HTTP {status}); check the "
                "name, or log in with `hf auth login`"
            ) from None
        raise UserError(
            f"{source} could not be downloaded ({str(error).strip().splitlines()[0]}). Check the network and the disk, "
            f"or run `hf download {name} --local-dir FOLDER` elsewhere and give that folder"
        ) from None

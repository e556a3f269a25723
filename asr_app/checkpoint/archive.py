"""Plain data in torch's archive: written whole or not at all, checked on reading, and mapped into memory."""

import os
import pickle
import zipfile
import zlib
from pathlib import Path
from typing import Any

import torch

from asr_app.errors import UserError


class DamagedCheckpointError(UserError):
    """The file was cut short or altered, so an earlier checkpoint of the run may take its place."""


def write_archive(contents: dict[str, Any], path: Path, keep_old_as: Path | None = None) -> None:
    """Writes under a temporary name, then renames, so `path` is never incomplete and its readers are undisturbed."""
    temporary = path.with_name(f"{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with temporary.open("wb") as file:
            torch.save(contents, file)
            file.flush()
            os.fsync(file.fileno())
    except (OSError, RuntimeError) as error:  # torch turns a failed write into a RuntimeError.
        temporary.unlink(missing_ok=True)
        cause = error if isinstance(error, OSError) else error.__context__ or error
        raise UserError(f"{path} could not be written ({cause}); the earlier checkpoints are intact") from error
    if keep_old_as is not None and path.exists():
        path.replace(keep_old_as)
    temporary.replace(path)


def read_archive(path: Path) -> Any:
    """Its tensors are a private mapping of the file: they take memory as they are read, and may be changed."""
    try:
        # torch.load does not notice a flipped byte, but the archive's checksums do.
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():
                raise zipfile.BadZipFile(f"the checksum of {damaged} is wrong")
    except PermissionError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, RuntimeError, OSError) as error:
        raise DamagedCheckpointError(f"{path} is damaged, or is not an asr_app checkpoint ({error})") from None
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError):
        raise UserError(
            f"{path} is not an asr_app checkpoint: it is not plain data, and nothing in it was run"
        ) from None

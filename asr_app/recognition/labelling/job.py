"""Keeps a work folder to one job, so that a manifest never mixes labels that were made in different ways."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from asr_app.audio.folders import is_found_in
from asr_app.checkpoint.file import BEST
from asr_app.checkpoint.sources import source_files
from asr_app.decoding.config import STORED, DecodingConfig
from asr_app.decoding.scorers.sources import listed_hotwords
from asr_app.errors import UserError
from asr_app.outputs import json_line, write_whole
from asr_app.paths import user_path

_SETTINGS = "settings.log"
_TAIL_BYTES = 1 << 20  # Of a model's file. A checkpoint ends with a checksum of each of its tensors.


def require_the_same_job(
    folder: Path, sources: list[Path], checkpoint: str, decoding: DecodingConfig, others: dict[str, Any]
) -> None:
    """It may grow by more sources. Files count by their contents, so a copy on another node is the same."""
    used = others | {"checkpoint": _fingerprint(_model_files(Path(checkpoint))), "decoding": _described(decoding)}
    path = folder / _SETTINGS
    before = json.loads(path.read_bytes()) if path.exists() else used | {"audio": []}
    if changed := [key for key, value in used.items() if before.get(key) != value]:
        raise UserError(
            f"{folder} holds labels that were made with another {' and '.join(changed)}; undo that to go on, choose "
            "another out, or delete that folder to start again"
        )
    for earlier in map(Path, before["audio"]):
        if earlier.exists() and not any(earlier == source or is_found_in(source, earlier) for source in sources):
            raise UserError(
                f"this out has the labels of {earlier}, and would lose them; give that too, as in audio=[OLD,NEW], or "
                "choose another out"
            )
    if (now := used | {"audio": list(map(str, sources))}) != before:
        write_whole({path: json_line(now)})


def _model_files(checkpoint: Path) -> list[Path]:
    """A run's other checkpoints may go, or move on, as long as its best stays."""
    files, best = source_files(checkpoint), user_path(checkpoint) / BEST
    return [path for path in files if best not in files or path == best or path.parent != best.parent]


def _described(decoding: DecodingConfig) -> dict[str, Any]:
    described = asdict(decoding) | {"hotwords": listed_hotwords(decoding.hotwords)}
    if decoding.lm not in (None, STORED):
        with user_path(str(decoding.lm)).open("rb") as file:
            described["lm"] = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return described


def _fingerprint(files: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
            digest.update(file.read())
    return digest.hexdigest()[:16]

"""JSON Lines manifests."""

import json
import math
from pathlib import Path
from typing import Any

from asr_app.data.audio import AudioFile
from asr_app.data.corpus import Corpus, Utterance
from asr_app.errors import UserError


def read_manifest(path: Path) -> Corpus:
    """Rows have `audio_filepath` and `text`, and may have `offset` and `duration`. Paths start at the manifest."""
    if not path.is_file():
        raise UserError(f"{path} is not a file")
    utterances = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            origin = f"{path}, line {number}"
            try:
                utterances.append(_utterance(json.loads(line), path.parent, origin))
            except ValueError as error:
                raise UserError(f"{origin}: {error}") from None
    if not utterances:
        raise UserError(f"{path} lists no utterances")
    return Corpus(utterances)


def _utterance(row: Any, folder: Path, origin: str) -> Utterance:
    for key in ("audio_filepath", "text"):
        if not isinstance(row, dict) or not isinstance(row.get(key), str):
            raise UserError(f"a row must be an object with a string '{key}'")
    offset, duration = _seconds(row, "offset"), _seconds(row, "duration")
    # Without an offset a row is a whole file, whatever its duration says.
    audio = AudioFile(folder / row["audio_filepath"], offset or 0.0, None if offset is None else duration)
    name = row["audio_filepath"] if offset is None else f"{row['audio_filepath']}@{offset:g}"
    return Utterance(name, audio, row["text"], audio.seconds(), origin)


def _seconds(row: dict[str, Any], key: str) -> float | None:
    value = row.get(key)
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise UserError(f"'{key}' must be a number of seconds, not {value!r}")
    return value

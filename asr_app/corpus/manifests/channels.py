"""What a manifest's channel column means."""

import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.errors import UserError

_NAMES = {"a": 0, "b": 1, "left": 0, "right": 1, "l": 0, "r": 1}
_ALL = ("", "average", "mono", "stereo", "both")
_NUMBER = re.compile(r"([0-9]|[1-5][0-9]|6[0-3])(?:[.,]0+)?")


def channels_by_value(
    values: Iterable[str], chosen: bool, is_from_0: bool, manifest: Path, files: Iterable[AudioFile]
) -> dict[str, int]:
    """Of all the column's values, those that name one channel. `chosen` is whether data.columns.channel named it.

    A column of other words, such as a broadcaster's name, has none. Nor has one that describes mono files.
    `files` are some of the recordings of each value.
    """
    most = max(map(_channel_count, files), default=0)
    keys = {value: value.strip().lower() for value in values}
    numbers = {value: int(number[1]) for value, key in keys.items() if (number := _NUMBER.fullmatch(key))}
    named = {value: _NAMES[key] for value, key in keys.items() if key in _NAMES}
    if odd := sorted(value for value, key in keys.items() if not (value in numbers or value in named or key in _ALL)):
        if chosen or (2 * len(odd) <= len(keys) and most > 1):
            raise UserError(f"{manifest}: {odd[0][:40]!r} is not a channel; write A or B, or numbers from 0")
        return {}
    if not chosen and most == 1:
        return {}
    used = set(numbers.values())
    if chosen or 0 in used or not used:
        return named | numbers
    if used == {1, 2} and most <= 2:
        return named | {value: number - 1 for value, number in numbers.items()}
    if is_from_0:
        return named | numbers
    raise UserError(
        f"{manifest}: channel {min(used)} is ambiguous, as channels may count from 0 or from 1; write A or B, or name "
        "the column as data.columns.channel if they count from 0"
    )


def _channel_count(audio: AudioFile) -> int:
    """0 if the file cannot be read, which the check reports."""
    try:
        with audio.open() as decoder, closing(decoder.blocks()) as blocks:
            return next(blocks).shape[1]
    except (UserError, StopIteration):
        return 0

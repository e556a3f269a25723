"""What the readers share: their settings, times, and the making of an utterance."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from asr_app.audio.files import AudioFile
from asr_app.audio.members import Member
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.config import DataConfig
from asr_app.corpus.discovery.sets import InSet
from asr_app.corpus.limits import MAX_TRANSCRIPT_CHARACTERS
from asr_app.corpus.manifests.audio_paths import AudioPaths, find_base
from asr_app.corpus.utterances import Utterance
from asr_app.errors import UserError
from asr_app.paths import user_path
from asr_app.text.lines import TextFiles

Rows = Iterator[Utterance | Problem | InSet]

_TIME = re.compile(r"(?:(?:(\d{1,4}):)?(\d{1,4}):)?([^:]+?)\s*(?:s|sec|seconds)?")
_GROUPED = re.compile(r"\d{1,3}([,.' ])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")


class ReaderContext:
    """The settings and the text files of one pass over a set's sources."""

    def __init__(self, config: DataConfig) -> None:
        self.columns = config.columns
        self.files = TextFiles(config.encoding)
        self.mended = False  # As a `Corpus` means it.
        self._audio_root = None if config.audio_root is None else user_path(config.audio_root)

    def paths_in(self, manifest: Path, written: Iterable[str]) -> AudioPaths:
        """The first of the paths that are `written` in the manifest show where they all start."""
        return AudioPaths(find_base(manifest, self._audio_root, written))

    def transcript(self, path: Path, neighbours: Sequence[str] = ()) -> str:
        """Of a file that holds one. An error in it is that of one row."""
        text = ""
        try:
            for _, line in self.files.lines(path, neighbours):
                text = f"{text} {line.strip()}".lstrip()
                if len(text) > MAX_TRANSCRIPT_CHARACTERS:
                    break
        except UserError as error:
            raise RowError(str(error), ProblemKind.MALFORMED if path.exists() else ProblemKind.NO_TRANSCRIPT) from None
        return text


def refuse_if_skipped(mark: object) -> None:
    """`mark` is the row's `_skipme`, in which NeMo's tools give a reason to leave it out."""
    if mark and str(mark).strip().lower() not in ("", "0", "0.0", "false", "nan"):
        raise RowError(f"its _skipme is {str(mark)[:80]!r}", ProblemKind.SKIPPED)


def parse_seconds(value: str, name: str) -> float:
    """Takes a decimal point or comma, thousands marks beside either, and clock times such as 1:02.5."""
    try:
        seconds = float(value)
    except ValueError:
        seconds = _written_seconds(unicodedata.normalize("NFKC", value).strip())
    if not 0 <= seconds < 1e12:
        raise RowError(f"'{name}' must be a number of seconds, not {value[:40]!r}")
    return seconds


def _written_seconds(value: str) -> float:
    if len(value) > 40 or not (match := _TIME.fullmatch(value)):
        return math.nan
    hours, minutes, rest = match.groups("0")
    if grouped := _GROUPED.fullmatch(rest):
        rest = rest.replace(grouped[1], "")
    try:
        return 3600 * int(hours) + 60 * int(minutes) + float(rest.replace(",", "."))
    except ValueError:
        return math.nan


def segment(path: str, start: float, end: float, channel: int | None = None, member: Member | None = None) -> AudioFile:
    if end <= start:
        raise RowError(f"the segment starts at {start:g} s and ends at {end:g} s", ProblemKind.OUTSIDE)
    return AudioFile(path, start, round(end - start, 9), channel, member)


def make_utterance(
    name: str, audio: AudioFile, text: str, origin: str, speaker: str | None = None, duration: float = math.nan
) -> Utterance:
    if len(text) > MAX_TRANSCRIPT_CHARACTERS:
        raise RowError(
            f"the transcript is over the limit of {MAX_TRANSCRIPT_CHARACTERS:,} characters", ProblemKind.OVER_LIMIT
        )
    if not text.isascii():
        text = unicodedata.normalize("NFC", text)
        if re.search(r"[\ud800-\udfff]", text):
            raise RowError("the transcript holds half of a surrogate pair, which is not a character")
    name, speaker = unicodedata.normalize("NFC", name), unicodedata.normalize("NFC", speaker) if speaker else None
    return Utterance(name, audio, text.strip(), audio.duration or duration, origin, speaker)


def split_key(line: str) -> tuple[str, str]:
    """A line's first word, and the rest."""
    key, *rest = line.split(None, 1)
    return unicodedata.normalize("NFC", key), "".join(rest).strip()

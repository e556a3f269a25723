"""Text files as numbered lines, whatever their encoding, line ends or compression."""

import codecs
import gzip
import io
import logging
import re
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, cast

from asr_app.errors import UserError
from asr_app.outputs import one_line
from asr_app.text.encodings import is_utf8, likeliest, telling_bytes

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
_BAD_BYTE = "\udcff"  # Half a surrogate pair, which no decoded text holds.
_MOST_NEIGHBOURS = 500
_WESTERN_UTF8 = re.compile(rb"\xc3[\x80-\xbf]|\xe2\x80[\x80-\xbf]")
_REMEDY = "save the file as UTF-8, or if it is a corpus or hypotheses, name its encoding, as in data.encoding=cp1252"

Lines = Iterator[tuple[int, str]]  # Each with its number.


class TextFiles:
    def __init__(self, encoding: str | None) -> None:
        self._encoding = encoding  # Of files that are not Unicode.
        self._of_folder: dict[Path, list[str]] = {}
        self._announced: set[str] = set()

    def lines(
        self, path: Path, neighbours: Sequence[str] = (), longest: int = MAX_LINE_CHARACTERS
    ) -> Generator[tuple[int, str], None, None]:
        """The lines that are not blank, numbered from 1, without their ends.

        `neighbours` are files in the same folder that were saved alike. One sentence tells too little of its encoding.
        """
        with _open(path) as raw:
            yield from self.lines_in(raw, path, neighbours, longest)

    def lines_in(
        self, raw: IO[bytes], path: Path, neighbours: Sequence[str] = (), longest: int = MAX_LINE_CHARACTERS
    ) -> Generator[tuple[int, str], None, None]:
        encoding = self._encoding_of(path, telling_bytes(raw), neighbours)
        raw.seek(0)
        number = 0
        with io.TextIOWrapper(raw, encoding=encoding, errors="asr_app.mark") as text:
            while line := text.readline(longest + 1):
                number += 1
                line = line.rstrip("\n")
                if len(line) > longest:
                    raise UserError(f"{path}, line {number}: over the limit of {longest:,} characters")
                if _BAD_BYTE in line:
                    raise UserError(f"{path}, line {number}: this is not {encoding} text, as the rest is; {_REMEDY}")
                # Joined files have a byte-order mark in the middle, and old exports a Ctrl-Z or NULs as padding.
                line = line.lstrip("\ufeff").rstrip("\x1a").replace("\0", " ")
                if line and not line.isspace():
                    yield number, line

    def _encoding_of(self, path: Path, sample: bytes, neighbours: Sequence[str]) -> str:
        if is_utf8(sample):
            return "utf-8"
        found = likeliest(sample)
        if found and found[0].startswith(("utf-16", "utf-32")):
            return found[0]
        if not found or re.search(rb"[\x01-\x08]", sample):
            raise UserError(
                f"{path} is not a text file. If it is a workbook, save it as CSV; if an archive, unpack it; if a "
                "recording, give its folder, with a .txt beside each recording"
            )
        if self._encoding is not None:
            return self._encoding
        cells = sample.splitlines()
        is_mixed = found[0].startswith(("cp125", "iso", "mac")) and any(
            map(is_utf8, filter(_WESTERN_UTF8.search, cells))
        )
        if is_mixed or found[0].startswith(("utf", "ascii")):
            return "utf-8"  # So the first line that is not gets named.
        if neighbours:
            if path.parent not in self._of_folder:
                samples = _samples(path.parent, [path.name, *neighbours[:_MOST_NEIGHBOURS]])
                self._of_folder[path.parent] = likeliest(
                    b"".join(each for each in samples if b"\0" not in each and not is_utf8(each))
                )
            found = self._of_folder[path.parent] or found
        if len(found) > 1:
            raise UserError(f"{path} could as well be {found[0]} as {found[1]} text; {_REMEDY}")
        if found[0] not in self._announced:
            self._announced.add(found[0])
            example = cells[0].decode(found[0], "replace")[:100]
            log.warning("%s was read as %s: %r. If that is wrong, %s.", one_line(path), found[0], example, _REMEDY)
        return found[0]


def _samples(folder: Path, names: Sequence[str]) -> Iterator[bytes]:
    for name in dict.fromkeys(names):
        with suppress(UserError), _open(folder / name) as raw:  # It is reported when its own turn comes.
            yield telling_bytes(raw)


def unpacked_size(path: Path, limit: int) -> int:
    """In bytes, as far as it is needed to tell that it is over the limit."""
    with _open(path) as raw:
        return raw.seek(limit + 1) if isinstance(raw, gzip.GzipFile) else path.stat().st_size


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    try:
        if not path.is_file():
            raise UserError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is a damaged gzip file: {error}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}") from None


# A decoder works ahead of the lines. Marking a bad byte, in place of raising, lets its own line be named.
codecs.register_error("asr_app.mark", lambda error: (_BAD_BYTE, cast(UnicodeDecodeError, error).end))

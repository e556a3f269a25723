"""CSV and TSV manifests, as programs and spreadsheets save them."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.check.problems import Problem, RowError
from asr_app.corpus.config import Columns
from asr_app.corpus.manifests.fields import assign_roles, candidates, canonical
from asr_app.corpus.manifests.records import MAYBE_COMMENT, Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows
from asr_app.errors import UserError

_DELIMITERS = "\t,;|"
_TITLE_LINES = 50  # The most that may stand above the header.
_COLUMNS = 1000  # The most that a header may have.
_CELL_LINES = 50  # The most that a quoted cell may run over.
_SAMPLE_ROWS = 200  # Searched for a sign that commas are decimal.
_TIMES = ("offset", "duration", "end")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')

Lines = Iterator[tuple[int, str]]


@dataclass(frozen=True)
class _Header:
    delimiter: str
    names: list[str]
    places: dict[str, int]


def read_table(path: Path, context: ReaderContext) -> Rows:
    return read_records(path, lambda: _fields(path, context), context)


def _fields(path: Path, context: ReaderContext) -> Iterator[Record | Problem]:
    lines = context.files.lines(path)
    header = _find_header(path, lines, context.columns)
    records = _records(lines, header)
    sample = list(islice(records, _SAMPLE_ROWS))
    decimal_commas = header.delimiter == ";" or any(_shows_decimal_commas(cells, header) for _, cells in sample)
    width, audio = len(header.names), header.places["audio"]
    for number, cells in chain(sample, records):
        if not any(cells) or cells[audio : audio + 1] == [header.names[audio]]:  # Joined files repeat their header.
            continue
        origin = f"{path}, line {number}"
        try:
            if any(cells[width:]):
                raise RowError(
                    f"the row has {len(cells)} cells and the header has {width}; put a cell that holds "
                    f"{header.delimiter!r} in double quotes"
                )
            fields = {role: cells[place] for role, place in header.places.items() if place < len(cells)}
            for role in () if decimal_commas else ("offset", "end"):
                if role in fields and _THOUSANDS_OR_DECIMAL.fullmatch(value := fields[role]):
                    raise RowError(
                        f"the {role} {value} is ambiguous; write {value.replace(',', '.')} or drop the comma"
                    )
            yield origin, fields | {MAYBE_COMMENT: ""} if cells[0].startswith("#") else fields
        except RowError as error:
            if not cells[0].startswith("#"):
                yield error.at(origin)


def _find_header(path: Path, lines: Lines, columns: Columns) -> _Header:
    """The first line that names an audio and a text column. Failing that, the likeliest line explains why not."""
    likeliest: tuple[tuple[int, int], str] | None = None
    for number, line in islice(lines, _TITLE_LINES + 1):
        for delimiter in _DELIMITERS:
            names = _strict_cells(line, delimiter) or _plain_cells(line, delimiter)
            while names and not names[-1]:
                names.pop()
            if not 2 <= len(names) <= _COLUMNS:
                continue
            known = sum(bool(candidates(names, role, columns)) for role in ("audio", "text"))
            try:
                return _Header(delimiter, names, assign_roles(names, columns))
            except RowError as error:
                if known == 2:
                    raise UserError(f"{path}, line {number}: {error}") from None
                if likeliest is None or (known, -number) > likeliest[0]:
                    headless = any(name.lower().endswith(AUDIO_SUFFIXES) for name in names)
                    cause = f"the table has no header; add one, such as path{delimiter}text" if headless else error
                    likeliest = (known, -number), f"{path}, line {number}: {cause}"
    raise UserError(likeliest[1] if likeliest else f"{path} is neither JSON Lines nor a table with a header")


def _records(lines: Lines, header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Quotes count where they make a well-formed row. A stray one is text, and never swallows the rows below it."""
    delimiter, width = header.delimiter, len(header.names)
    never_quoted = delimiter == "\t" and header.names[0] == "client_id" and "sentence" in map(canonical, header.names)
    ahead: deque[tuple[int, str]] = deque()
    while entry := ahead.popleft() if ahead else next(lines, None):
        number, line = entry
        plain = [cell.strip() for cell in line.split(delimiter)]
        if '"' not in line or (never_quoted and len(plain) == width and '""' not in line and line[0] != '"'):
            yield number, plain
            continue
        cells = _strict_cells(line, delimiter)
        if cells is None and line.count('"') % 2:
            ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
            cells = _continued_cells(line, ahead, header)
        if cells is None or len(cells) < width == len(plain):
            cells = _plain_cells(line, delimiter)
            if delimiter != "\t" and len(cells) != width:
                cells = _lenient_cells(line, delimiter) or cells
        yield number, cells


def _continued_cells(line: str, ahead: deque[tuple[int, str]], header: _Header) -> list[str] | None:
    """The cells of a row with line breaks in a quoted cell. Its further lines are taken from `ahead`."""
    own_audio = _names_audio(line, header)
    for count, (_, more) in enumerate(ahead, 1):
        if own_audio and _names_audio(more, header):
            return None
        own_audio, line = own_audio or _names_audio(more, header), f"{line} {more}"
        if '"' in more and (cells := _strict_cells(line, header.delimiter)) and not any(cells[len(header.names) :]):
            for _ in range(count):
                ahead.popleft()
            return cells
    return None


def _names_audio(line: str, header: _Header) -> bool:
    return any(cell.strip(' "').lower().endswith(AUDIO_SUFFIXES) for cell in line.split(header.delimiter))


def _strict_cells(line: str, delimiter: str) -> list[str] | None:
    return _lenient_cells(line, delimiter, strict=True)


def _lenient_cells(line: str, delimiter: str, strict: bool = False) -> list[str] | None:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=strict))
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]


def _plain_cells(line: str, delimiter: str) -> list[str]:
    """Splits at every delimiter, and unquotes only the cells that are properly quoted."""
    cells = [cell.strip() for cell in line.split(delimiter)]
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]


def _shows_decimal_commas(cells: list[str], header: _Header) -> bool:
    """No utterance lasts a thousand seconds, so any comma in a duration is decimal."""
    times = {role: cells[place] for role in _TIMES if (place := header.places.get(role, len(cells))) < len(cells)}
    return any(
        re.fullmatch(r"\d+,\d+", value) and (role == "duration" or not _THOUSANDS_OR_DECIMAL.fullmatch(value))
        for role, value in times.items()
    )

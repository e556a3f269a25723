"""CSV and TSV manifests, as programs and spreadsheets save them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from asr_app.audio.folders import AUDIO_SUFFIXES
from asr_app.corpus.check.problems import Problem, RowError
from asr_app.corpus.config import Columns
from asr_app.corpus.manifests.fields import assign_roles, candidates, is_voxpopuli
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows
from asr_app.errors import UserError
from asr_app.text.lines import Lines
from asr_app.text.tables import DELIMITERS, TITLE_LINES, cells_of, table_rows

_COLUMNS = 1000  # The most that a header may have.
_SAMPLE_ROWS = 200  # Searched for a sign that commas are decimal.
_TIMES = ("offset", "duration", "end")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2},\d{3}")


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
    width, audio = len(header.names), header.places["audio"]
    by_year = audio == header.places.get("id") and is_voxpopuli(header.names)
    is_common_voice = header.delimiter == "\t" and header.names[0] == "client_id" and "sentence" in header.names
    records = table_rows(lines, header.delimiter, width, _is_audio, never_quoted=is_common_voice)
    sample = list(islice(records, _SAMPLE_ROWS))
    decimal_commas = header.delimiter == ";" or any(_shows_decimal_commas(cells, header) for _, cells in sample)
    for number, cells in chain(sample, records):
        if not any(cells) or cells[audio : audio + 1] == [header.names[audio]]:  # Joined files repeat their header.
            continue
        if cells[0].startswith("#") and not any(map(_is_audio, cells)):  # A comment.
            continue
        origin = f"{path}, line {number}"
        try:
            if any(cells[width:]):
                raise RowError(
                    f"the row has {len(cells)} cells and the header has {width}; put a cell that holds "
                    f"{header.delimiter!r} in double quotes"
                )
            fields = {role: cells[place] for role, place in header.places.items() if place < len(cells)}
            if by_year and "id" in fields:
                fields["audio"] = f"{fields['id'][:4]}/{fields['id']}.ogg"
            for role in () if decimal_commas else ("offset", "end"):
                if role in fields and _THOUSANDS_OR_DECIMAL.fullmatch(value := fields[role]):
                    raise RowError(
                        f"the {role} {value} is ambiguous; write {value.replace(',', '.')} or drop the comma"
                    )
            yield origin, fields
        except RowError as error:
            yield error.at(origin)


def _find_header(path: Path, lines: Lines, columns: Columns) -> _Header:
    """The first line that names an audio and a text column. Failing that, the likeliest line explains why not."""
    likeliest: tuple[tuple[int, int], str] | None = None
    for number, line in islice(lines, TITLE_LINES + 1):
        for delimiter in DELIMITERS:
            names = cells_of(line, delimiter)
            if not 2 <= len(names) <= _COLUMNS:
                continue
            known = sum(bool(candidates(names, role, columns)) for role in ("audio", "text"))
            try:
                return _Header(delimiter, names, assign_roles(names, columns))
            except RowError as error:
                if known == 2:
                    raise UserError(f"{path}, line {number}: {error}") from None
                if likeliest is None or (known, -number) > likeliest[0]:
                    headless = any(map(_is_audio, names))
                    cause = f"the table has no header; add one, such as path{delimiter}text" if headless else error
                    likeliest = (known, -number), f"{path}, line {number}: {cause}"
    raise UserError(likeliest[1] if likeliest else f"{path} is neither JSON Lines nor a table with a header")


def _is_audio(cell: str) -> bool:
    return cell.lower().endswith(AUDIO_SUFFIXES)


def _shows_decimal_commas(cells: list[str], header: _Header) -> bool:
    """No utterance lasts a thousand seconds, so any comma in a duration is decimal."""
    times = {role: cells[place] for role in _TIMES if (place := header.places.get(role, len(cells))) < len(cells)}
    return any(
        re.fullmatch(r"\d+,\d+", value) and (role == "duration" or not _THOUSANDS_OR_DECIMAL.fullmatch(value))
        for role, value in times.items()
    )

"""The cells of CSV and TSV files, whether or not their writer knew of quoting."""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from asr_app.text.lines import Lines

DELIMITERS = "\t,;|"
TITLE_LINES = 50  # The most that may stand above a header.
_CELL_LINES = 50  # The most that a quoted cell may run over.
_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')


def cells_of(line: str, delimiter: str) -> list[str]:
    """Of a line by itself, such as a header, without the empty cells at its end."""
    cells = _quoted_cells(line, delimiter) or _plain_cells(line, delimiter)
    while cells and not cells[-1]:
        cells.pop()
    return cells


def table_rows(
    lines: Lines, delimiter: str, width: int, is_key: Callable[[str], bool], never_quoted: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Quotes count where they make a well-formed row. A stray one is text, and never swallows the rows below it.

    Args:
        is_key: Whether a cell is of the kind that a row has one of, such as a recording's name.
        never_quoted: The format says so. Quotes then count only where a spreadsheet has saved the file again.
    """
    ahead: deque[tuple[int, str]] = deque()

    def has_key(line: str) -> bool:
        return any(is_key(cell.strip(' "')) for cell in line.split(delimiter))

    def continued(line: str) -> list[str] | None:
        """The cells of a row with line breaks in a quoted cell."""
        ahead.extend(islice(lines, _CELL_LINES - len(ahead)))
        for count, (_, more) in enumerate(ahead, 1):
            if has_key(more) and has_key(line):
                return None
            line = f"{line} {more}"
            if '"' in more and (cells := _quoted_cells(line, delimiter)) and not any(cells[width:]):
                for _ in range(count):
                    ahead.popleft()
                return cells
        return None

    while entry := ahead.popleft() if ahead else next(lines, None):
        number, line = entry
        plain = [cell.strip() for cell in line.split(delimiter)]
        if '"' not in line or (never_quoted and len(plain) == width and '""' not in line and line[0] != '"'):
            yield number, plain
            continue
        cells = _quoted_cells(line, delimiter)
        if cells is None and line.count('"') % 2:
            cells = continued(line)
        if cells is None or len(cells) < width == len(plain):
            cells = _plain_cells(line, delimiter)
            if delimiter != "\t" and len(cells) != width:
                cells = _quoted_cells(line, delimiter, strict=False) or cells
        yield number, cells


def _quoted_cells(line: str, delimiter: str, strict: bool = True) -> list[str] | None:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=strict))
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]


def _plain_cells(line: str, delimiter: str) -> list[str]:
    """Splits at every delimiter, and unquotes only the cells that are properly quoted."""
    cells = [cell.strip() for cell in line.split(delimiter)]
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]

"""Reads another system's output: Kaldi text, trn, JSON Lines, a table, or our own results."""

import csv
import json
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from asr_app.corpus.manifests.fields import canonical
from asr_app.errors import UserError
from asr_app.text.lines import TextFiles

# In groups, of which an earlier one wins. A file with "pred_text" has the reference in "text".
_IDS = (
    "utterance_id utt_id uttid utt utterance",
    "id key",
    "audio_filepath",
    "audio path file file_name file_path audio_path audio_file wav wav_path wav_filename name",
)
_TEXTS = (
    "pred_text hypothesis hypotheses hyp hyp_text prediction pred predicted predicted_text output",
    "text transcript transcription sentence",
)
_TITLE_LINES = 50  # The most that may stand above a header.
_TRN = re.compile(r"(.*?)\s*\(((?:[^()]|\([^()]*\))+)\)")
_SPHINX_SCORE = re.compile(r" -?\d+$")
_OUR_TRN_ID = re.compile(r"[^\W_]+-\d+-([\w.~%-]+)")
_SENTENCE_MARKS = re.compile(r"</?s>|<sil>")
_NO_ROW = re.compile(r'[\s,;|"]*|```\w*|(?:#|//|;;) .*')
_CTM = re.compile(r"\S+\s+\w+\s+\d+\.\d+\s+\d+\.\d+\s+\S")

Lines = list[tuple[int, str]]


class Row(NamedTuple):
    id: str
    text: str
    origin: str
    set: str | None = None  # In our own results.


def readings(path: Path, encoding: str | None) -> list[list[Row]]:
    """Each way in which the file can be read. Only its ids can tell between those with no header."""
    if path.is_dir():
        if not (path / "results.json").is_file():
            raise UserError(f"{path} is a folder with no results.json; give a file, or an earlier evaluation's out")
        path = path / "results.json"
    lines = [line for line in TextFiles(encoding).lines(path) if not _NO_ROW.fullmatch(line[1])]
    if not lines:
        raise UserError(f"{path} holds no hypotheses")
    if re.match(r'\s*(?:\[\s*)?(?:\{\s*(?:"|$)|\[$)', lines[0][1]):
        return [list(_from_json(path, lines))]
    if (table := _from_table(path, lines)) is not None:
        return [table]
    if all(_CTM.match(line) for _, line in lines):
        raise UserError(f"{path} is a CTM, with a line for each word; give a line for each utterance")
    found = [_split(path, lines, separator) for separator in (None, "\t", ",", ";", "|")]
    trn = _from_trn(path, lines)
    return [*found, trn, [row._replace(id=_SPHINX_SCORE.sub("", row.id)) for row in trn], list(map(_as_ours, trn))]


def _column(names: list[str], groups: tuple[str, ...], origin: str) -> str | None:
    for group in groups:
        wanted = set(map(canonical, group.split()))
        if len(found := [name for name in names if canonical(name) in wanted]) > 1:
            raise UserError(f"{origin}: {found[0]!r} and {found[1]!r} could each be meant; rename one")
        if found:
            return found[0]
    return None


def _row(fields: Any, origin: str, in_set: str | None = None) -> Row:
    names = list(fields) if isinstance(fields, dict) else []
    key, text = _column(names, _IDS, origin), _column(names, _TEXTS, origin)
    if key is None or text is None:
        raise UserError(f"{origin}: a row needs an 'id' or 'audio_filepath', and a 'hypothesis' or 'text'")
    if not (isinstance(fields[key], str) and isinstance(fields[text] or "", str)):
        raise UserError(f"{origin}: {key!r} and {text!r} must be strings")
    name, offset = fields[key].strip(), str(fields.get("offset") or "").replace(",", ".")
    if re.fullmatch(r"\d+\.?\d*", offset) and _column([key], _IDS[:2], origin) is None:
        name = f"{name}@{float(offset):.10g}"  # As a manifest's segment is named.
    return Row(name, fields[text] or "", origin, in_set)


def _from_json(path: Path, lines: Lines) -> Iterator[Row]:
    """One value for each line, or for the whole file. Numbers stay as they were written."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    try:
        whole = decode("\n".join(line for _, line in lines))
    except (ValueError, RecursionError):
        for number, line in lines:
            try:
                fields = decode(line)
            except (ValueError, RecursionError):
                raise UserError(f"{path}, line {number}: this is not JSON") from None
            yield _row(fields, f"{path}, line {number}")
        return
    if isinstance(whole, list):
        yield from (_row(fields, f"{path}, item {number}") for number, fields in enumerate(whole, 1))
    elif isinstance(whole.get("sets"), dict):
        for name, results in whole["sets"].items():
            if not (isinstance(results, dict) and isinstance(results.get("utterances"), list)):
                raise UserError(f"{path}: the set {name!r} has no utterances, so these are not evaluate's results")
            for number, fields in enumerate(results["utterances"], 1):
                yield _row(fields, f"{path}, utterance {number} of {name}", name)
    elif _column(list(whole), _TEXTS, str(path)) is None:
        yield from (_row({"id": key, "text": text}, f"{path}, at {key!r}") for key, text in whole.items())
    else:
        yield _row(whole, str(path))


def _cells(line: str, delimiter: str) -> list[str]:
    """A quote that closes no cell is text."""
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def _from_table(path: Path, lines: Lines) -> list[Row] | None:
    for place, (number, header) in enumerate(lines[:_TITLE_LINES]):
        for delimiter in "\t,;|":
            names = _cells(header, delimiter)
            if all(_column(names, groups, f"{path}, line {number}") for groups in (_IDS, _TEXTS)):
                return list(_table_rows(path, deque(lines[place + 1 :]), names, delimiter))
    return None


def _table_rows(path: Path, lines: deque[tuple[int, str]], names: list[str], delimiter: str) -> Iterator[Row]:
    unclosed = re.compile(rf'(?:^|{re.escape(delimiter)}) *"(?:[^"]|"")*$')
    while lines:
        number, line = lines.popleft()
        origin = f"{path}, line {number}"
        while line.count('"') % 2 and unclosed.search(line):  # A line break within a cell.
            if delimiter == "\t" and not (lines and re.match(r'[^\t]*"(?:\t|$)', lines[0][1])):
                break  # Most programs write tabs with no quoting.
            if not lines:
                raise UserError(f"{origin}: a quote opens a cell, and none closes it")
            line = f"{line} {lines.popleft()[1]}"
        if any((cells := _cells(line, delimiter))[len(names) :]):
            raise UserError(f"{origin}: there are more cells than in the header; quote one that holds {delimiter!r}")
        if cells != names:  # Joined files repeat their header.
            yield _row(dict(zip(names, cells + [""] * len(names), strict=False)), origin)


def _split(path: Path, lines: Lines, separator: str | None) -> list[Row]:
    """An id, and then the text."""
    parts = ((number, [*line.split(separator, 1), ""]) for number, line in lines)
    return [Row(_unquoted(cells[0]), _unquoted(cells[1]), f"{path}, line {number}") for number, cells in parts]


def _unquoted(cell: str) -> str:
    return match[1].replace('""', '"') if (match := re.fullmatch(r'\s*"((?:[^"]|"")*)"\s*', cell)) else cell.strip()


def _from_trn(path: Path, lines: Lines) -> list[Row]:
    """The text, and then an id in brackets."""
    rows = []
    for number, line in lines:
        text, name = match.groups() if (match := _TRN.fullmatch(" ".join(line.split()))) else ("", line.strip())
        rows.append(Row(name, _SENTENCE_MARKS.sub(" ", text), f"{path}, line {number}"))
    return rows


def _as_ours(row: Row) -> Row:
    """Our own trn files have escapes, and a speaker and a number before each id."""
    match = _OUR_TRN_ID.fullmatch(row.id)
    return row._replace(id=unquote(match[1], errors="surrogateescape"), text=unquote(row.text)) if match else row

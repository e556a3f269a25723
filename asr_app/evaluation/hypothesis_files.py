"""Reads another system's output: Kaldi text, trn, JSON Lines, a table, or our own results."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple
from urllib.parse import unquote

from asr_app.corpus.manifests.fields import canonical
from asr_app.corpus.manifests.json_rows import DECODER
from asr_app.errors import UserError
from asr_app.text.lines import TextFiles
from asr_app.text.tables import DELIMITERS, TITLE_LINES, cells_of, table_rows

# Patterns of canonical names. Among ids, an earlier one wins.
_IDS = ("utt(erance)?(id)?", "id|key", "audiofilepath", "(audio|wav|file)(file)?(path|name)?|path|name")
_HYPOTHESIS = "(pred(ict(ed|ions?)?)?|hyps?|hypothes[ie]s|output)(text|transcript(ion)?|sentence)?"
_TEXT = "text|transcript(ion)?|sentence"  # In one file it is the hypothesis, and in another the reference.
_REFERENCE = "(refs?|references?|targets?|labels?|gold|groundtruth)(text|transcript(ion)?)?"
_NO_TEXT = "(speaker|spk)(id)?|lang(uage)?|split|offset|duration|score|confidence|words|segments|alternatives|channels"

_TRN = re.compile(r"(.*?)\s*\(((?:[^()]|\([^()]*\))+)\)")
_SPHINX_SCORE = re.compile(r" -?\d+$")
_OUR_TRN_ID = re.compile(r"[^\W_]+-\d+-([\w.~%-]+)")
_SENTENCE_MARKS = re.compile(r"</?s>|<sil>")
_NO_ROW = re.compile(r'[\s,;|"]*|```\w*|(?:#|//|;;) .*')
_CTM = re.compile(r"\S+\s+\w+\s+\d+\.\d+\s+\d+\.\d+\s+\S")
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?(e[-+]?\d+)?")
_SCORE = r"[(\[]?(?:-?\d+\.\d+%?|-\d+|\d+ ?%)[)\]]?"
_WITH_A_SCORE_OR_TIME = re.compile(rf"{_SCORE}\s|.*[\s,;|]{_SCORE}$|[(\[]?\d+:\d\d[:.,]\d")
_LIST_OR_OBJECT = re.compile(r"""\s*[\[{(][\s\[{(]*["'].*[\]})]\s*""", re.DOTALL)

Lines = list[tuple[int, str]]
Records = list[tuple[str, dict[str, Any]]]  # Each row's origin, and its fields by name.


class Row(NamedTuple):
    id: str
    text: str
    origin: str
    set: str | None = None  # In our own results.
    others: Mapping[str, str] = MappingProxyType({})  # The text in each of its columns.


def read_hypotheses(path: Path, encoding: str | None, is_id: Callable[[str], bool]) -> tuple[list[Row], str | None]:
    """Also gives the column that was read, if they have names. `is_id` knows the test set's utterances."""
    rows, column = _rows(path, encoding, is_id)
    for row in rows:
        if is_id(row.id) and _LIST_OR_OBJECT.fullmatch(row.text):
            raise UserError(f"{row.origin}: the hypothesis is a list or an object, {row.text[:40]!r}; give plain text")
    return rows, column


def _rows(path: Path, encoding: str | None, is_id: Callable[[str], bool]) -> tuple[list[Row], str | None]:
    lines = [line for line in TextFiles(encoding).lines(path) if not _NO_ROW.fullmatch(line[1])]
    if not lines:
        raise UserError(f"{path} holds no hypotheses")
    if re.match(r'\s*(?:\[\s*)?(?:\{\s*(?:"|$)|\[$)', lines[0][1]):
        return _from_json(path, lines)
    for place, (number, header) in enumerate(lines[:TITLE_LINES]):
        for delimiter in DELIMITERS:
            names = cells_of(header, delimiter)
            if _named(names, "|".join(_IDS)) and _named(names, f"{_HYPOTHESIS}|{_TEXT}|{_REFERENCE}"):
                _only(list(filter(None, (name for name in names if names.count(name) > 1))), f"{path}, line {number}")
                return _from_records(path, list(_table(path, lines[place + 1 :], names, delimiter, is_id)))
    return _without_header(path, lines, is_id), None


def _named(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, canonical(name))]


def _only(names: list[str], origin: object) -> str | None:
    if len(names) > 1:
        raise UserError(f"{origin}: {names[0]!r} and {names[1]!r} could each be meant; rename one")
    return names[0] if names else None


def _hypothesis_column(path: Path, records: Records) -> str:
    """One for the whole file, so that no row is scored by its reference. `text` is taken only if nothing else fits."""
    names = list(dict.fromkeys(name for _, fields in records for name in fields))
    if column := _only(_named(names, _HYPOTHESIS), path):
        return column

    def holds_numbers(name: str) -> bool:
        values = [str(fields[name]) for _, fields in records if fields.get(name) not in (None, "")]
        return bool(values) and all(map(_NUMBER.fullmatch, values))

    texts, known = _named(names, _TEXT), _named(names, "|".join((*_IDS, _REFERENCE, _NO_TEXT)))
    rivals = [name for name in names if name not in known]
    if not any(map(holds_numbers, texts)):
        rivals = [name for name in rivals if not holds_numbers(name)]
    if len(texts) == 1 and rivals == texts:
        return texts[0]
    listed = ", ".join(map(repr, (rivals or names)[:12]))
    raise UserError(f"{path}: it is not clear which of {listed} holds the hypotheses; name that one 'hypothesis'")


def _from_records(path: Path, records: Records) -> tuple[list[Row], str]:
    if not records:
        raise UserError(f"{path} holds no hypotheses")
    column = _hypothesis_column(path, records)
    rows = []
    for origin, fields in records:
        key = _only(next(filter(None, (_named(fields, pattern) for pattern in _IDS)), []), origin)
        if key is None:
            raise UserError(f"{origin}: a row needs an 'id' or an 'audio_filepath'")
        if not (isinstance(fields[key], str) and isinstance(fields.get(column) or "", str)):
            raise UserError(f"{origin}: {key!r} and {column!r} must be strings")
        name, offset = fields[key].strip(), str(fields.get("offset") or "").replace(",", ".")
        if _NUMBER.fullmatch(offset) and not _named([key], "|".join(_IDS[:2])):
            name = f"{name}@{float(offset):.10g}"  # As a manifest's segment is named.
        if column in fields:
            others = {other: _text_in(other, cell) for other, cell in fields.items() if other != key}
            if "words" in fields:  # They show which text is the best. Its alternatives are then the runners-up.
                others.pop("alternatives", None)
            rows.append(Row(name, fields[column] or "", origin, others=others))
    return rows, column


def _text_in(name: str, cell: Any) -> str:
    """A list holds a text's parts, as its words or segments. Of alternatives, the first is the best."""
    if isinstance(cell, dict):
        return next((_text_in(key, cell[key]) for key in _named(cell, f"{_HYPOTHESIS}|{_TEXT}|word")), "")
    if isinstance(cell, list):
        return " ".join(_text_in("", part) for part in cell[: 1 if canonical(name) == "alternatives" else None])
    return cell if isinstance(cell, str) else ""


def _from_json(path: Path, lines: Lines) -> tuple[list[Row], str | None]:
    """One value for the whole file, or one for each line."""
    whole = _json("\n".join(line for _, line in lines))
    if whole is None:
        records = [(f"{path}, line {number}", _json(line)) for number, line in lines]
    elif isinstance(whole, list):
        records = [(f"{path}, item {number}", fields) for number, fields in enumerate(whole, 1)]
    elif isinstance(whole.get("sets"), dict):
        return _from_results(path, whole["sets"]), None
    elif _named(whole, "|".join(_IDS)):
        records = [(str(path), whole)]
    else:
        records = [(f"{path}, at {key!r}", {"id": key, "text": text}) for key, text in whole.items()]
    for origin, fields in records:
        if not isinstance(fields, dict):
            raise UserError(f"{origin}: this is not JSON, or not an object")
    return _from_records(path, records)


def _json(text: str) -> Any:
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        return None


def _from_results(path: Path, sets: dict[str, Any]) -> list[Row]:
    try:
        return [
            Row(row["id"], row.get("written") or row["hypothesis"], f"{path}, utterance {number} of {name}", name)
            for name, results in sets.items()
            for number, row in enumerate(results["utterances"], 1)
        ]
    except (KeyError, TypeError):
        raise UserError(f"{path} has sets with no hypotheses, so these are not evaluate's results") from None


def _table(
    path: Path, lines: Lines, names: list[str], delimiter: str, is_id: Callable[[str], bool]
) -> Iterator[tuple[str, dict[str, str]]]:
    for number, cells in table_rows(iter(lines), delimiter, len(names), is_id):
        origin = f"{path}, line {number}"
        if any(cells[len(names) :]):
            raise UserError(f"{origin}: there are more cells than in the header; quote one that holds {delimiter!r}")
        if cells[: len(names)] != names:  # Joined files repeat their header.
            fields = zip(names, cells + [""] * len(names), strict=False)
            yield origin, {name: cell for name, cell in fields if name or cell}


def _without_header(path: Path, lines: Lines, is_id: Callable[[str], bool]) -> list[Row]:
    """Of the ways to read the lines, the one that finds the most ids. A line may hold only its id and its text."""
    if all(_CTM.match(line) for _, line in lines):
        raise UserError(f"{path} is a CTM, with a line for each word; give a line for each utterance")
    trn = [_trn_cells(line) for _, line in lines]
    readings = [
        *([cells_of(line, delimiter) for _, line in lines] for delimiter in DELIMITERS),
        [re.split(r"\s+", line.strip(), maxsplit=1) for _, line in lines],
        trn,
        [[_SPHINX_SCORE.sub("", name), text] for name, text in trn],
        [_as_ours(*cells) for cells in trn],
    ]
    best = max(readings, key=lambda reading: sum(is_id(cells[0]) for cells in reading if cells))
    rows = []
    for (number, _), cells in zip(lines, best, strict=True):
        name, text, *rest = [*cells, "", ""]
        if is_id(name) and (any(rest) or "\t" in text):
            raise UserError(
                f"{path}, line {number}: there is more than an id and a text; add a header that names the columns id "
                "and hypothesis, or put the text in double quotes"
            )
        rows.append(Row(name, text, f"{path}, line {number}"))
    names = lines[0][1].split()
    if len(names) > 2 and _named(names[:1], "|".join(_IDS)) and _named(names, f"{_HYPOTHESIS}|{_TEXT}"):
        raise UserError(f"{path}: spaces part its {len(names)} columns, and its words too; save it with tabs or commas")
    texts = [row.text for row in rows if is_id(row.id) and " " in row.text]
    if len(texts) > 1 and 2 * sum(bool(_WITH_A_SCORE_OR_TIME.match(text)) for text in texts) > len(texts):
        raise UserError(
            f"{path}: most texts have a number beside them, which may be a score or a time; give a table with a header"
        )
    return rows


def _trn_cells(line: str) -> list[str]:
    """The line has the text, and then an id in brackets."""
    match = _TRN.fullmatch(" ".join(line.split()))
    return [match[2], _SENTENCE_MARKS.sub(" ", match[1])] if match else [line.strip(), ""]


def _as_ours(name: str, text: str) -> list[str]:
    """Our own trn files have escapes, and a speaker and a number before each id."""
    match = _OUR_TRN_ID.fullmatch(name)
    return [unquote(match[1], errors="surrogateescape"), unquote(text)] if match else [name, text]

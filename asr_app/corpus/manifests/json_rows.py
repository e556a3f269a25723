"""Manifests in JSON: a row on each line as NeMo writes them, a list of rows, or SpeechBrain's object of rows by id."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.config import Columns
from asr_app.corpus.limits import MAX_DOCUMENT_CHARACTERS
from asr_app.corpus.manifests.audio_paths import AudioPaths
from asr_app.corpus.manifests.fields import assign_roles
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows, parse_seconds, refuse_if_skipped
from asr_app.errors import UserError

# Numbers stay as they were written: a transcript may be 1.50, and an id 12.
DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str, strict=False)


def parse_object(line: str, decoder: json.JSONDecoder = DECODER) -> dict[str, Any]:
    try:
        row = decoder.decode(line)
    except json.JSONDecodeError as error:
        raise RowError(f"this is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}") from None
    except (RecursionError, ValueError):
        raise RowError("this JSON is nested too deeply, or has too long a number") from None
    if not isinstance(row, dict):
        raise RowError("a row must be a JSON object, in braces")
    return row


def is_comment(line: str) -> bool:
    return line[0] != "{" and line.lstrip().startswith(("#", "//"))


class _Layouts(dict[tuple[str, ...], dict[str, str]]):
    """Each role's key, for each set of keys that has been met."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __missing__(self, keys: tuple[str, ...]) -> dict[str, str]:
        self[keys] = {role: keys[place] for role, place in assign_roles(keys, self._columns).items()}
        return self[keys]

    def fields(self, row: dict[str, Any]) -> dict[str, str]:
        refuse_if_skipped(row.get("_skipme"))  # Such a row may lack its other keys.
        fields = {}
        for role, key in self[tuple(row)].items():
            if type(value := row[key]) is str:
                fields[role] = value
            elif role == "audio" and isinstance(value, dict) and isinstance(value.get("path"), str):
                fields[role] = value["path"]  # As Hugging Face's datasets export it.
            elif role == "styled":
                fields[role] = str(value)
            elif value is not None and role not in ("channel", "channel_from_0", "split", "skip"):
                raise RowError(f"'{key}' must be a string or a number")
            elif role == "channel" and isinstance(value, list) and len(value) == 1:
                fields[role] = str(value[0])
        return fields


def read_json_lines(path: Path, context: ReaderContext) -> Rows:
    def records() -> Iterator[Record | Problem]:
        layouts = _Layouts(context.columns)
        prefix = f"{path}, line "
        for number, line in context.files.lines(path):
            if not is_comment(line):
                try:
                    yield f"{prefix}{number}", layouts.fields(parse_object(line))
                except RowError as error:
                    yield error.at(f"{prefix}{number}")

    return read_records(path, records, context)


def read_json_document(path: Path, context: ReaderContext) -> Rows:
    document = _parse(path, context)
    rows = list(document.items()) if isinstance(document, dict) else [(None, row) for row in document]
    paths = context.paths_in(path, (str(span["file"]) for _, row in rows if (span := _span(row)[1])))

    def records() -> Iterator[Record | Problem]:
        layouts = _Layouts(context.columns)
        for number, (name, row) in enumerate(rows, 1):
            origin = f"{path}, row {number}"
            try:
                if not isinstance(row, dict):
                    raise RowError("a row must be a JSON object, in braces")
                key, span = _span(row)
                fields = layouts.fields(row | {key: span["file"]} if span else row)
                fields |= _seconds(span, paths) if span else {}
                yield origin, fields if name is None else {"id": name} | fields
            except RowError as error:
                yield error.at(origin)

    return read_records(path, records, context)


def _parse(path: Path, context: ReaderContext) -> Any:
    lines: list[str] = []
    size = 0
    for number, line in context.files.lines(path, longest=MAX_DOCUMENT_CHARACTERS):
        lines += [""] * (number - 1 - len(lines)) + ["" if is_comment(line) else line]
        if (size := size + len(line)) > MAX_DOCUMENT_CHARACTERS:
            raise UserError(f"{path} is over the limit of {MAX_DOCUMENT_CHARACTERS:,} characters; write JSON Lines")
    try:
        return DECODER.decode("\n".join(lines))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: this is neither one JSON value nor JSON Lines ({error.msg})"
        ) from None
    except RecursionError:
        raise UserError(f"{path}: this JSON is nested too deeply") from None


def _span(row: Any) -> tuple[str, dict[str, Any]]:
    """SpeechBrain may give a recording as its file, and the samples at which to start and stop."""
    items = row.items() if isinstance(row, dict) else ()
    return next(((key, value) for key, value in items if isinstance(value, dict) and "file" in value), ("", {}))


def _seconds(span: dict[str, Any], paths: AudioPaths) -> dict[str, str]:
    start, stop = (parse_seconds(str(span.get(key) or 0), key) for key in ("start", "stop"))
    if not start and not stop:
        return {}
    try:
        rate = AudioFile(paths(str(span["file"])), duration=0.001, regular=True).read()[1]
    except UserError as error:
        raise RowError(str(error), ProblemKind.UNDECODABLE) from None
    return {"offset": str(start / rate), "end": str(stop / rate) if stop != start and stop else "", "duration": ""}

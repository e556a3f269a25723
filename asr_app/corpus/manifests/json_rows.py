"""JSON Lines manifests, as NeMo writes them."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asr_app.corpus.check.problems import Problem, RowError
from asr_app.corpus.config import Columns
from asr_app.corpus.manifests.fields import assign_roles
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows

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


class Layouts(dict[tuple[str, ...], dict[str, str]]):
    """Each role's key, for each set of keys that has been met."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns

    def __missing__(self, keys: tuple[str, ...]) -> dict[str, str]:
        self[keys] = {role: keys[place] for role, place in assign_roles(keys, self._columns).items()}
        return self[keys]

    def fields(self, row: dict[str, Any]) -> dict[str, str]:
        fields = {}
        for role, key in self[tuple(row)].items():
            if type(value := row[key]) is str:
                fields[role] = value
            elif role == "audio" and isinstance(value, dict) and isinstance(value.get("path"), str):
                fields[role] = value["path"]  # As Hugging Face's datasets export it.
            elif value is not None and role not in ("channel", "split"):
                raise RowError(f"'{key}' must be a string or a number")
            elif role == "channel" and isinstance(value, list) and len(value) == 1:
                fields[role] = str(value[0])
        return fields


def read_json_lines(path: Path, context: ReaderContext) -> Rows:
    def records() -> Iterator[Record | Problem]:
        layouts, prefix = Layouts(context.columns), f"{path}, line "
        for number, line in context.files.lines(path):
            if not is_comment(line):
                try:
                    yield f"{prefix}{number}", layouts.fields(parse_object(line))
                except RowError as error:
                    yield error.at(f"{prefix}{number}")

    return read_records(path, records, context)

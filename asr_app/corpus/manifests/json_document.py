"""Manifests that are one JSON value: SpeechBrain's object of rows by id, or a list of rows."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asr_app.audio.files import AudioFile
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.limits import MAX_DOCUMENT_CHARACTERS
from asr_app.corpus.manifests.audio_paths import AudioPaths
from asr_app.corpus.manifests.json_rows import DECODER, Layouts, is_comment
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows, parse_seconds
from asr_app.errors import UserError


def read_json_document(path: Path, context: ReaderContext) -> Rows:
    document = _parse(path, context)
    rows = list(document.items()) if isinstance(document, dict) else [(None, row) for row in document]
    paths = context.paths_in(path, (str(span["file"]) for _, row in rows if (span := _span(row)[1])))

    def records() -> Iterator[Record | Problem]:
        layouts = Layouts(context.columns)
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

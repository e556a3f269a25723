"""Parquet files, as Hugging Face's datasets write them: with the audio's bytes in a column, or with its paths."""

import logging
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asr_app.audio.members import Member, ParquetCell, SnappyStretch, Stretch
from asr_app.corpus.check.cache import shard_index
from asr_app.corpus.check.problems import Problem, ProblemKind, RowError
from asr_app.corpus.discovery.sets import in_set
from asr_app.corpus.manifests.fields import assign_roles, candidates, utterance_from_fields
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows
from asr_app.corpus.shards.parquet_places import find_places
from asr_app.errors import UserError
from asr_app.extras import import_extra

log = logging.getLogger(__name__)

_ROWS_AT_ONCE = 8  # Of recordings.


def read_parquet(path: Path, context: ReaderContext) -> Rows:
    pyarrow, parquet = (import_extra(name, "parquet", f"Reading {path}") for name in ("pyarrow", "pyarrow.parquet"))
    try:
        with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            leaves = [file.schema.column(place) for place in range(len(file.schema))]
            binary = [c.path for c in leaves if c.physical_type == "BYTE_ARRAY" and c.logical_type.type == "NONE"]
            if (leaf := _audio_leaf(binary, context)) is None:
                yield from _with_paths(path, file, context)
            else:
                yield from _with_bytes(path, file, leaf, [column.path for column in leaves], context)
    except RowError as error:
        raise UserError(f"{path}: {error}") from None
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}); copy it again") from None


def _audio_leaf(binary: list[str], context: ReaderContext) -> str | None:
    """Of the columns of bytes, the one with the audio. `audio.bytes` is part of the column `audio`."""
    names = [leaf.removesuffix(".bytes") for leaf in binary]
    if len(binary) == 1 and context.columns.audio is None:
        return binary[0]
    if not binary or (context.columns.audio is not None and not candidates(names, "audio", context.columns)):
        return None
    return binary[assign_roles(names, context.columns, ["audio"])["audio"]]


def _cells(file: Any, columns: dict[str, str]) -> Iterator[dict[str, str]]:
    """Each row's fields, from each role's column, as text."""
    for batch in file.iter_batches(4096, columns=list(set(columns.values())), use_threads=False):
        for row in batch.to_pylist():
            values = ((role, row[name] if name in row else _within(row, name)) for role, name in columns.items())
            yield {role: _text(value) for role, value in values if value is not None}


def _within(row: dict[str, Any], name: str) -> Any:
    outer, _, inner = name.rpartition(".")
    return (row[outer] or {}).get(inner)


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        raise RowError(
            "a column that should hold text or an audio file holds lists; if those are samples, write the column as "
            "files, as the Audio feature of datasets does"
        )
    return str(value)


def _with_paths(path: Path, file: Any, context: ReaderContext) -> Rows:
    names = file.schema_arrow.names
    columns = {role: names[place] for role, place in assign_roles(names, context.columns).items()}

    def records() -> Iterator[Record | Problem]:
        return ((f"{path}, row {number}", fields) for number, fields in enumerate(_cells(file, columns), 1))

    return read_records(path, records, context)


def _with_bytes(path: Path, file: Any, leaf: str, leaves: list[str], context: ReaderContext) -> Rows:
    """Such audio is already cut, so times tell where it came from. They count only if data.columns names them."""
    names, column = file.schema_arrow.names, leaf.removesuffix(".bytes")
    times = ("offset", "duration", "end") if context.columns.offset or context.columns.end else ()
    roles = assign_roles(names, context.columns, ("text", "id", "speaker", "split", *times))
    columns = {role: names[place] for role, place in roles.items()}
    if f"{column}.path" in leaves:
        columns["audio"] = f"{column}.path"
    rows, shard = list(_cells(file, columns)), str(path.absolute())
    places = shard_index(path, leaf, lambda: list(_places(path, file, leaf, leaves.index(leaf))))
    if any(place and place[0] == "cell" for place in places):
        log.warning(
            "%s gives a recording only with its whole row group, which makes training slow. Write it again with "
            "compression='snappy' or 'none'.",
            path,
        )
    uses = Counter(fields.get("audio") for fields in rows)
    outside = context.paths_in(path, (f.get("audio", "") for f, place in zip(rows, places, strict=True) if not place))
    for number, (fields, place) in enumerate(zip(rows, places, strict=True), 1):
        origin, written = f"{path}, row {number}", fields.get("audio")
        if "split" in fields:
            yield in_set(fields["split"])
        try:
            if place:
                fields["audio"] = written if written and uses[written] == 1 else f"{path.name}:{number}"
                yield utterance_from_fields(fields, shard, origin, member=_member(f"row {number}", column, place))
            elif written:
                yield utterance_from_fields(fields, outside(written), origin)
            else:
                raise RowError("the row has no audio", ProblemKind.NO_AUDIO)
        except RowError as error:
            yield error.at(origin)


def _places(path: Path, file: Any, leaf: str, position: int) -> Iterator[list[Any]]:
    """For each row: a place in the file, its place in the table if it has no other, or nothing if it has no bytes."""
    with path.open("rb") as raw:
        for group in range(file.num_row_groups):
            chunk = file.metadata.row_group(group).column(position)
            for row, place in enumerate(find_places(raw, chunk, _values(file, leaf, group))):
                yield ["cell", group, row] if place is None else list(place)


def _values(file: Any, leaf: str, group: int) -> Iterator[bytes | None]:
    for batch in file.iter_batches(_ROWS_AT_ONCE, [group], [leaf], use_threads=False):
        for cell in batch.column(0).to_pylist():
            yield cell["bytes"] if isinstance(cell, dict) else cell


def _member(name: str, column: str, place: list[Any]) -> Member:
    if place[0] == "cell":
        return ParquetCell(name, column, *place[1:])
    return Stretch(name, *place) if len(place) == 2 else SnappyStretch(name, *place)

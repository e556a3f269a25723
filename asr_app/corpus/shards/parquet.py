"""Parquet files, as Hugging Face's datasets write them: with the audio's bytes in a column, or with its paths."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asr_app.audio.parquet_cells import ParquetCell, cell_sizes
from asr_app.corpus.check.problems import Problem, RowError
from asr_app.corpus.discovery.sets import in_set
from asr_app.corpus.manifests.fields import assign_roles, candidates, utterance_from_fields
from asr_app.corpus.manifests.records import Record, read_records
from asr_app.corpus.manifests.rows import ReaderContext, Rows, refuse_if_skipped
from asr_app.errors import UserError
from asr_app.extras import import_extra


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
    names = file.schema_arrow.names
    times = ("offset", "duration", "end") if context.columns.offset or context.columns.end else ()
    roles = assign_roles(names, context.columns, ("text", "id", "speaker", "split", "skip", *times))
    columns = {role: names[place] for role, place in roles.items()}
    if (path_leaf := f"{leaf.removesuffix('.bytes')}.path") in leaves:
        columns["audio"] = path_leaf
    rows = list(_cells(file, columns))
    sizes = cell_sizes(path, leaf, len(rows))
    uses = Counter(fields.get("audio") for fields in rows)
    has_own_ids = len({fields.get("id") for fields in rows}) == len(rows)  # In FLEURS it is the sentence's.
    outside = context.paths_in(path, (f.get("audio", "") for f, size in zip(rows, sizes, strict=True) if not size))
    for row, (fields, size) in enumerate(zip(rows, sizes, strict=True)):
        origin, written = f"{path}, row {row + 1}", fields.get("audio")
        if "split" in fields:
            yield in_set(fields["split"])
        if not has_own_ids:
            fields.pop("id", None)
        try:
            refuse_if_skipped(fields.get("skip"))
            if size:
                fields["audio"] = written if written and uses[written] == 1 else f"{path.name}:{row + 1}"
                cell = ParquetCell(f"row {row + 1}", leaf, row)
                yield utterance_from_fields(fields, str(path.absolute()), origin, member=cell)
            else:
                yield utterance_from_fields(fields, outside(written or ""), origin)
        except RowError as error:
            yield error.at(origin)

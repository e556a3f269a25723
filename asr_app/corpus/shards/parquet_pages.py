"""The pages of a Parquet column, as blocks that can each be read alone. pyarrow tells of nothing below a row group.

Snappy packs a page in blocks of 64 KiB that do not refer to each other.
"""

from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from asr_app.audio.members import unsnappy, varint

_BLOCK = 1 << 16
# Fields of a PageHeader, and of the DataPageHeaderV2 within it, as parquet.thrift numbers them.
_UNPACKED_SIZE, _PACKED_SIZE, _VERSION_2 = 2, 3, 8
_LEVEL_SIZES, _IS_PACKED = (5, 6), 7
# Types in Thrift's compact protocol.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12


class Block(NamedTuple):
    start: int
    size: int
    unpacked: bytes
    is_packed: bool


def blocks_of(file: BinaryIO, chunk: Any) -> Iterator[Block]:
    """`chunk` is a column chunk's metadata. Raises `OSError` or `LookupError` at what is laid out otherwise."""
    place = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    end = place + chunk.total_compressed_size
    while place < end:
        file.seek(place)
        header = _struct(file)
        newer = header.get(_VERSION_2, {})
        levels = sum(newer.get(field, 0) for field in _LEVEL_SIZES)  # They are never packed.
        start, size, place = file.tell() + levels, header[_UNPACKED_SIZE] - levels, file.tell() + header[_PACKED_SIZE]
        is_packed = chunk.compression != "UNCOMPRESSED" and newer.get(_IS_PACKED, True)
        if is_packed and chunk.compression != "SNAPPY":
            raise OSError("only Snappy has blocks")
        start += len(varint(size)) if is_packed else 0
        for done in range(0, size, _BLOCK):
            wanted = min(size - done, _BLOCK)
            file.seek(start)
            data = file.read(2 * wanted + 8 if is_packed else wanted)
            data = data[: _packed_size(data, wanted)] if is_packed else data
            yield Block(start, len(data), unsnappy(data, wanted) if is_packed else data, is_packed)
            start += len(data)


def _struct(file: BinaryIO) -> dict[int, Any]:
    fields: dict[int, Any] = {}
    number = 0
    while tag := file.read(1)[0]:
        number, kind = number + (tag >> 4) if tag >> 4 else _varint(file) >> 1, tag & 15
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in _INTEGERS:
            fields[number] = _varint(file) >> 1  # The lowest bit is the sign, and sizes have none.
        elif kind == _BINARY:
            file.seek(_varint(file), 1)
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        else:
            raise OSError("a page's header has a field of a new type")
    return fields


def _varint(file: BinaryIO) -> int:
    byte = file.read(1)[0]
    return byte if byte < 0x80 else byte & 0x7F | _varint(file) << 7


def _packed_size(data: bytes, unpacked: int) -> int:
    """How many bytes of Snappy's literals and copies give so many."""
    place = 0
    while unpacked > 0:
        tag = data[place]
        kind, length = tag & 3, (tag >> 2) + 1
        if kind == 1:
            place, length = place + 2, (tag >> 2 & 7) + 4
        elif kind:
            place += 3 if kind == 2 else 5
        elif length <= 60:
            place += 1 + length
        else:
            extra = length - 60
            length = int.from_bytes(data[place + 1 : place + 1 + extra], "little") + 1
            place += 1 + extra + length
        unpacked -= length
    return place

"""Reads a result column by column, where PyMySQL would make several calls for each cell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from operator import methodcaller
from typing import Any
from uuid import UUID

from dataflow.stores.sql.session import Row
from dataflow.stores.sql.tables import Column, json_value

_DECODERS: dict[str, Callable[[Any], Any]] = {
    "boolean": lambda value: {0: False, 1: True, b"\0": False, b"\1": True}.get(value, value),
    "bits": lambda value: int.from_bytes(value) if isinstance(value, bytes) else value,
    "json": json_value,
    "uuid": UUID,
}
_NULL = 251  # a first byte below this is the cell's length
_LENGTH_BYTES = {252: 2, 253: 3, 254: 8}


def fetch(result: Any, columns: Sequence[Column], size: int) -> list[Row]:
    """The next rows of an unbuffered result."""
    result._read_row_from_packet = methodcaller("get_all_data")
    cells = _cells(b"".join(islice(iter(result._read_rowdata_packet_unbuffered, None), size)))
    width, decoded = len(result.converters), []
    for at, (encoding, convert) in enumerate(result.converters):
        as_text = bytes.decode if encoding and convert not in (int, float) else None  # the connection is in UTF-8
        steps = filter(None, [as_text, convert, columns and _DECODERS.get(columns[at].kind.name)])
        decoded.append(_through(cells[at::width], steps))
    return list(zip(*decoded, strict=True))


def _cells(data: bytes) -> list[bytes | None]:
    cells: list[bytes | None] = []
    at, end = 0, len(data)
    while at < end:
        length, start = data[at], at + 1
        if length == _NULL:
            cells.append(None)
            at = start
            continue
        if length > _NULL:
            start += _LENGTH_BYTES[length]
            length = int.from_bytes(data[at + 1 : start], "little")
        at = start + length
        cells.append(data[start:at])
    return cells


def _through(values: list[Any], steps: Iterable[Any]) -> list[Any]:
    for step in steps:
        values = [None if value is None else step(value) for value in values]
    return values

"""Cells as Arrow text, so that those which hold no surprise never pass through Python one by one."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

Cells = Any  # an Arrow array of strings, with no nulls
_WIDEST = 5000  # Arrow's reader takes kilobytes for each column


def from_rows(rows: Sequence[Sequence[str]]) -> list[Cells]:
    return [_from_bytes(list(map(str.encode, column))) for column in zip(*rows, strict=True)]


def from_regular_lines(lines: list[str], separator: str, width: int) -> list[Cells] | None:
    """The columns, if each line is one well-quoted row of that width that is not empty. All parsers agree on those."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv

    if width > _WIDEST or len(lines) < 2:  # a lone line may be very long, and gains nothing
        return None
    data = "".join(lines).encode()
    if not separator.isascii() or data.startswith("\ufeff".encode()):
        return None
    mark = rf"\x{ord(separator):02x}"
    quoted = rf'(?:(?:"(?:[^"\r\n]|"")*"|[^"\r\n{mark}]*)(?:[\r\n{mark}]|$))*'
    if b'"' in data and not matching(_from_bytes([data]), quoted).true_count:
        return None
    names = list(map(str, range(width)))
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.string())),
        )
    except (pa.ArrowInvalid, ValueError):
        return None
    columns = [column.combine_chunks() for column in table.columns]
    filled = (pc.match_substring_regex(column, r"[^\pZ\pC]").true_count for column in columns)
    return columns if len(lines) in filled else None


def _from_bytes(cells: list[bytes]) -> Cells:
    """`pyarrow.array` would import pandas, which takes longer than most files do."""
    import pyarrow as pa

    offsets = array("i", accumulate(map(len, cells), initial=0))
    return pa.StringArray.from_buffers(len(cells), pa.py_buffer(offsets), pa.py_buffer(b"".join(cells)))


def as_numbers(cells: Cells, kind: object) -> list[Any] | None:
    """What `int` or `float` makes of cells that it is known to take. None for any that Arrow does not."""
    import pyarrow as pa

    try:
        return cells.cast(pa.int64() if kind is int else pa.float64()).to_pylist()
    except pa.ArrowInvalid:
        return None


def matching(cells: Cells, pattern: str) -> Any:
    """An Arrow mask of the cells that match whole."""
    import pyarrow.compute as pc

    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def without(cells: Cells, pattern: str) -> Cells:
    import pyarrow.compute as pc

    return cells.filter(pc.invert(matching(cells, pattern)))

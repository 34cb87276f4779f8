"""Columns of 64-bit integers in Arrow. They are made from buffers, since `pyarrow.array` would import pandas."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def integers(values: Iterable[int]) -> pa.Array:
    return _over(array("q", values))


def places_of(chunks: Sequence[memoryview], values: Iterable[int]) -> list[int]:
    """Where the column that the chunks make has one of the values."""
    column = pa.chunked_array(list(map(_over, chunks)), pa.int64())
    return pc.indices_nonzero(pc.is_in(column, integers(values))).to_pylist()


def _over(buffer: Any) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(buffer), [None, pa.py_buffer(buffer)])

"""Columns of 64-bit integers in Arrow. They are made from buffers, since `pyarrow.array` would import pandas."""

from __future__ import annotations

from array import array
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def integers(values: Iterable[int]) -> pa.Array:
    return _over(array("q", values))


def places_of(chunks: Sequence[memoryview], values: Collection[int]) -> list[int]:
    """Where the column that the chunks make has one of the values. A sieve of their low bits goes first, for speed."""
    bits = 2 ** min(24, max(18, (100 * len(values)).bit_length()))
    sieve = bytearray(bits // 8)
    for value in values:
        sieve[value % bits >> 3] |= 1 << (value & 7)
    passes, mask = pa.Array.from_buffers(pa.bool_(), bits, [None, pa.py_buffer(sieve)]), integers([bits - 1])[0]
    column = pa.chunked_array(list(map(_over, chunks)), pa.int64())
    likely = pa.chunked_array([passes.take(pc.bit_wise_and(chunk, mask)) for chunk in column.chunks], pa.bool_())
    return pc.indices_nonzero(likely).filter(pc.is_in(column.filter(likely), integers(values))).to_pylist()


def _over(buffer: Any) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(buffer), [None, pa.py_buffer(buffer)])

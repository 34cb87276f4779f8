"""How long a node's work will take, and how many workers that is worth. No I/O of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from dataflow.stores.snapshot import Snapshot

SPLIT_SECONDS = 0.6  # work that takes less than this gains nothing from workers
QUICK_SECONDS = 0.15  # work that takes less than this may hold up other nodes
UNKNOWN = 1e-2  # seconds a record, for code that has never been timed
_COLD = 4  # times SPLIT_SECONDS, if the workers must start first
_COPIED_ROWS = 40_000  # that take as long again, where splitting an input takes a pass over it
_RECORD_SECONDS, _BYTE_SECONDS = 5e-6, 3e-8  # what a built-in node takes
_DENSE_BYTES, _BULK_SHARE = 5000, 10  # past that size a record is mostly long text, whose bytes cost that share


def of_built_in(inputs: Sequence[Snapshot]) -> float:
    """Seconds a record."""
    size = sum(source.size for source in inputs) / max(1, sum(source.rows for source in inputs))
    return _RECORD_SECONDS + _BYTE_SECONDS * min(size, _DENSE_BYTES + size / _BULK_SHARE)


def workers_for(seconds: float, rows: int, inputs: Sequence[Snapshot], warm: bool, guessed: bool) -> int:
    """The most that could gain from sharing work on `rows` of the inputs. `guessed` code may well be slower still."""
    if seconds <= SPLIT_SECONDS:
        return 1
    copied = min(rows, sum(source.rows for source in inputs if not source.splits_freely))
    if not guessed and seconds <= SPLIT_SECONDS * ((1 if warm else _COLD) + copied / _COPIED_ROWS):
        return 1
    return max(1, min(rows, math.ceil(seconds / QUICK_SECONDS)))

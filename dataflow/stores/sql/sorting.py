"""Sorts what the server cannot, in bounded memory."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any

from dataflow.records.batches import cut, head
from dataflow.records.paths import get
from dataflow.records.values import Record, rank
from dataflow.stores.dataset import Batches
from dataflow.stores.spool import spooled

RUN_BATCHES = 12
_RECORDS_AT_HAND = 200  # of each run, while they are merged


@dataclass(slots=True)
class _Reversed:
    key: Any

    def __lt__(self, other: _Reversed) -> bool:
        return other.key < self.key


def sorted_batches(batches: Batches, sort: Mapping[str, int]) -> Iterator[list[Record]]:
    """Equal records stay in their order."""

    def key(record: Record) -> list[Any]:
        return [
            rank(get(record, path)) if way > 0 else _Reversed(rank(get(record, path))) for path, way in sort.items()
        ]

    batches, runs, done = iter(batches), [], False
    with ExitStack() as files:
        while not done:
            some, done = head(batches, lambda _: 1, RUN_BATCHES)
            run = sorted(chain.from_iterable(some), key=key)
            pieces = (run[at : at + _RECORDS_AT_HAND] for at in range(0, len(run), _RECORDS_AT_HAND))
            runs.append(chain.from_iterable(pieces if done else files.enter_context(spooled(pieces, 1))()))
        yield from cut(iter(heapq.merge(*runs, key=key)))

"""Sorts what a store cannot, in bounded memory."""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from dataflow.records.batches import Batches, cut
from dataflow.records.paths import get, sort_by
from dataflow.records.values import Record, rank
from dataflow.stores.spool import Scratch, read_chunk, write_chunks

RUN_BATCHES = 10  # sorted in memory at a time
_MERGED_SHARE = 100  # a merge holds this fraction of a batch from each run


class _Descending(NamedTuple):
    rank: Any

    def __lt__(self, other: Any) -> bool:
        return other.rank < self.rank


def sorted_batches(batches: Batches, ways: Mapping[str, int], first: int | None = None) -> Iterator[list[Record]]:
    """A stable merge sort, through disk once the records are more than one run. Only the `first` need be right."""

    def next_run() -> tuple[list[Record], int]:
        taken = list(islice(even, RUN_BATCHES))
        return sort_by(list(chain.from_iterable(taken)), ways)[:first], len(taken)

    def key(record: Record) -> list[Any]:
        ranks = ((rank(get(record, path)), way) for path, way in ways.items())
        return [_Descending(place) if way < 0 else place for place, way in ranks]

    even = cut(chain.from_iterable(batches))
    run, taken = next_run()
    if taken < RUN_BATCHES:
        yield from cut(iter(run))
        return
    scratch, runs = Scratch(), []
    while run:
        size = len(run) // (RUN_BATCHES * _MERGED_SHARE) + 1
        runs.append(write_chunks(scratch.path, (run[at : at + size] for at in range(0, len(run), size))))
        run, _ = next_run()
    yield from cut(iter(heapq.merge(*(chain.from_iterable(map(read_chunk, each)) for each in runs), key=key)))

"""Pairs the records of one side, held in a table, with those of the other as they stream past."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain, compress, islice, repeat
from operator import itemgetter
from typing import Any

from dataflow.engine.refreshing.tokens import NONE
from dataflow.engine.refreshing.trail import Trail
from dataflow.engine.shapes import Keyed, PerPair
from dataflow.records.batches import WARM
from dataflow.records.values import Record

LEFT, RIGHT = 0, 1
Row = tuple[Any, ...]  # a held record: its values, then their names, then its id
Merge = Callable[[Sequence[Record], Sequence[Row]], Iterable[Record]]  # pair by pair. It may change the records.
Matches = tuple[Sequence[Record], Sequence[int], Sequence[Row]]  # streamed records, their ids, and a row for each
NAMES, _ID = -2, -1
_NO_MATCH: Row = ((), NONE)


def joined(
    shape: PerPair,
    held: int,
    table: Iterable[Keyed],
    streamed: Iterable[Keyed],
    trail: Trail,
    merge: Merge | None = None,
) -> Iterator[Record]:
    def merged(matches: Matches) -> Iterable[Record]:
        records, ids, rows = matches
        notes[1 - held].extend(ids)
        notes[held].extend(map(itemgetter(_ID), rows))
        return merge(records, rows) if merge else map(left_first if held == LEFT else right_after, records, rows)

    notes, keeps = (trail.origins, trail.partners), (shape.left.keep_unmatched, shape.right.keep_unmatched)
    return chain.from_iterable(map(merged, _matches(table, streamed, keeps[held], keeps[1 - held])))


def right_after(left: Record, right: Row) -> Record:
    [*map(left.setdefault, right[NAMES], right)]
    return left


def left_first(right: Record, left: Row) -> Record:
    record = dict(zip(left[NAMES], left, strict=False))
    [*map(record.setdefault, right, right.values())]
    return record


def _matches(
    table: Iterable[Keyed], streamed: Iterable[Keyed], keep_held: bool, keep_streamed: bool
) -> Iterator[Matches]:
    first, further = _table(table)
    unmatched = dict.fromkeys(first) if keep_held else {}
    null, null_further = first.pop(None, None), further.pop(None, [])
    for keys, records, ids in streamed:
        rows: list[Any] = list(map(first.get, keys, repeat(_NO_MATCH if keep_streamed else None)))
        if further and not further.keys().isdisjoint(keys):
            yield from _in_batches(
                (record.copy(), origin, each)
                for key, record, origin, row in zip(keys, records, ids, rows, strict=True)
                for each in ((row, *further.get(key, ())) if row else ())
            )
        elif all(rows):
            yield records, ids, rows
        else:
            yield list(compress(records, rows)), list(compress(ids, rows)), list(filter(None, rows))
        for key in (unmatched.keys() & keys) - {None} if unmatched else ():
            del unmatched[key]
    left_over = ((null, *null_further) if key is None else (first[key], *further.get(key, ())) for key in unmatched)
    yield from _in_batches(({}, NONE, row) for row in chain.from_iterable(left_over))


def _in_batches(matches: Iterator[tuple[Record, int, Any]]) -> Iterator[Matches]:
    while some := list(islice(matches, WARM)):
        records, ids, rows = zip(*some, strict=True)
        yield records, ids, rows


def _table(batches: Iterable[Keyed]) -> tuple[dict[Hashable, Row], dict[Hashable, list[Row]]]:
    """The first row of each key, and any further ones. A lookup costs mostly cache misses, so rows are kept flat."""
    first: dict[Hashable, Row] = {}
    further: dict[Hashable, list[Row]] = {}
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for keys, records, ids in batches:
        for key, record, origin, names in zip(keys, records, ids, map(tuple, records), strict=True):
            row = *record.values(), shared.setdefault(names, names), origin
            if first.setdefault(key, row) is not row:
                further.setdefault(key, []).append(row)
    return first, further

"""A join whose left records are carried: each gains the encoded fields of its match, and is never decoded.

The left value wins a shared field. So the right side leaves out those that the first left record has, and the left side
looks at all the right's names. A record that differs from the first in those is decoded, and joined as any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from dataflow.engine.parts import buckets
from dataflow.engine.parts.hash_join import LEFT, NAMES, Row, right_after
from dataflow.engine.shapes import JoinSide, Keyed, PerPair
from dataflow.records.paths import field
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.mongodb import carried
from dataflow.stores.mongodb.carried import BODY
from dataflow.stores.snapshot import Snapshot

_ROW_BYTES = 250  # of an encoded record in a hash table, beside its fields


def can_carry(shape: PerPair, inputs: Sequence[Snapshot]) -> bool:
    return bool(shape.left.id_name and not shape.right.keep_unmatched and inputs[LEFT].carrying(shape.left.paths))


def worth_holding(shape: PerPair, inputs: Sequence[Snapshot], workers: int) -> bool:
    """Whether each worker should encode and hold all of the right side, to spare its share of the left."""
    left, right = inputs[:2]
    fits = right.rows * _ROW_BYTES + right.size * 2 <= buckets.MEMORY_BYTES
    return fits and left.size * 2 >= right.size * workers and can_carry(shape, inputs)


class Carrier:
    """Prepares both sides. It can be sent to a worker."""

    def __init__(self, left: Snapshot, side: JoinSide) -> None:
        self._id_name = side.id_name if left.shows_ids else None
        self._first = {name for batch in left.read(Query(limit=1)) for name in batch[0]}
        self.right_names: set[str] = set()

    def right(self, batches: Iterable[Keyed]) -> Iterator[Keyed]:
        shared = {*self._first, self._id_name or "_id", "_id"}
        for keys, records, ids in batches:
            self.right_names.update(*records)
            yield keys, carried.as_more(records, shared), ids

    def left(self, share: Snapshot, side: JoinSide) -> tuple[Snapshot, JoinSide]:
        """What to read, and how. `right_names` must be complete."""
        names = {*side.paths, *self.right_names, *filter(None, [self._id_name])}
        usual = (self._first & {*names, "_id"}) - {self._id_name} | {BODY}

        def prepare(batch: list[Record]) -> list[Record]:
            if set(map(len, batch)) != {len(usual)} or set().union(*batch) != usual:
                batch = [record if record.keys() == usual else carried.opened(record) for record in batch]
            if self._id_name:
                carried.rename_ids(batch, self._id_name)
            return side.prepare(batch)

        source = None if "_id" in self.right_names else share.carrying(sorted(names))
        return source or share, replace(side, prepare=prepare)


def merge(lefts: Sequence[Record], rights: Sequence[Row]) -> Iterable[Record]:
    """MORE is the last of a row's values. A body ends in a NUL."""
    bodies = field(lefts, BODY)
    if not (all(bodies) and all(map(itemgetter(NAMES), rights))):
        return map(_merged, lefts, rights)
    added = list(map(itemgetter(NAMES - 1), rights))  # in a pass of its own, the processor fetches many at once
    return [{BODY: body[:-1] + more} for body, more in zip(bodies, added, strict=True)]


def merge_into_held(rights: Sequence[Record], lefts: Sequence[Row]) -> Iterable[Record]:
    records = [dict(zip(left[NAMES], left, strict=False)) for left in lefts]
    return merge(records, [(*right.values(), tuple(right), None) for right in rights])


def _merged(left: Record, right: Row) -> Record:
    if BODY not in left:
        return carried.opened(right_after(left, right))
    return {BODY: left[BODY][:-1] + right[NAMES - 1]} if right[NAMES] else left

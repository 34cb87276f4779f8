"""A join whose left records are carried: each gains the encoded fields of its match, and is never decoded.

The left value wins a shared field. So the right side leaves out those that the first left record has, and the left side
looks at all the right's names. A record that differs from the first in those is decoded, and joined as any other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dataflow.engine.parts import buckets
from dataflow.engine.parts.hash_join import NAMES, Row, right_after
from dataflow.engine.shapes import JoinSide, Keyed, PerPair
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.stores.mongodb import carried
from dataflow.stores.mongodb.carried import BODY
from dataflow.stores.snapshot import Snapshot

_ROW_BYTES = 250  # of an encoded record in a hash table, beside its fields


def worth_carrying(shape: PerPair, inputs: Sequence[Snapshot], workers: int) -> bool:
    """Each worker encodes and holds all of the right side, to spare its share of the left."""
    left, right = inputs[:2]
    if not shape.left.id_name or shape.right.keep_unmatched or not left.carrying(shape.left.paths):
        return False
    return left.size * 2 >= right.size * workers and right.rows * _ROW_BYTES + right.size * 2 <= buckets.MEMORY_BYTES


class Carrier:
    def __init__(self, left: Snapshot, side: JoinSide) -> None:
        self._side, self._id_name = side, side.id_name if left.shows_ids else None
        self._first = {name for batch in left.read(Query(limit=1)) for name in batch[0]}
        self._right_names: set[str] = set()

    def right(self, batches: Iterable[Keyed]) -> Iterator[Keyed]:
        shared = {*self._first, self._id_name or "_id", "_id"}
        for keys, records, ids in batches:
            self._right_names.update(*records)
            yield keys, carried.as_more(records, shared), ids

    def left(self, share: Snapshot) -> tuple[Snapshot, JoinSide]:
        """What to read, and how. All of `right` must have been read."""
        names = {*self._side.paths, *self._right_names, *filter(None, [self._id_name])}
        usual = (self._first & {*names, "_id"}) - {self._id_name} | {BODY}

        def prepare(batch: list[Record]) -> list[Record]:
            if set(map(len, batch)) != {len(usual)} or set().union(*batch) != usual:
                batch = [record if record.keys() == usual else carried.opened(record) for record in batch]
            if self._id_name:
                carried.rename_ids(batch, self._id_name)
            return self._side.prepare(batch)

        source = None if "_id" in self._right_names else share.carrying(sorted(names))
        return source or share, replace(self._side, prepare=prepare)


def merge(left: Record, right: Row) -> Record:
    """MORE is the last of a row's values. A body ends in a NUL."""
    if BODY not in left:
        return carried.opened(right_after(left, right))
    return {BODY: left[BODY][:-1] + right[NAMES - 1]} if right[NAMES] else left

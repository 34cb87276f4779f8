"""A snapshot of a collection as the engine reads it: with its ids, its changes, by id, or carried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, repeat
from operator import itemgetter
from typing import Any

import bson

from dataflow.records.batches import WARM
from dataflow.records.paths import projected
from dataflow.records.query import Query
from dataflow.records.values import Record, id_keys
from dataflow.records.where import matching
from dataflow.stores.mongodb import picking, queries, spans
from dataflow.stores.mongodb.carried import BODY
from dataflow.stores.mongodb.codec import OPTIONS, documents
from dataflow.stores.mongodb.snapshot import MongoSnapshot
from dataflow.stores.snapshot import NO_STREAM, Identified, NeedsRebuild, Snapshot

LEAST_CARRIED_BYTES = 300_000  # for fewer, a second cursor costs more than decoding
_MOST_LOOKED_AT = 1000


@dataclass(frozen=True)
class TracedCollection(MongoSnapshot):
    ids: Sequence[Any] | None = None  # in order. With them it only gives `traced` batches, of just those records.
    known: spans.Known = field(default_factory=dict, repr=False)
    rewritten: bool = False  # every record was written at `time`
    looked_at: Sequence[str] | None = None  # with these, it only gives whole scans, of carried records

    @property
    def carries(self) -> bool:  # type: ignore[override]
        return self.looked_at is not None

    @property
    def own_ids(self) -> bool:  # type: ignore[override]
        return self.time is not None and self._ranged

    def split(self, parts: int) -> list[Snapshot]:
        if parts < 2 or not (ids := self.ids):
            return super().split(parts)
        size = -(-len(ids) // parts)
        return [self.only(ids[start : start + size]) for start in range(0, len(ids), size)]

    def carrying(self, paths: Sequence[str]) -> Snapshot | None:
        # Two cursors must give the same records in the same order, and two shards can hold one `_id`.
        in_step = self.own_ids and self.ids is None and not self.database.db.client.is_mongos
        worth = self.size >= LEAST_CARRIED_BYTES and len(paths) <= _MOST_LOOKED_AT
        return replace(self, looked_at=paths) if in_step and worth and all(map(queries.is_plain, paths)) else None

    def traced(self, query: Query | None = None, fields: Sequence[str] | None = None) -> Iterator[Identified]:
        if not self.own_ids:
            yield from super().traced(query, fields)
            return
        query = query or Query()
        paths = query.paths() or fields
        projection = queries.projection(paths and ["_id", *paths], with_id=True)
        keeps_id = self.shows_ids or "_id" in (query.fields or fields or ())
        for batch in self._fetch(query, projection) if self.ids is None else self._picked(self.ids, projection):
            if batch := matching(batch, query.conditions):
                ids = list(map(dict.__getitem__ if keeps_id else dict.pop, batch, repeat("_id")))
                yield ids, batch if query.fields is None else projected(batch, query.fields)

    def only(self, ids: Sequence[Any]) -> Snapshot:
        if not self.own_ids:
            return self
        known = {key: self.known[key] for key in self.known.keys() & id_keys(ids)}
        size = self.size * len(ids) // max(1, self.rows)
        return replace(self, ids=picking.in_order(ids), known=known, rows=len(ids), size=size)

    def bookmark(self) -> Any:
        return [self.collection.identity, self.time] if self.collection and self.own_ids else None

    def place(self) -> str:
        return f"{self.database.url.rpartition('@')[2]} {self.database.name}.{self.name}"

    def changes(self, bookmark: Any, most: int) -> tuple[list[Any], Snapshot]:
        if not (self.collection and self.time and self.own_ids and bookmark):
            has_stream = self.database.replicated and (self.collection is None or self._ranged)
            raise NeedsRebuild("was made or dropped" if has_stream else NO_STREAM)
        if bookmark[0] != self.collection.identity or (self.rewritten and bookmark[1] < self.time):
            raise NeedsRebuild("was replaced whole")
        ids, known = spans.changes(self.database.db, self.name, self.database.recall(), bookmark[1], self.time, most)
        return ids, replace(self, known=known)

    def last_ids(self, count: int) -> list[Any]:
        last = {"find": self.name, "projection": {"_id": 1}, "sort": {"_id": -1}, "limit": count, "batchSize": count}
        return [record["_id"] for batch in self._run(last) for record in batch]

    def _fetch(self, query: Query, projection: dict[str, int]) -> Iterator[list[Record]]:
        """The server picks the fields that are looked at faster than Python could pass the others."""
        if self.looked_at is None:
            yield from super()._fetch(query, projection)
            return
        records = chain.from_iterable(super()._fetch(Query(), queries.projection([*self.looked_at, "_id"], True)))
        for bodies in (some[at : at + WARM] for some in self.bodies() for at in range(0, len(some), WARM)):
            for record, body in zip(batch := list(islice(records, len(bodies))), bodies, strict=True):
                record[BODY] = body
            yield batch if projection.get("_id", 1) else self._hide_ids(batch)

    def _picked(self, ids: Sequence[Any], projection: dict[str, int]) -> Iterator[list[Record]]:
        def find(wanted: Record) -> list[Record]:
            command = {"find": self.name, "filter": wanted, "projection": projection, "batchSize": size + 1}
            return list(chain.from_iterable(replace(self, rows=1, size=0)._run(command)))  # with no read-ahead

        size = self._batch_size
        for some in (ids[start : start + size] for start in range(0, len(ids), size)):
            bodies = list(map(self.known.get, id_keys(some)))
            records = bson.decode_all(documents(list(filter(None, bodies)), None), OPTIONS)
            records += picking.found([each for each, body in zip(some, bodies, strict=True) if body is None], find)
            yield picking.in_order(records, itemgetter("_id"))

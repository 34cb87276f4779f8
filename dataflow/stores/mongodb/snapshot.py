"""Reads one version of a collection."""

from __future__ import annotations

import base64
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from itertools import chain, pairwise
from typing import Any, Self

import bson
from bson import ObjectId, Timestamp
from pymongo.errors import OperationFailure

from dataflow.errors import DataChanged, DataError, UsageError
from dataflow.records.paths import field, projected, sort_by
from dataflow.records.query import Query
from dataflow.records.values import Record, key_of
from dataflow.records.where import Condition
from dataflow.stores.dataset import Unsettled
from dataflow.stores.mongodb import queries, transactions
from dataflow.stores.mongodb.codec import OPTIONS, bodies_in, decode
from dataflow.stores.mongodb.collections import Collection, describe, pending_names
from dataflow.stores.mongodb.cursors import BATCH_BYTES, GONE, SNAPSHOT_TOO_OLD, raw_batches, slices_in
from dataflow.stores.mongodb.database import MongoDatabase
from dataflow.stores.mongodb.history import writes_to
from dataflow.stores.read_ahead import read_ahead
from dataflow.stores.snapshot import Page, Snapshot

_BATCH_RECORDS = 10_000
_SAMPLES = 2000
_TAKES = 10
_SORTED_ALIKE = {type(None), bool, int, float, Decimal, str, datetime, ObjectId}  # by the server and by `rank`
_CHANGED = "the data changed while it was being read. Read it again."


@dataclass(frozen=True)
class MongoSnapshot(Snapshot):
    database: MongoDatabase
    name: str
    collection: Collection | None
    time: Timestamp | None = None  # a standalone server has no snapshots: `stamp` then detects our own writes
    stamp: Any = None
    rows: int = 0
    size: int = 0
    start: Record | None = None  # bounds on `_id`: the first inclusive, the second not
    stop: Record | None = None

    @classmethod
    def take(cls, database: MongoDatabase, name: str) -> Self:
        merges = None if database.replicated else transactions.merges(database.db, name)
        for _ in range(_TAKES):
            time = database.now() if database.replicated else None
            found = describe(database.db, [name, *pending_names(name)])
            collection = found.get(name)
            if found.keys() - {name}:
                raise Unsettled(name)
            if not time or _stood(database, name, collection, time):
                break
        else:
            raise DataChanged(_CHANGED)
        if collection is None or collection.uuid is None:
            return cls(database, name, collection)
        stats = database.db.command("collStats", name)
        stamp = None if time else (collection.uuid, stats["count"], merges)
        return cls(database, name, collection, time, stamp, stats["count"], stats["size"])

    @property
    def shows_ids(self) -> bool:  # type: ignore[override]
        return self.collection is not None and not self.collection.made_ids

    @property
    def reusable(self) -> bool:  # type: ignore[override]
        return self.time is not None

    def scan(self, fields: Sequence[str] | None = None) -> Iterator[list[Record]]:
        return self._fetch(Query(), queries.projection(fields, self.shows_ids))

    def read(self, query: Query) -> Iterator[list[Record]]:
        projection = queries.projection(query.paths(), self.shows_ids or "_id" in (query.paths() or ()))
        tests_hidden_id = not self.shows_ids and any(condition.path == "_id" for condition in query.conditions)
        if tests_hidden_id and query.fields is None:
            return map(self._hide_ids, query.finish(self._fetch(query, {})))
        rest = query if query.conditions else replace(query, offset=0)  # with no filter, the server skips
        return rest.finish(self._fetch(query, projection))

    def read_all(self, query: Query) -> list[Record]:
        """To break ties by id makes the server's sort four times as slow, and Python's is stable as it is."""
        if query.sort and query.limit is None and query.fields is None and all(map(queries.is_plain, query.sort)):
            records = super().read_all(Query(query.conditions))
            kinds = {kind for path in query.sort for kind in set(map(type, field(records, path)))}
            if kinds <= _SORTED_ALIKE and (self.shows_ids or "_id" not in query.sort):
                return sort_by(records, query.sort)[query.offset :]
        return super().read_all(query)

    def count(self, conditions: list[Condition]) -> int:
        wanted = queries.exactly(conditions)
        if conditions and (wanted is None or not self._ranged or self.start or self.stop):
            return sum(map(len, self.read(Query(conditions, fields=[]))))
        pipeline = [{"$match": wanted}, {"$count": "rows"}]
        counted = self._run({"aggregate": self.name, "pipeline": pipeline, "cursor": {}})
        return sum(entry["rows"] for batch in counted for entry in batch)

    def page(self, query: Query, size: int, cursor: str | None) -> Page:
        identity = self.collection and self.collection.identity
        place: Record = _read_cursor(cursor) if cursor else {"of": identity, "offset": query.offset}
        if place["of"] != identity:
            raise DataChanged("the data was replaced since the last page. Start again with no cursor.")
        source = replace(self, start=place.get("start"))
        wanted = replace(query, fields=None, offset=place["offset"], limit=size + 1)
        rest = wanted if query.conditions else replace(wanted, offset=0)
        records = list(chain.from_iterable(rest.finish(source._fetch(wanted, {}))))
        following = None
        if len(records) > size:
            by_id = {"offset": 0, "start": {"_id": records.pop()["_id"]}}
            by_offset = {"offset": place["offset"] + size}
            following = _write_cursor({"of": identity, **(by_offset if query.sort or not self._ranged else by_id)})
        if query.fields is None:
            return Page(self._hide_ids(records), following)
        return Page(projected(records, query.fields), following)

    def split(self, parts: int) -> list[Snapshot]:
        if parts < 2 or not self._ranged:
            return [self]
        pipeline: list[Record] = [{"$sample": {"size": _SAMPLES}}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}}]
        sample = list(self.database.db[self.name].aggregate(pipeline))
        picks = [sample[len(sample) * part // parts] for part in range(1, parts)] if sample else []
        bounds = [None, *{key_of(pick["_id"]): pick for pick in picks}.values(), None]
        share = len(bounds) - 1
        return [
            replace(self, start=start, stop=stop, rows=self.rows // share, size=self.size // share)
            for start, stop in pairwise(bounds)
        ]

    @property
    def _ranged(self) -> bool:
        return self.collection is not None and self.collection.uuid is not None and not self.collection.collated

    @property
    def _batch_size(self) -> int:
        return max(1, min(_BATCH_RECORDS, BATCH_BYTES * self.rows // self.size)) if self.rows and self.size else 1000

    def _hide_ids(self, records: list[Record]) -> list[Record]:
        for record in () if self.shows_ids else records:
            del record["_id"]
        return records

    def bodies(self) -> Iterator[list[bytes]]:
        """The records of `scan`, as `codec.encode` gives them."""
        return map(bodies_in, self._arrays(self._command(Query(), queries.projection(None, self.shows_ids))))

    def _fetch(self, query: Query, projection: dict[str, int]) -> Iterator[list[Record]]:
        return self._run(self._command(query, projection))

    def _command(self, query: Query, projection: dict[str, int]) -> dict[str, Any]:
        """For sorted records that may meet the conditions. With no conditions, it applies the offset and limit."""
        narrowing = queries.narrowing(query.conditions)
        cuts = {} if query.conditions else {"skip": query.offset, "limit": query.limit}
        cuts = {name: number for name, number in cuts.items() if number}
        first = self._batch_size if query.limit is None else min(self._batch_size, query.limit + 100)
        if query.sort:
            sorting = queries.sorting(query.sort, lambda also: self._any_matches({"$and": [narrowing, also]}))
            stages = [{"$match": narrowing}, *sorting, *({f"${k}": n} for k, n in cuts.items())]
            stages += [{"$project": projection}] if projection else []
            return {"aggregate": self.name, "pipeline": stages, "cursor": {"batchSize": first}}
        command = {"find": self.name, "filter": narrowing, "projection": projection, "batchSize": first, **cuts}
        if self.collection and self.collection.uuid:
            command["sort"] = {"_id": 1}
        if self.start or self.stop:  # unlike $gte and $lt, these bounds hold across types
            command |= {"min": self.start or {}, "max": self.stop or {}, "hint": {"_id": 1}}
        return command

    def _any_matches(self, wanted: Record) -> bool:
        return bool(list(self._run({"find": self.name, "filter": wanted, "projection": {"_id": 1}, "limit": 1})))

    def _run(self, command: dict[str, Any]) -> Iterator[list[Record]]:
        for array in self._arrays(command):
            yield from filter(None, slices_in(array))

    def _arrays(self, command: dict[str, Any]) -> Iterator[bytes]:
        if self.collection is None:
            return
        command["allowDiskUse"] = True
        if self.collection.uuid:
            command["collectionUUID"] = self.collection.uuid
        if self.collection.collated and self.collection.uuid:
            command["collation"] = {"locale": "simple"}
        chunks, most = self._chunks(command), command.get("limit", self.rows)
        try:
            yield from chunks if 0 < most <= self._batch_size else read_ahead(chunks)
        except OperationFailure as error:
            if error.code in GONE:
                raise DataChanged(_CHANGED) from None
            raise

    def _chunks(self, command: dict[str, Any]) -> Generator[bytes, None, None]:
        if self.time is None:
            yield from raw_batches(self.database.db, command, self._batch_size, _BATCH_RECORDS)
            self._confirm_unchanged()
            return
        chunks = self._chunks_at(self.time, command)
        try:
            yield next(chunks)
        except OperationFailure as error:
            # A part may wait for a worker for longer than the server keeps a snapshot. A later one is as good,
            # if nothing was written in between.
            later = self.database.now()
            if error.code != SNAPSHOT_TOO_OLD or writes_to(self.database.db, [self.name], self.time, later) != {}:
                raise
            chunks = self._chunks_at(later, command)
        yield from chunks

    def _chunks_at(self, time: Timestamp, command: dict[str, Any]) -> Generator[bytes, None, None]:
        concern = {"level": "snapshot", "atClusterTime": time}
        return raw_batches(self.database.db, {**command, "readConcern": concern}, self._batch_size, _BATCH_RECORDS)

    def _confirm_unchanged(self) -> None:
        try:
            if self.stamp is None or self.take(self.database, self.name).stamp == self.stamp:
                return
        except Unsettled:
            pass
        raise DataChanged(_CHANGED)


def _stood(database: MongoDatabase, name: str, collection: Collection | None, time: Timestamp) -> bool:
    """Whether this collection had the name at that time, with no write half applied. It may have come just after."""
    additions, deletions = pending_names(name)
    waiting = [{"$unionWith": additions}, {"$unionWith": deletions}, {"$limit": 1}, {"$project": {"_id": 1}}]
    uuid = collection and collection.uuid
    command = {
        "aggregate": name if uuid else additions,
        "pipeline": [{"$limit": 1}, {"$match": {"$expr": False}}, *waiting],
        "cursor": {},
        "readConcern": {"level": "snapshot", "atClusterTime": time},
    }
    try:
        reply = database.db.command(command | ({"collectionUUID": uuid} if uuid else {}))
    except OperationFailure as error:
        if error.code in GONE:
            return False
        raise
    return not reply["cursor"]["firstBatch"]


def _write_cursor(place: Record) -> str:
    return base64.urlsafe_b64encode(bson.encode(place, codec_options=OPTIONS)).decode()


def _read_cursor(cursor: str) -> Record:
    try:
        place = decode(base64.urlsafe_b64decode(cursor))
        return {"of": place["of"], "offset": int(place["offset"]), "start": place.get("start")}
    except (DataError, KeyError, TypeError, ValueError):
        raise UsageError("`cursor` must be the one that the last page gave, or None.") from None

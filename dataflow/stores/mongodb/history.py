"""What was written, by anyone, between two cluster times: from the oplog, or else from a change stream."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NamedTuple

from bson import Timestamp
from pymongo.change_stream import ChangeStream
from pymongo.errors import OperationFailure
from pymongo.read_concern import ReadConcern

from dataflow.records.values import Record
from dataflow.stores.mongodb import clock
from dataflow.stores.mongodb.client import UNAUTHORIZED
from dataflow.stores.mongodb.collections import STAGING_PREFIX, Db
from dataflow.stores.mongodb.cursors import raw_batches, records_in

INSERTED, UPDATED, DELETED = "iud"
_HISTORY_LOST = (136, 280, 286)
_AT_ONCE = 2000
# A batch that starts in a staging collection is ours, and touches nothing else.
_BATCHES = {
    "op": "c",
    "o.applyOps.0.ns": {"$exists": True, "$not": re.compile(rf"^[^.]+\.{re.escape(STAGING_PREFIX)}")},
}
_IS_BATCH = {"$and": [{"$eq": ["$op", "c"]}, {"$isArray": "$o.applyOps"}]}


class HistoryLost(Exception):
    """The server no longer has all of the span."""


class Writes(NamedTuple):
    first: Timestamp
    last: Timestamp
    entries: int  # each wrote at least one record


def writes_to(db: Db, names: Sequence[str], after: Timestamp, until: Timestamp) -> dict[str, Writes] | None:
    """The writes in that span to each named collection that had any. None if the history is gone.

    Renaming a collection away counts as a write, since it could be changed and renamed back.
    """
    try:
        return dict(_either(_writes_in_oplog, writes_in_stream, db, after, until, names))
    except HistoryLost:
        return None


def records_written(db: Db, name: str, after: Timestamp, until: Timestamp, but: Any = None) -> Iterator[list[Any]]:
    """The writes in that span, in order, `but` not those of that session. Raises HistoryLost.

    Each is its kind and a document: an inserted one whole, and of an updated or a deleted one just the `_id`.
    """
    return _either(_records_in_oplog, records_in_stream, db, after, until, name, but)


def _either(
    oplog: Callable[..., Iterator[Any]],
    stream: Callable[..., Iterator[Any]],
    db: Db,
    after: Timestamp,
    until: Timestamp,
    *more: Any,
) -> Iterator[Any]:
    """The oplog passes a rebuild's bulk writes some twenty times faster than a change stream, but needs the right."""
    if after > until:
        raise HistoryLost
    if after == until:
        return
    try:
        try:
            if not db.client.is_mongos:
                yield from oplog(db, after, until, *more)
                oldest = db.client.local["oplog.rs"].find_one({}, {"ts": 1}, sort=[("$natural", 1)])
                if oldest is None or oldest["ts"] > after:
                    raise HistoryLost
                return
        except OperationFailure as error:
            if error.code not in UNAUTHORIZED:
                raise
        yield from stream(db, after, until, *more)
    except OperationFailure as error:
        if error.code not in _HISTORY_LOST:
            raise
        raise HistoryLost from None


def _entries(db: Db, after: Timestamp, until: Timestamp, names: Sequence[str], *stages: Record) -> Iterator[Record]:
    full = {"$in": [f"{db.name}.{name}" for name in names]}
    dropped = {"op": "c", "ns": f"{db.name}.$cmd", "o.drop": {"$in": list(names)}}  # a restore can bring back its UUID
    kinds = [{"op": {"$nin": ["c", "n"]}, "ns": full}, _BATCHES, {"op": "c", "o.renameCollection": full}, dropped]
    pipeline = [{"$match": {"ts": {"$gt": after, "$lte": until}, "$or": kinds}}, *stages]
    command = {"aggregate": "oplog.rs", "pipeline": pipeline, "cursor": {"batchSize": _AT_ONCE}}
    with closing(raw_batches(db.client.local, command, _AT_ONCE)) as arrays:
        for array in arrays:
            yield from records_in(array)


def _writes_in_oplog(db: Db, after: Timestamp, until: Timestamp, names: Sequence[str]) -> Iterator[tuple[str, Writes]]:
    watched = {"$in": [f"{db.name}.{name}" for name in names]}
    command = {"$ifNull": ["$o.renameCollection", {"$concat": [{"$literal": f"{db.name}."}, "$o.drop"]}]}
    touched = {
        "$cond": [_IS_BATCH, {"$setUnion": "$o.applyOps.ns"}, {"$cond": [{"$eq": ["$op", "c"]}, command, "$ns"]}]
    }
    sums = {"first": {"$min": "$first"}, "last": {"$max": "$last"}, "entries": {"$sum": "$entries"}}
    for entry in _entries(
        db,
        after,
        until,
        names,
        {"$group": {"_id": touched, "first": {"$min": "$ts"}, "last": {"$max": "$ts"}, "entries": {"$sum": 1}}},
        {"$unwind": "$_id"},
        {"$match": {"_id": watched}},
        {"$group": {"_id": "$_id", **sums}},
    ):
        yield entry.pop("_id").split(".", 1)[1], Writes(**entry)


def _records_in_oplog(db: Db, after: Timestamp, until: Timestamp, name: str, but: Any) -> Iterator[list[Any]]:
    full = f"{db.name}.{name}"
    ours = {"$filter": {"input": "$o.applyOps", "cond": {"$eq": ["$$this.ns", full]}}}
    each = ["$$this.op", {"$cond": [{"$eq": ["$$this.op", UPDATED]}, "$$this.o2", "$$this.o"]}]
    writes = {"$map": {"input": {"$cond": [_IS_BATCH, ours, ["$$ROOT"]]}, "in": each}}
    others = [{"$match": {"lsid.id": {"$ne": but}}}] if but else []
    for entry in _entries(db, after, until, [name], *others, {"$project": {"writes": writes}}):
        if any(kind == "c" for kind, _ in entry["writes"]):  # it was dropped, or renamed away and perhaps changed
            raise HistoryLost
        yield entry["writes"]


def writes_in_stream(db: Db, after: Timestamp, until: Timestamp, names: Sequence[str]) -> Iterator[tuple[str, Writes]]:
    found: dict[str, Writes] = {}
    for event in _events(db, after, until, {"ns.coll": {"$in": list(names)}}):
        name, time = event["ns"]["coll"], event["clusterTime"]
        first, _, entries = found.get(name) or (time, time, 0)
        found[name] = Writes(first, time, entries + 1)
    yield from found.items()


def records_in_stream(db: Db, after: Timestamp, until: Timestamp, name: str, but: Any) -> Iterator[list[Any]]:
    wanted = {"ns.coll": name} | ({"lsid.id": {"$ne": but}} if but else {})
    for event in _events(db, after, until, wanted, "operationType", "documentKey", "fullDocument"):
        if "documentKey" not in event:
            raise HistoryLost
        kind = {"insert": INSERTED, "delete": DELETED}.get(event["operationType"], UPDATED)
        if len(event["documentKey"]) > 1:
            # Sharded by another key. Two shards can then hold one `_id`, and a record that moves between them is
            # deleted and inserted at the same time, in either order. So only a read can say what is there.
            kind = UPDATED
        yield [[kind, event["fullDocument" if kind == INSERTED else "documentKey"]]]


def _events(db: Db, after: Timestamp, until: Timestamp, wanted: Record, *fields: str) -> Iterator[Record]:
    pipeline: list[Record] = [
        {"$match": {"$or": [wanted, {"operationType": "invalidate"}]}},
        {"$project": dict.fromkeys(["ns", "clusterTime", *fields], 1)},
    ]
    # Shards can write at the same time, and a router holds such an event back until all of them are past it.
    passed = Timestamp(until.time, until.inc + db.client.is_mongos)
    with _watch(db, pipeline, after) as stream:
        while True:
            event = stream.try_next()
            if event is None:
                # An empty batch proves nothing: only the resume token says how far the server has looked.
                if stream.resume_token and _time_of(stream.resume_token["_data"]) >= passed:
                    return
            elif event["clusterTime"] > until:
                return
            elif "ns" not in event:  # the database was dropped, which ends the stream
                raise HistoryLost
            elif event["clusterTime"] > after:
                yield event


@contextmanager
def _watch(db: Db, pipeline: list[Record], after: Timestamp) -> Iterator[ChangeStream[Record]]:
    with db.client.start_session() as session:
        if db.client.is_mongos:
            clock.tick(db, session)
        with db.with_options(read_concern=ReadConcern("majority")).watch(
            pipeline, start_at_operation_time=after, max_await_time_ms=1, batch_size=10_000, session=session
        ) as stream:
            yield stream


def _time_of(token: str) -> Timestamp:
    return Timestamp(int(token[2:10], 16), int(token[10:18], 16))

"""Which collections were written, by anyone, between two cluster times."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from bson import Timestamp
from pymongo.errors import OperationFailure

from dataflow.stores.mongodb.client import UNAUTHORIZED
from dataflow.stores.mongodb.collections import STAGING_PREFIX, Db

_HISTORY_LOST = (136, 280, 286)


def last_writes(db: Db, names: Sequence[str], after: Timestamp, until: Timestamp) -> dict[str, Timestamp] | None:
    """The time of the last write in that span to each named collection that had one. None if the history is gone.

    Renaming a collection away counts as a write, since it could be changed and renamed back.
    """
    if after >= until:
        return {} if after == until else None
    try:
        try:
            return _from_oplog(db, names, after, until)
        except OperationFailure as error:
            if error.code not in UNAUTHORIZED and not db.client.is_mongos:
                raise
        return from_change_stream(db, names, after, until)
    except OperationFailure as error:
        if error.code not in _HISTORY_LOST:
            raise
        return None


def _from_oplog(db: Db, names: Sequence[str], after: Timestamp, until: Timestamp) -> dict[str, Timestamp] | None:
    """Passes a rebuild's bulk writes some twenty times faster than a change stream, but needs the right to."""
    oplog = db.client.local["oplog.rs"]
    watched = {"$in": [f"{db.name}.{name}" for name in names]}
    touched = {"$setUnion": [["$ns", "$o.renameCollection"], {"$cond": ["$batch", "$o.applyOps.ns", []]}]}
    # A batch that starts in a staging collection is ours, and touches nothing else.
    staged = re.compile(rf"^[^.]+\.{re.escape(STAGING_PREFIX)}")
    batches = {"op": "c", "o.applyOps.0.ns": {"$exists": True, "$not": staged}}
    rows = {"op": {"$nin": ["c", "n"]}, "ns": watched}
    pipeline: list[dict[str, Any]] = [
        {"$match": {"ts": {"$gt": after, "$lte": until}, "$or": [rows, batches, {"o.renameCollection": watched}]}},
        {"$set": {"batch": {"$and": [{"$eq": ["$op", "c"]}, {"$isArray": "$o.applyOps"}]}}},
        {"$project": {"ts": 1, "touched": touched}},
        {"$unwind": "$touched"},
        {"$match": {"touched": watched}},
        {"$group": {"_id": "$touched", "last": {"$max": "$ts"}}},
    ]
    found = {entry["_id"].split(".", 1)[1]: entry["last"] for entry in oplog.aggregate(pipeline)}
    oldest = oplog.find_one({}, {"ts": 1}, sort=[("$natural", 1)])
    return found if oldest and oldest["ts"] <= after else None


def from_change_stream(db: Db, names: Sequence[str], after: Timestamp, until: Timestamp) -> dict[str, Timestamp] | None:
    writes = {"ns.coll": {"$in": list(names)}, "operationType": {"$ne": "drop"}}
    pipeline: list[dict[str, Any]] = [
        {"$match": {"$or": [writes, {"operationType": "invalidate"}]}},
        {"$project": {"ns": 1, "clusterTime": 1}},
    ]
    found: dict[str, Timestamp] = {}
    with db.watch(pipeline, start_at_operation_time=after, max_await_time_ms=1, batch_size=10_000) as stream:
        while True:
            event = stream.try_next()
            if event is None:
                # An empty batch proves nothing: only the resume token says how far the server has looked.
                if stream.resume_token and _time_of(stream.resume_token["_data"]) >= until:
                    return found
            elif event["clusterTime"] > until:
                return found
            elif "ns" not in event:  # the database was dropped, which ends the stream
                return None
            elif event["clusterTime"] > after:
                found[event["ns"]["coll"]] = event["clusterTime"]


def _time_of(token: str) -> Timestamp:
    return Timestamp(int(token[2:10], 16), int(token[10:18], 16))

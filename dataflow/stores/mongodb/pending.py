"""Applies a write that is too large for one transaction, or is made on a server that has none.

The write commits when its staging collection takes a pending name. From then on, readers wait until it is applied.
Every step here can be repeated, so whoever holds the lease next can finish it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from pymongo import DeleteOne
from pymongo.errors import OperationFailure

from dataflow.errors import DataError
from dataflow.stores.mongodb import transactions, upserts
from dataflow.stores.mongodb.codec import documents
from dataflow.stores.mongodb.collections import Db, describe, next_id, pending_names
from dataflow.stores.mongodb.cursors import raw_batches, records_in
from dataflow.stores.mongodb.inserts import DUPLICATE_KEY, Chunk, chunks_of, refusal

_UPSERTS_AT_ONCE = 5000
_DELETES_AT_ONCE = 10_000
_FAILED_VALIDATION = 121


def refuse_known_ids(db: Db, staging: str, name: str) -> None:
    """Must pass before additions commit: undoing them deletes their ids, which must therefore be new."""
    lookup = {"from": name, "localField": "_id", "foreignField": "_id", "as": "known"}
    for known in db[staging].aggregate([{"$lookup": lookup}, {"$match": {"known": {"$ne": []}}}, {"$limit": 1}]):
        raise refusal({"code": DUPLICATE_KEY, "keyValue": {"_id": known["_id"]}})


def apply_additions(db: Db, name: str) -> None:
    """Merges the pending additions. If the collection refuses one, undoes them all and raises DataError."""
    additions, deletions = pending_names(name)
    token, keys = transactions.announced(db, name)
    if keys:
        try:
            apply_upserts(db, additions, name, keys)
        except DataError:  # only a rule that another program has just added can do this: the rest was rehearsed
            db.drop_collection(additions)
            raise
    else:
        try:
            db[additions].aggregate([{"$merge": {"into": name, "whenMatched": "keepExisting"}}], allowDiskUse=True)
        except OperationFailure as error:
            if error.code not in (DUPLICATE_KEY, _FAILED_VALIDATION):
                raise
            db[additions].rename(deletions)
            apply_deletions(db, name)
            raise refusal(error.details or {}) from None
    transactions.completed(db, name, token)
    db.drop_collection(additions)


def wrapped(chunk: Chunk) -> Chunk:
    """Upserts wait inside documents of their own, which keep their order and let two of them share an `_id`."""
    return Chunk([b"\x03record\0" + documents([body], None) + b"\0" for body in chunk.bodies], made_ids=True)


def apply_upserts(db: Db, staging: str, name: str, keys: Sequence[str]) -> None:
    found = describe(db, [name])[name]
    first_id = next_id(db, name, found)
    for array in raw_batches(db, {"find": staging, "batchSize": _UPSERTS_AT_ONCE}, _UPSERTS_AT_ONCE):
        for chunk in chunks_of([[waiting["record"] for waiting in records_in(array)]], {}):
            first_id = upserts.apply(db, name, found, chunk, keys, first_id)


def apply_deletions(db: Db, name: str) -> None:
    deletions = pending_names(name)[1]
    with db[deletions].find({}, {"_id": 1}, batch_size=_DELETES_AT_ONCE) as ids:
        while some := list(islice(ids, _DELETES_AT_ONCE)):
            db[name].bulk_write(deletes_of(some), ordered=False)
    db.drop_collection(deletions)


def deletes_of(records: list[dict[str, object]]) -> list[DeleteOne]:
    """One delete for each id: on a clustered collection, `$in` would scan the whole range between them."""
    return [DeleteOne({"_id": {"$eq": record["_id"]}}) for record in records]

"""Applies a write that is too large for one transaction, or is made on a server that has none.

The write commits when its staging collection takes a pending name. From then on, readers wait until it is applied.
Every step here can be repeated, so whoever holds the lease next can finish it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice

from pymongo import DeleteOne

from dataflow.errors import DataError
from dataflow.stores.mongodb import transactions, upserts
from dataflow.stores.mongodb.codec import bodies_in, documents
from dataflow.stores.mongodb.collections import Db, describe, next_id, pending_names
from dataflow.stores.mongodb.cursors import raw_batches, records_in
from dataflow.stores.mongodb.inserts import DUPLICATE_KEY, Chunk, chunks_of, insert, refusal
from dataflow.stores.read_ahead import read_ahead

_AT_ONCE = 5000


def refuse_known_ids(db: Db, staging: str, name: str) -> None:
    """Must pass before additions commit: undoing them deletes their ids, which must therefore be new."""
    lookup = {"from": name, "localField": "_id", "foreignField": "_id", "as": "known"}
    for known in db[staging].aggregate([{"$lookup": lookup}, {"$match": {"known": {"$ne": []}}}, {"$limit": 1}]):
        raise refusal({"code": DUPLICATE_KEY, "keyValue": {"_id": known["_id"]}})


def apply_additions(db: Db, name: str, resuming: bool = False) -> None:
    """Applies the pending additions. If the collection refuses one, undoes them all and raises DataError."""
    additions, deletions = pending_names(name)
    token, keys = transactions.announced(db, name)
    try:
        if keys:
            apply_upserts(db, additions, name, keys)
        else:
            if resuming:
                _delete_listed(db, additions, name)
            copy(db, additions, name)
    except DataError:
        if keys:  # they were rehearsed, so only a rule that another program has just added can refuse one
            db.drop_collection(additions)
        else:
            db[additions].rename(deletions)
            apply_deletions(db, name)
        raise
    transactions.completed(db, name, token)
    db.drop_collection(additions)


def copy(db: Db, source: str, name: str) -> None:
    """Inserts the documents byte for byte. `$merge` would be slower, and would reorder their fields."""
    uuid = describe(db, [name])[name].uuid
    for array in read_ahead(raw_batches(db, {"find": source, "batchSize": _AT_ONCE}, _AT_ONCE)):
        insert(db, name, uuid, Chunk(bodies_in(array), made_ids=False), 0)


def wrapped(chunk: Chunk) -> Chunk:
    """Upserts wait inside documents of their own, which keep their order and let two of them share an `_id`."""
    return Chunk([b"\x03record\0" + documents([body], None) + b"\0" for body in chunk.bodies], made_ids=True)


def apply_upserts(db: Db, staging: str, name: str, keys: Sequence[str]) -> None:
    found = describe(db, [name])[name]
    first_id = next_id(db, name, found)
    for array in raw_batches(db, {"find": staging, "batchSize": _AT_ONCE}, _AT_ONCE):
        for chunk in chunks_of([[waiting["record"] for waiting in records_in(array)]], {}):
            first_id = upserts.apply(db, name, found, chunk, keys, first_id)


def apply_deletions(db: Db, name: str) -> None:
    deletions = pending_names(name)[1]
    _delete_listed(db, deletions, name)
    db.drop_collection(deletions)


def _delete_listed(db: Db, listing: str, name: str) -> None:
    with db[listing].find({}, {"_id": 1}, batch_size=_AT_ONCE) as ids:
        while some := list(islice(ids, _AT_ONCE)):
            db[name].bulk_write(deletes_of(some), ordered=False)


def deletes_of(records: list[dict[str, object]]) -> list[DeleteOne]:
    """One delete for each id: on a clustered collection, `$in` would scan the whole range between them."""
    return [DeleteOne({"_id": record["_id"]}) for record in records]

"""Applies a write that is too large for one transaction, or is made on a server that has none.

The write commits when its staging collection takes a pending name. From then on, readers wait until it is applied.
Every step here can be repeated, so whoever holds the lease next can finish it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from bson import Binary
from pymongo import DeleteOne
from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure

from dataflow.errors import DataChanged, DataError
from dataflow.records.paths import field
from dataflow.stores.mongodb import picking, transactions, upserts
from dataflow.stores.mongodb.client import DURABLE, write
from dataflow.stores.mongodb.codec import bodies_in, documents
from dataflow.stores.mongodb.collections import Db, describe, next_id, pending_names
from dataflow.stores.mongodb.cursors import GONE, raw_batches, records_in
from dataflow.stores.mongodb.inserts import DUPLICATE_KEY, Chunk, chunks_of, insert, refusal
from dataflow.stores.mongodb.transactions import SETTLED, Applier, unfenced
from dataflow.stores.read_ahead import read_ahead

_AT_ONCE = 5000
_KNOWN = "_known_to_dataflow"


def refuse_known_ids(db: Db, staging: str, name: str) -> None:
    """Must pass before additions commit: undoing them deletes their ids, which must therefore be new."""
    lookup = {"from": name, "localField": "_id", "foreignField": "_id", "as": "known"}
    for known in db[staging].aggregate([{"$lookup": lookup}, {"$match": {"known": {"$ne": []}}}, {"$limit": 1}]):
        raise refusal({"code": DUPLICATE_KEY, "keyValue": {"_id": known["_id"]}})


def apply_additions(db: Db, name: str, uuid: Binary | None, resuming: bool = False) -> None:
    """Applies the pending additions with this UUID. If the collection refuses one, undoes all and raises DataError.

    A writer that was paused may find a later writer's additions under the same name, and must leave those alone.
    """
    additions, deletions = pending_names(name)
    apply, token, keys = transactions.merging(db, name)
    try:
        if keys:
            apply_upserts(db, additions, name, keys, uuid, apply)
        else:
            copy(db, additions, name, uuid, resuming, apply)
    except DataError:
        with _unless_gone():
            if keys:  # they were rehearsed, so only a rule that another program has just added can refuse one
                _drop(db, additions, uuid)
            else:
                db[additions].rename(deletions, collectionUUID=uuid)
                apply_deletions(db, name)
        raise
    transactions.completed(db, name, token)
    with suppress(DataChanged), _unless_gone():
        _drop(db, additions, uuid)


def copy(
    db: Db, source: str, name: str, uuid: Binary | None = None, resuming: bool = False, apply: Applier = unfenced
) -> None:
    """Inserts the documents byte for byte. `$merge` would be slower, and would reorder their fields."""
    target = describe(db, [name])[name].uuid
    # Those that have arrived are passed over. To delete them first would lose them, if this were paused meanwhile.
    known = {"from": name, "localField": "_id", "foreignField": "_id", "as": _KNOWN}
    rest = [{"$lookup": known}, {"$match": {_KNOWN: []}}, {"$unset": _KNOWN}] if resuming else []
    for array in read_ahead(_waiting(db, source, uuid, rest)):
        apply(partial(insert, db, name, target, Chunk(bodies_in(array), made_ids=False), 0))


def _waiting(db: Db, name: str, uuid: Binary | None, pipeline: list[Any]) -> Generator[bytes, None, None]:
    command = {"aggregate": name, "pipeline": pipeline, "cursor": {"batchSize": _AT_ONCE}}
    with _unless_gone():
        yield from raw_batches(db, command | ({"collectionUUID": uuid} if uuid else {}), _AT_ONCE)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except OperationFailure as error:
        if error.code not in GONE:
            raise
        raise DataChanged(SETTLED) from None


def wrapped(chunk: Chunk) -> Chunk:
    """Upserts wait inside documents of their own, which keep their order and let two of them share an `_id`."""
    return Chunk([b"\x03record\0" + documents([body], None) + b"\0" for body in chunk.bodies], made_ids=True)


def apply_upserts(
    db: Db, staging: str, name: str, keys: Sequence[str], uuid: Binary | None = None, apply: Applier = unfenced
) -> None:
    found = describe(db, [name])[name]
    first_id = next_id(db, name, found)
    for array in _waiting(db, staging, uuid, []):
        for chunk in chunks_of([[waiting["record"] for waiting in records_in(array)]], {}):
            first_id = apply(partial(upserts.apply, db, name, found, chunk, keys, first_id))


def apply_deletions(db: Db, name: str) -> None:
    deletions = pending_names(name)[1]
    if (found := describe(db, [deletions]).get(deletions)) is None:
        return
    apply = transactions.merging(db, name).apply
    for array in _waiting(db, deletions, found.uuid, [{"$project": {"_id": 1}}]):
        apply(partial(delete, db, name, field(records_in(array), "_id")))
    with suppress(DataChanged), _unless_gone():
        _drop(db, deletions, found.uuid)


def _drop(db: Db, name: str, uuid: Binary | None) -> None:
    write(db, {"drop": name, "collectionUUID": uuid}, DURABLE)


def delete(db: Db, name: str, ids: Sequence[Any], session: ClientSession | None) -> int:
    if picking.are_dense(ids):
        return db[name].delete_many({"_id": {"$in": list(ids)}}, session=session).deleted_count
    deletes = [DeleteOne({"_id": each}) for each in ids]
    return db[name].bulk_write(deletes, ordered=False, session=session).deleted_count if deletes else 0

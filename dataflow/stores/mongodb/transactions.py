"""Transactions, and the fence that keeps a writer who lost its lease from committing one.

Each collection has one fence document, which names the last write applied and the writes that were revoked. A
transaction updates it too, so it either commits before a takeover, and is known to have, or never.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from secrets import token_hex
from typing import Any, NamedTuple, TypeVar

from bson import Timestamp
from pymongo import WriteConcern
from pymongo.client_session import ClientSession
from pymongo.errors import DuplicateKeyError, OperationFailure
from pymongo.read_concern import ReadConcern

from dataflow.errors import DataChanged
from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.mongodb.collections import Db
from dataflow.stores.mongodb.connecting import Client

T = TypeVar("T")
TAKEN_OVER = "another writer took over while this one was paused. Nothing was published."
SETTLED = (
    "another writer took over while this one was paused, and has settled this write. "
    "Look for its records before you add them again."
)
Applier = Callable[[Callable[[ClientSession | None], Any]], Any]
FENCES = f"{RESERVED_PREFIX}fences"
_REMEMBERED = 1000  # takeovers, through which a paused writer stays fenced off
_DURABLE = WriteConcern("majority", j=True)


class Merging(NamedTuple):
    apply: Applier  # applies one batch, unless another writer has started on the same write since
    token: str | None  # and `keys`: as they were announced
    keys: list[str]


def transact(db: Db, name: str, token: str | None, work: Callable[[ClientSession], T]) -> tuple[T, Timestamp]:
    """Runs `work` on the collection `name` in one transaction. Returns its result, and the time of the commit."""

    def fenced(session: ClientSession) -> T:
        if token:
            _unless_revoked(db, name, token, {"applied": token}, session)
        return work(session)

    with db.client.start_session(causal_consistency=False) as session:
        result = session.with_transaction(fenced, ReadConcern("local"), _DURABLE)
        assert session.operation_time
        return result, session.operation_time


def abort_those_of(db: Db, process: str) -> None:
    """The server keeps a dead client's transaction, and its locks, for a minute or more."""
    theirs = {"appName": process, "transaction": {"$exists": True}}
    with suppress(OperationFailure):  # then the next write waits that minute
        found = db.client.admin.aggregate([{"$currentOp": {"idleSessions": True}}, {"$match": theirs}])
        if sessions := [{"id": each["lsid"]["id"]} for each in found]:
            db.client.admin.command("killSessions", sessions, codec_options=db.codec_options)


def announce(db: Db, name: str, token: str | None, keys: Sequence[str]) -> None:
    """Says what the additions that are about to become pending are, for whoever completes them."""
    _unless_revoked(db, name, token, {"waiting": token, "keys": list(keys)})


def unfenced(batch: Callable[[ClientSession | None], T]) -> T:
    return batch(None)


def merging(db: Db, name: str) -> Merging:
    """Starts to apply a pending write."""
    mine = {"merger": token_hex(8)}
    fence = db[FENCES].find_one_and_update({"_id": name}, {"$inc": {"merges": 1}, "$set": mine}, upsert=True) or {}

    def apply(batch: Callable[[ClientSession | None], T]) -> T:
        def fenced(session: ClientSession) -> T:
            if not db[FENCES].update_one({"_id": name, **mine}, {"$inc": {"merges": 1}}, session=session).matched_count:
                raise DataChanged(SETTLED)
            return batch(session)

        return transact(db, name, None, fenced)[0]

    replicated = isinstance(db.client, Client) and db.client.replicated
    return Merging(apply if replicated else unfenced, fence.get("waiting"), fence.get("keys", []))


def merges(db: Db, name: str) -> int:
    """A number that moves before any pending write is applied, even one that only replaces records."""
    return (db[FENCES].find_one({"_id": name}, ["merges"]) or {}).get("merges", 0)


def completed(db: Db, name: str, token: str | None) -> None:
    if token:
        db[FENCES].update_one({"_id": name, "waiting": token}, {"$set": {"applied": token}})


def revoke(db: Db, name: str, token: str) -> None:
    """Keeps the write with this token from committing from now on."""
    db[FENCES].update_one(
        {"_id": name}, {"$push": {"revoked": {"$each": [token], "$slice": -_REMEMBERED}}}, upsert=True
    )


def was_applied(db: Db, name: str, token: str) -> bool:
    return db[FENCES].find_one({"_id": name, "applied": token}) is not None


def _unless_revoked(
    db: Db, name: str, token: str | None, changes: dict[str, Any], session: ClientSession | None = None
) -> None:
    try:
        db[FENCES].update_one(
            {"_id": name, "revoked": {"$ne": token or ""}}, {"$set": changes}, upsert=True, session=session
        )
    except DuplicateKeyError:
        raise DataChanged(TAKEN_OVER) from None

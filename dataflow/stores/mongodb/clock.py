"""The server's clock, which orders writes and snapshots."""

from __future__ import annotations

from contextlib import suppress

from bson import Timestamp
from pymongo.client_session import ClientSession
from pymongo.errors import NotPrimaryError, OperationFailure

from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.mongodb.client import DURABLE, UNAUTHORIZED, client, repeated, write
from dataflow.stores.mongodb.collections import Db

_NOTHING = f"{RESERVED_PREFIX}nothing"


def now(url: str, database: str) -> Timestamp:
    """A cluster time that every write acknowledged so far precedes, and up to which nothing read is rolled back."""
    connection = client(url)
    return repeated(lambda: (_of_shards if connection.routed else _of_set)(connection[database]))


def tick(db: Db, session: ClientSession) -> None:
    """Moves a sharded cluster's time on. The session's next read then makes each idle shard mark that in its oplog.

    Otherwise a change stream would wait up to ten seconds to hear from them.
    """
    with suppress(OperationFailure):  # gives a new database its shard; a user who may only read has no new ones
        db[_NOTHING].delete_one({"_id": 0})
    session.with_transaction(lambda _: db[_NOTHING].find_one(session=session))  # even this commit takes a time


def _of_set(db: Db) -> Timestamp:
    try:
        # Deleting nothing makes the server commit what it holds now, rather than at its next flush.
        return write(db, {"delete": _NOTHING, "deletes": [{"q": {"_id": 0}, "limit": 1}]}, DURABLE)["opTime"]["ts"]
    except OperationFailure as error:
        if error.code not in UNAUTHORIZED:
            raise
    hello = db.command("hello")
    if not hello["isWritablePrimary"]:  # it may lag by any time
        raise NotPrimaryError
    db.command("find", _NOTHING, readConcern={"level": "majority", "afterClusterTime": hello["operationTime"]})
    return hello["operationTime"]


def _of_shards(db: Db) -> Timestamp:
    """Each shard has a clock of its own. Any user may list databases, and for that the router hears from them all."""
    return db.client.admin.command("listDatabases", nameOnly=True)["$clusterTime"]["clusterTime"]

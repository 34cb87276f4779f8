"""Connections to MongoDB, and the one place where the driver's errors become ours."""

from __future__ import annotations

import atexit
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pymongo import MongoClient
from pymongo.client_session import ClientSession
from pymongo.database import Database
from pymongo.errors import (
    BulkWriteError,
    ConnectionFailure,
    NotPrimaryError,
    OperationFailure,
    PyMongoError,
    ServerSelectionTimeoutError,
    WriteConcernError,
)

from dataflow.errors import ConnectionLost, ServerError
from dataflow.settings import redact
from dataflow.stores.mongodb.connecting import Client, connect

T = TypeVar("T")
DURABLE: dict[str, Any] = {"w": "majority", "j": True}
UNFLUSHED: dict[str, Any] = {"w": 1, "j": False}
UNAUTHORIZED = (13, 8000)  # the second is Atlas's
_AUTHENTICATION_FAILED = 18
_FAILED_OVER = (6, 7, 89, 91, 133, 189, 9001, 10107, 11600, 11602, 13435, 13436)  # as a server or a router says it
_TRIES = 3
_WHOLE_OR_NOT = "A write that was under way happened whole or not at all."

_clients: dict[str, Client] = {}
os.register_at_fork(after_in_child=_clients.clear)


def client(url: str) -> Client:
    """This process's client for `url`."""
    if (kept := _clients.get(url)) is None:
        made = connect(url)  # under no lock, or a server that is down would hold up the others
        if (kept := _clients.setdefault(url, made)) is made:
            atexit.register(made.close)
        else:
            made.close()
    return kept


def forget(url: str) -> None:
    """Makes the next use connect anew, for a server that has restarted.

    The old client stays open: another thread's transaction would retry on a closed one for two minutes.
    """
    _clients.pop(url, None)


def fails_over(connection: MongoClient[Any]) -> bool:
    return isinstance(connection, Client) and connection.fails_over


def hasty(connection: MongoClient[Any]) -> dict[str, Any]:
    """The write concern for a write that a later, durable one vouches for.

    One server keeps its writes in order. But a new primary may lack the first write and still accept the second.
    """
    return DURABLE if fails_over(connection) else UNFLUSHED


def write(
    db: Database[Any], command: dict[str, Any], concern: Mapping[str, Any], session: ClientSession | None = None
) -> dict[str, Any]:
    """Runs a command that writes. The driver returns the reply of one that a failover may undo, as if all were well."""
    reply = db.command(command if session else {**command, "writeConcern": concern}, session=session)
    if error := reply.get("writeConcernError"):
        raise WriteConcernError(error["errmsg"], error["code"], error)
    for error in reply.get("writeErrors", ()):
        if error["code"] in _FAILED_OVER:
            raise OperationFailure(error["errmsg"], error["code"], error)
    return reply


def repeated(look: Callable[[], T]) -> T:
    """Does again what a failover cut short. The driver does so only for its own methods."""
    for _ in range(_TRIES - 1):
        try:
            return look()
        except PyMongoError as error:
            if not _was_cut_short(error):
                raise
    return look()


@contextmanager
def driver_errors() -> Iterator[None]:
    """Turns the driver's errors into one line with a remedy and no password."""
    try:
        yield
    except PyMongoError as error:
        raise _ours(error) from None


def _was_cut_short(error: PyMongoError) -> bool:
    if isinstance(error, BulkWriteError):
        causes = *error.details["writeConcernErrors"], *error.details["writeErrors"]
        return any(cause["code"] in _FAILED_OVER for cause in causes)
    if isinstance(error, OperationFailure):
        return error.code in _FAILED_OVER
    return isinstance(error, ConnectionFailure) and not isinstance(error, ServerSelectionTimeoutError)


def _ours(error: PyMongoError) -> ServerError:
    details = error.details if isinstance(error, OperationFailure) else None
    words = (details or {}).get("errmsg") or re.split(r" \(configured timeouts|, Timeout:|, full error:", str(error))[0]
    words = redact(words).rstrip(".")
    if isinstance(error, NotPrimaryError):
        remedy = "Try again, with a URL that names the set's members and has no directConnection."
        return ConnectionLost(f"the MongoDB server is not the primary now. {_WHOLE_OR_NOT} {remedy}")
    if _was_cut_short(error):
        return ConnectionLost(f"the connection to MongoDB was lost: {words}. {_WHOLE_OR_NOT} Try again.")
    if isinstance(error, ConnectionFailure):
        words = "the replica set has no primary" if "Primary()" in words else words
        return ServerError(f"cannot reach MongoDB: {words}. Check the URL, and that the server is up.")
    if not isinstance(error, OperationFailure):
        return ServerError(f"MongoDB failed: {words}.")
    if error.code == _AUTHENTICATION_FAILED or "bad auth" in words:
        return ServerError(
            "MongoDB refused the login. Check the user, the authSource and the password, which must be percent-encoded."
        )
    if error.code in UNAUTHORIZED:
        words = re.sub(r"(?s)\{ (\w+):.*", r"\1", words)  # it quotes the whole command, with any records
        return ServerError(f"MongoDB refused: {words}. The URL needs a user with the role readWrite on that database.")
    return ServerError(f"MongoDB refused: {words}.")

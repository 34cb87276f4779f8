"""Connections to MongoDB, and the one place where the driver's errors become ours."""

from __future__ import annotations

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bson import Timestamp
from pymongo import MongoClient
from pymongo.errors import ConfigurationError, ConnectionFailure, OperationFailure, PyMongoError

from dataflow.errors import ServerError, UsageError
from dataflow.settings import redact
from dataflow.stores.dataset import RESERVED_PREFIX, process_name
from dataflow.stores.mongodb.codec import OPTIONS

Client = MongoClient[dict[str, Any]]
DURABLE = {"w": "majority", "j": True}
UNAUTHORIZED = (13, 8000)  # the second is Atlas's
_AUTHENTICATION_FAILED = 18
_WAIT_FOR_SERVER_MS = 5000

_clients: dict[str, Client] = {}
_replicated: dict[str, bool] = {}
_lock = threading.Lock()


def client(url: str) -> Client:
    """This process's client for `url`."""
    with _lock:
        if url not in _clients:
            _clients[url] = _connect(url)
        return _clients[url]


def forget(url: str) -> None:
    """Makes the next use connect anew, for a server that has restarted.

    The old client stays open: another thread's transaction would retry on a closed one for two minutes.
    """
    _clients.pop(url, None)


def is_replicated(url: str) -> bool:
    """Whether the server has an oplog, and so transactions, snapshots and change streams."""
    if url not in _replicated:
        hello = client(url).admin.command("hello")
        _replicated[url] = "setName" in hello or hello.get("msg") == "isdbgrid"
    return _replicated[url]


def now(url: str, database: str) -> Timestamp:
    """A cluster time that every write acknowledged so far precedes, and that cannot be rolled back."""
    db = client(url)[database]
    try:
        # Deleting nothing makes the server commit what it holds now, rather than at its next flush.
        nothing = {"delete": f"{RESERVED_PREFIX}nothing", "deletes": [{"q": {"_id": 0}, "limit": 1}]}
        return db.command({**nothing, "writeConcern": DURABLE})["operationTime"]
    except OperationFailure as error:
        if error.code not in UNAUTHORIZED:
            raise
    latest = db.command("ping")["operationTime"]
    db.command("find", f"{RESERVED_PREFIX}nothing", readConcern={"level": "majority", "afterClusterTime": latest})
    return latest


@contextmanager
def driver_errors() -> Iterator[None]:
    """Turns the driver's errors into one line with a remedy and no password."""
    try:
        yield
    except ConnectionFailure as error:
        cause = redact(str(error).split(" (configured timeouts")[0].split(", Timeout:")[0])
        raise ServerError(f"cannot reach MongoDB: {cause}. Check the URL, and that the server is up.") from None
    except OperationFailure as error:
        if error.code == _AUTHENTICATION_FAILED:
            raise ServerError("MongoDB refused the login. Check the user, password and authSource.") from None
        raise ServerError(f"MongoDB refused: {redact((error.details or {}).get('errmsg', str(error)))}") from None
    except PyMongoError as error:
        raise ServerError(f"MongoDB failed: {redact(str(error))}") from None


def _connect(url: str) -> Client:
    if not url.startswith(("mongodb://", "mongodb+srv://")):
        raise UsageError("a MongoDB URL starts with mongodb:// or mongodb+srv://. Check DATAFLOW_URL.")
    patience: Any = (
        {} if "serverselectiontimeoutms" in url.lower() else {"serverSelectionTimeoutMS": _WAIT_FOR_SERVER_MS}
    )
    try:
        made: Client = MongoClient(
            url,
            appname=process_name(),
            w="majority",
            journal=True,
            readPreference="primary",
            uuidRepresentation="standard",
            type_registry=OPTIONS.type_registry,
            **patience,
        )
    except (ConfigurationError, ValueError):
        # The driver's own message can quote a piece of the password.
        raise UsageError(
            f"cannot use the MongoDB URL {redact(url)}. Check its host and port, and percent-encode its password."
        ) from None
    atexit.register(made.close)
    return made


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()  # another thread may have held it at the fork
    _clients.clear()


os.register_at_fork(after_in_child=_start_afresh)

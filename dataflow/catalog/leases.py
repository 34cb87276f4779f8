"""One writer at a time for each dataset.

A lease lives in the state document that describes the dataset, so a holder's every update of that state is refused
once the lease is lost.
"""

from __future__ import annotations

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from typing import Any

from bson import ObjectId
from pymongo import ReturnDocument
from pymongo.collection import Collection
from pymongo.errors import DuplicateKeyError, PyMongoError

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.versions import keep_up
from dataflow.errors import DataflowError
from dataflow.stores.dataset import process_name

LEASE_SECONDS = 20.0
_BEATS_PER_LEASE = 5
_LONGEST_POLL_SECONDS = 0.25
log = logging.getLogger("dataflow")
_in_use: set[str] = set()  # the tokens with which this process holds a lease, or waits for one


class LeaseLost(DataflowError):
    """Another run took over while this one was paused."""


class Lease:
    """`state` is the document, with this holder's changes. `inherited` says that the last holder never finished."""

    def __init__(self, catalog: Catalog, key: ObjectId, token: str, state: Document) -> None:
        self._catalog = catalog
        self._mine = {"_id": key, "lease.token": token}
        self._outcome: Document = {}
        self._unsent: Document | None = None  # a release that did not reach the server
        self._stands = False
        self.state = state
        self.inherited = "lease" in state

    def intend(self, server: str, **changes: Any) -> None:
        """Records what is about to happen on the `server` at that URL, or raises LeaseLost."""
        # A server keeps its writes in order, so on the catalog's own this is durable once the next write is.
        self._update({"$set": changes, "$inc": {"revision": 1}}, durable=server != self._catalog.url)
        self.state = {**self.state, **changes}

    def conclude(self, **changes: Any) -> None:
        """Records the outcome as the lease is released."""
        self._outcome |= changes
        self.state = {**self.state, **changes}

    def stand(self) -> None:
        """Says that the write is complete with or without its outcome. An error now would only have it made twice."""
        self._stands = True

    def _release(self, settled: bool) -> None:
        # A holder that could not clean up leaves an expired lease, so that the next one does.
        update: Document = {"$unset": {"lease": 1}} if settled else {"$set": {"lease.until": None, "lease.token": None}}
        if self._outcome:
            update |= {"$set": self._outcome | update.get("$set", {}), "$inc": {"revision": 1}}
        try:
            self._update(update, durable=False)
        except (PyMongoError, LeaseLost) as error:
            self._unsent = update if isinstance(error, PyMongoError) else None
            if settled and not self._stands:
                raise

    def _update(self, update: Any, durable: bool) -> None:
        if not self._catalog.collection("states", durable).update_one(self._mine, update).matched_count:
            raise LeaseLost("another run took over while this one was paused. That run's result stands.")

    def _beat(self, released: threading.Event) -> None:
        for beat in count(1):
            if released.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
                break
            with suppress(PyMongoError, LeaseLost):  # the holder finds out when it next records something
                self._update([{"$set": {"lease.until": _expiry()}}], durable=False)
                if beat % 3 == 0:
                    keep_up(self._catalog)
        # This process may live on, and others would then wait out the lease after an outage of a moment.
        deadline = time.monotonic() + LEASE_SECONDS
        while self._unsent and time.monotonic() < deadline:
            time.sleep(_LONGEST_POLL_SECONDS)
            with suppress(PyMongoError):
                self._catalog.collection("states", durable=False).update_one(self._mine, self._unsent)
                return


@contextmanager
def hold(catalog: Catalog, key: ObjectId, name: str, durable: bool = False) -> Iterator[Lease]:
    """Waits for the lease, and holds it through the block."""
    token, released = secrets.token_hex(8), threading.Event()
    _in_use.add(token)
    try:
        lease = Lease(catalog, key, token, _acquire(catalog.collection("states", durable), key, name, token))
        threading.Thread(target=lease._beat, args=[released], name="dataflow-lease", daemon=True).start()
        try:
            yield lease
        except BaseException:
            lease._release(settled=False)
            raise
        lease._release(settled=True)
    finally:
        released.set()
        _in_use.remove(token)


def is_held(state: Document) -> bool:
    """Whether a live run holds the lease, as far as this host's clock can tell."""
    lease = state.get("lease")
    return bool(lease and lease["until"] and lease["until"].timestamp() > time.time() and not _is_abandoned(lease))


def this_process() -> Document:
    return {"host": _host(), "pid": os.getpid()}


def has_died(process: Document) -> bool:
    """True only when that is certain. A reused process id, or another host, has to wait for the lease to expire."""
    try:
        if process["host"] == _host():
            os.kill(process["pid"], 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return False


def _is_abandoned(lease: Document) -> bool:
    """A server that crashes forgets the latest releases, and this process knows which were its own."""
    return has_died(lease) or (lease.get("name") == process_name() and lease["token"] not in _in_use)


def _of(lease: Document) -> Document:
    return {"lease.token": lease["token"]}


def _acquire(states: Collection[Document], key: ObjectId, name: str, token: str) -> Document:
    mine = {"token": token, "name": process_name(), **this_process(), "until": _expiry()}
    free: list[Document] = [{"lease.until": None}, {"$expr": {"$lt": ["$lease.until", "$$NOW"]}}]
    take = [{"$set": {"lease": mine}}]
    pause, said = 0.005, False
    while True:
        before = states.find_one_and_update({"_id": key, "$or": free}, take, return_document=ReturnDocument.BEFORE)
        if before:
            return before
        current = states.find_one({"_id": key}, ["lease"])
        if current is None:
            with suppress(DuplicateKeyError):
                states.insert_one({"_id": key, "revision": 0})
        elif (holder := current.get("lease")) and _is_abandoned(holder) and _of(holder) not in free:
            free.append(_of(holder))
        else:
            if holder and pause == _LONGEST_POLL_SECONDS and not said:
                log.info("%s: waiting for process %s on %s", name, holder["pid"], holder["host"].split("/")[0])
                said = True
            time.sleep(pause)
            pause = min(pause * 2, _LONGEST_POLL_SECONDS)


def _expiry() -> Document:
    return {"$add": ["$$NOW", int(LEASE_SECONDS * 1000)]}


@cache
def _host() -> str:
    """Names the space in which a process id means one process: containers and clones can share a host name."""
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as boot:
        return f"{socket.gethostname()}/{boot.read().strip()}/{os.stat('/proc/self/ns/pid').st_ino}"
    return socket.gethostname()

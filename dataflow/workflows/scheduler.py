"""Fires what is due, and starts a process for each queued run. It keeps nothing that another could not take over."""

from __future__ import annotations

import logging
import secrets
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

from pymongo.collection import Collection
from pymongo.errors import PyMongoError

from dataflow.catalog.catalog import Document, current
from dataflow.errors import ServerError
from dataflow.stores.mongodb.client import driver_errors
from dataflow.workflows import clock, presence, queue, schedules

_BUSY_SECONDS, _IDLE_SECONDS = 0.1, 0.5
_HEAD_START_SECONDS = 3
_STOP_SECONDS = 10
log = logging.getLogger("dataflow")


def is_running() -> bool:
    """Whether any scheduler serves this catalog."""
    with driver_errors():
        dead = [each["_id"] for each in presence.gone(_schedulers(), {})]
        _schedulers().delete_many({"_id": {"$in": dead}})
        return _schedulers().find_one() is not None


class Scheduler:
    """`command`, with an entry's token added, must start a process that calls `worker.work` with it."""

    def __init__(self, command: Sequence[str], jobs: int) -> None:
        self._command, self._jobs = command, jobs
        self._id = secrets.token_hex(8)
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._newest: tuple[Document, float] | None = None
        self._taken: set[str] = set()

    def once(self) -> bool:
        """Runs what is due now or queued, until nothing waits. Says whether all that it ran succeeded."""
        queue.prepare()
        try:
            queue.recover()
            now = clock.now()
            schedules.fire_due(now)
            while self._advance() or schedules.fire_due(now):  # a tick may have waited for its schedule's last run
                time.sleep(_BUSY_SECONDS)
        finally:
            self._stop()
        return not queue.entries().find_one({"_id": {"$in": list(self._taken)}, "state": queue.FAILED})

    def serve(self) -> None:
        """Runs until it is interrupted, and outlasts an outage of the catalog."""
        queue.prepare()
        log.info("the scheduler serves %s", current().label)
        outage, signed = False, -presence.BEAT_SECONDS
        try:
            while True:
                try:
                    with driver_errors():
                        if time.monotonic() - signed >= presence.BEAT_SECONDS:
                            _schedulers().update_one({"_id": self._id}, presence.sign(), upsert=True)
                            signed = time.monotonic()
                        schedules.fire_due()
                        self._advance()
                    outage = False
                except ServerError as error:
                    if not outage:
                        log.error("%s The scheduler keeps trying.", error)
                    outage = True
                self._taken.clear()
                time.sleep(_BUSY_SECONDS if self._children else _IDLE_SECONDS)
        finally:
            self._stop()
            with suppress(PyMongoError, ServerError):
                _schedulers().delete_one({"_id": self._id})

    def _advance(self) -> bool:
        """Starts the next run if there is room. Says whether any is under way."""
        self._children = {token: child for token, child in self._children.items() if child.poll() is None}
        queue.recover()
        if len(self._children) < self._jobs and self._newest_has_begun() and (entry := queue.claim()):
            # In a session of its own, Ctrl-C reaches it once: from here.
            command = [*self._command, entry["token"]]
            self._children[entry["token"]] = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
            self._newest = entry, time.monotonic()
            self._taken.add(entry["_id"])
        return bool(self._children)

    def _newest_has_begun(self) -> bool:
        """Processes that start together would race, and a run could overtake a more urgent one."""
        if self._newest is None or self._newest[0]["token"] not in self._children:
            return True
        entry, since = self._newest
        unchanged = queue.held(entry["token"]) | {"runs": entry["runs"]}
        return time.monotonic() - since > _HEAD_START_SECONDS or not queue.entries().find_one(unchanged)

    def _stop(self) -> None:
        for child in self._children.values():
            child.terminate()
        for token, child in self._children.items():
            with suppress(subprocess.TimeoutExpired):
                child.wait(_STOP_SECONDS)
            child.kill()
            child.wait()
            with suppress(PyMongoError, ServerError):
                queue.give_back(token)


def _schedulers() -> Collection[Document]:
    return current().collection("schedulers", durable=False)

"""One process's buffer of events, and the threads that empty it. They live only while it holds something."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dataflow import settings
from dataflow.errors import DataError, DataflowError, ServerError, UsageError
from dataflow.records.values import Record, show
from dataflow.workflows.event_batches import BATCH_WEIGHT, EVENT_WEIGHT, Batch, batches_for
from dataflow.workflows.event_tables import Tables

log = logging.getLogger("dataflow")
_RETRY_SECONDS = 0.5
_POLL_SECONDS = 0.05


class Limits(NamedTuple):
    flush_size: int
    flush_interval: float
    max_buffer_bytes: int
    timeout: float


class Outbox:
    """An event is `_loose`, then in one of `_batches` until it is stored, refused or saved to disk."""

    def __init__(self, tables: Tables, limits: Limits, saved: Sequence[Batch] = ()) -> None:
        self._tables, self._limits = tables, limits
        self._lock = threading.RLock()  # guards all below, but for the sender's plain assignments
        self._changed = threading.Condition(self._lock)
        self._loose: dict[str, list[bytes]] = defaultdict(list)
        self._batches = dict.fromkeys(saved)  # in order
        self._loose_count = self._loose_weight = self._weight = 0
        self._is_due = self._has_sender = self._has_guard = False
        self._last_progress = 0.0
        self._problem = ""  # why the last attempt failed
        self._refused, self._first_refusal = 0, ""  # since the last flush

    def put(self, table: str, event: bytes) -> None:
        weight, limits = len(event) + EVENT_WEIGHT, self._limits
        with self._lock:
            if self._weight + weight > limits.max_buffer_bytes:
                most = max(0, limits.max_buffer_bytes - weight)
                if not self._wait(lambda: self._weight <= most, since=0):
                    raise ServerError(f"the buffer is full, so this event was not taken. {self._why()}")
            self._loose[table].append(event)
            self._loose_count += 1
            self._loose_weight += weight
            self._weight += weight
            if not self._has_guard or not self._has_sender:
                self._start()
            if not self._is_due and (self._loose_count >= limits.flush_size or self._loose_weight >= BATCH_WEIGHT):
                self._hurry()

    def flush(self) -> None:
        with self._lock:
            if left := self._left_after_waiting():
                raise ServerError(f"{_count(left)} not stored yet, and will be tried again. {self._why()}")
            self._report_refusals()

    def drain(self) -> None:
        """Like `flush`, but what cannot be stored goes to disk."""
        with self._lock:
            if self._left_after_waiting():
                raise ServerError(f"{self._save()} {self._why()}")
            self._report_refusals()

    def _left_after_waiting(self) -> list[Batch]:
        self._seal()
        earlier = set(self._batches)
        self._wait(lambda: earlier.isdisjoint(self._batches), since=time.monotonic())
        return list(earlier.intersection(self._batches))

    def _wait(self, is_over: Callable[[], bool], since: float) -> bool:
        """False once nothing has been stored for the timeout, counted from `since` at the earliest."""
        while not is_over():
            if (left := max(since, self._last_progress) + self._limits.timeout - time.monotonic()) <= 0:
                return False
            self._start()
            if not self._is_due:
                self._hurry()
            self._changed.wait(left)
        return True

    def _hurry(self) -> None:
        self._is_due = True
        self._changed.notify_all()

    def _seal(self) -> None:
        for table, events in self._loose.items():
            self._batches |= dict.fromkeys(batches_for(table, events))
        self._loose.clear()
        self._loose_count = self._loose_weight = 0

    def _save(self) -> str:
        """Moves all the events to disk, and says so."""
        self._seal()
        batches, self._batches, self._weight = list(self._batches), {}, 0
        self._changed.notify_all()
        fresh = [batch for batch in batches if not batch.file]
        for at, batch in enumerate(fresh):
            try:
                self._tables.saved.add(batch)
            except (OSError, UsageError) as error:
                return f"{_count(fresh[at:])} lost, as they could not be saved either: {error}"
        return f"{_count(batches)} kept in {self._tables.saved.folder}, for this database's next EventLogger to store."

    def _why(self) -> str:
        return f"Nothing was stored for {self._limits.timeout:g} s: {self._problem or 'the server does not answer.'}"

    def _report_refusals(self) -> None:
        if count := self._refused:
            self._refused = 0
            raise DataError(f"{count:,} event(s) were refused, and the others stored. The first: {self._first_refusal}")

    def _start(self) -> None:
        main = threading.main_thread()
        if not main.is_alive() and threading.current_thread() is main:  # in an `atexit` handler, too late for threads
            _tell(logging.WARNING, f"{self._tables.subject()}: the program is ending. {self._save()}")
            return
        if not self._has_sender:
            threading.Thread(target=self._send, name="dataflow-events", daemon=True).start()
            self._has_sender, self._last_progress = True, time.monotonic()
        if not self._has_guard:
            threading.Thread(target=self._guard, name="dataflow-events-guard", daemon=False).start()
            self._has_guard = True

    def _send(self) -> None:
        while True:
            with self._lock:
                if not self._loose and not self._batches:
                    self._has_sender = self._is_due = False
                    self._changed.notify_all()
                    return
                self._changed.wait_for(lambda: self._is_due, self._limits.flush_interval)
                self._is_due = False
                self._seal()
                batches = list(reversed(self._batches))
            failing = set()  # each table's events stay in order, and hold up no other's
            while batches:
                if (batch := batches.pop()).table not in failing and batch in self._batches and not self._store(batch):
                    failing.add(batch.table)
            if failing:
                time.sleep(_RETRY_SECONDS)
                self._is_due = True

    def _store(self, batch: Batch) -> bool:
        subject = self._tables.subject(batch.table)

        def refused(record: Record, error: DataError) -> None:
            _tell(logging.ERROR, f"{subject}: refused {show(record)}: {error}")
            with self._lock:
                self._first_refusal = self._first_refusal if self._refused else f"{show(record)}: {error}"
                self._refused += 1
                self._last_progress = time.monotonic()

        try:
            forget_receipt = self._tables.store(batch, refused)
            if batch.file:
                batch.file.unlink(missing_ok=True)
        except Exception as error:
            if not self._problem:
                _tell(logging.WARNING, f"{subject}: not stored yet, and will be tried again: {_said(error)}")
            self._problem = _said(error)
            return False
        with self._lock:
            if batch not in self._batches:  # it was saved meanwhile, so whoever finds the file needs the receipt
                return True
            del self._batches[batch]
            self._weight -= batch.weight
            self._last_progress, self._problem = time.monotonic(), ""
            self._changed.notify_all()
        if not batch.file:  # another logger may have read the same file
            forget_receipt()
        return True

    def _guard(self) -> None:
        """Holds the program's end until the events are safe, which the sender cannot: it may hang on the server.

        `atexit` would not do. A `multiprocessing` child skips it, and by then the connections are closed.
        """
        with self._lock:
            while self._loose or self._batches:
                if threading.main_thread().is_alive():
                    self._changed.wait(_POLL_SECONDS)
                    continue
                try:
                    self.drain()
                except DataflowError as error:
                    _tell(logging.ERROR, f"{self._tables.subject()}: {error}")
            self._has_guard = False
            self._changed.wait_for(lambda: not self._has_sender or self._has_guard, 1)  # for its last receipt


def _tell(level: int, message: str) -> None:
    """A thread has no caller to raise to, so this is heard even by a program that has not set up logging."""
    log.log(level, message)
    if all(isinstance(handler, logging.NullHandler) for handler in (*log.handlers, *logging.root.handlers)):
        print(message, file=sys.stderr)


def _count(batches: Sequence[Batch]) -> str:
    count = sum(len(batch.records() if batch.file else batch.events) for batch in batches)
    return "1 event is" if count == 1 else f"{count:,} events are"


def _said(error: Exception) -> str:
    return str(error) if isinstance(error, DataflowError) else settings.redact(repr(error))

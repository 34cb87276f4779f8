"""Tells the world about a run: its history, its log, and the handlers of its events."""

from __future__ import annotations

import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from pymongo.errors import PyMongoError

from dataflow import settings
from dataflow.catalog import runs
from dataflow.catalog.catalog import Catalog, Document
from dataflow.engine.params import listed
from dataflow.engine.plan import aside
from dataflow.engine.results import FAILED, FRESH, Step
from dataflow.errors import UsageError

EVENTS = ("started", "progressed", "finished", "failed")
_FLUSH_SECONDS = 0.25
_LONGEST_LINE = 20_000
_MOST_FIELDS = 200  # of the record that a step failed on
log = logging.getLogger("dataflow")
log.addHandler(logging.NullHandler())


class Event(NamedTuple):
    event: str
    run_id: str
    node: str
    rows_read: int = 0
    rows_expected: int = 0  # an estimate; 0 when unknown
    step: Step | None = None  # once it has finished or failed


_handlers: dict[str, list[Callable[[Event], Any]]] = {event: [] for event in EVENTS}


def on(event: str, handler: Callable[[Event], Any]) -> Callable[[], None]:
    """Calls `handler` for each node that this process computes, perhaps on another thread. Returns its remover."""
    if event not in _handlers:
        raise UsageError(f'"{event}" is not an event. Events: {", ".join(EVENTS)}.')
    _handlers[event].append(handler)
    return lambda: _handlers[event].remove(handler)


_reserved: list[str] = []


def _new_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


@contextmanager
def naming_every_line() -> Iterator[None]:
    """For a process that makes one call: lines that come from no run get the id of the latest, or of the first."""
    latest = _new_id()

    def name(record: logging.LogRecord) -> bool:
        nonlocal latest
        latest = vars(record).setdefault("run", latest)
        return True

    _reserved.append(latest)
    log.addFilter(name)
    try:
        yield
    finally:
        log.removeFilter(name)
        _reserved.clear()


class Journal:
    """A second thread writes the history in batches, so that a step never waits for it."""

    def __init__(self, catalog: Catalog, nodes: list[str]) -> None:
        self.run_id = _reserved.pop() if _reserved else _new_id()
        self._catalog = catalog
        self._lock = threading.Lock()
        self._steps: list[Document] = []
        self._lines: list[Document] = []
        self._active: dict[str, tuple[str, int]] = {}
        self._speaking: set[str] = set()  # the nodes whose output must be logged before any line about them
        self._flushing = threading.RLock()
        self._closed = threading.Event()
        runs.begin(catalog, self.run_id, nodes)
        self._writer = threading.Thread(target=self._write, name="dataflow-journal", daemon=True)
        self._writer.start()

    def say(self, level: int, message: str, node: str | None = None) -> None:
        if node in self._speaking:
            self._flush()
        self._log(level, message, node)

    def _log(self, level: int, message: str, node: str | None) -> None:
        log.log(level, "%s", message, extra={"run": self.run_id, "node": node})
        line = {"time": datetime.now(UTC), "level": logging.getLevelName(level), "node": node}
        with self._lock:
            self._lines.append({**line, "message": _storable(message)})

    def started(self, node: Document, step: Step) -> None:
        values = f" for {settings.redact(listed(step.params))}" if step.params else ""
        self.say(logging.INFO, f"{step.name}: computing{values}, because {'; '.join(step.reasons)}", step.name)
        if node.get("_speaks"):
            self._speaking.add(step.name)
        self._emit(Event("started", self.run_id, step.name))

    def expect(self, node: Document, rows: int) -> None:
        self._active[node["name"]] = str(node["_id"]), rows

    def ended(self, step: Step) -> None:
        self._active.pop(step.name, None)
        document = step.as_document()
        if step.state == FAILED:
            document |= {"error": _storable(step.error or ""), "traceback": _storable(step.traceback)}
            if isinstance(step.record, dict):
                fields = list(step.record.items())[:_MOST_FIELDS]
                texts = ((str(name), str(v) if isinstance(v, date) else repr(v)) for name, v in fields)
                document["record"] = [[_storable(settings.redact(text))[:500] for text in pair] for pair in texts]
            self.say(logging.ERROR, f"{step.error}\n{step.traceback}".rstrip(), step.name)
        elif step.mode:
            made = "done" if step.name in self._speaking and not step.rows_written else f"{step.rows_written:,} rows"
            self.say(logging.INFO, f"{step.name}: {made} in {step.seconds:.2f} s{aside(step)}", step.name)
        elif step.state != FRESH:
            self.say(logging.WARNING, f"{step.name}: blocked, because {step.reasons[0]}", step.name)
        with self._lock:
            self._steps.append(document)
        if step.mode or step.state == FAILED:
            event = "failed" if step.state == FAILED else "finished"
            self._emit(Event(event, self.run_id, step.name, step.rows_read, step.rows_read, step))

    def close(self, state: str, seconds: float) -> None:
        self._closed.set()
        self._writer.join()
        self._flush(state=state, seconds=seconds)
        if self._lines:  # said at the last moment
            self._flush()

    def _write(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            progress = self._flush()
            for name, (key, expected) in list(self._active.items()):
                self._emit(Event("progressed", self.run_id, name, progress.get(key, 0), expected))

    def _flush(self, **changes: Any) -> Document:
        """Also logs what the nodes' code has said. Returns the workers' progress."""
        # A lost line of history must not fail the run, nor hide why it failed.
        with self._flushing, suppress(PyMongoError):
            with self._lock:
                steps, lines, self._steps, self._lines = self._steps, self._lines, [], []
            run = runs.extend(self._catalog, self.run_id, steps, lines, **changes)
            for said in run.get("said", ()):
                for line in said["text"].decode().split("\n"):
                    self._log(logging.INFO, f"{said['node']} | {line}", said["node"])
            with self._lock:  # now that the run's document no longer has them, a kill would lose them
                lines, self._lines = self._lines, []
            runs.add_lines(self._catalog, self.run_id, lines)
            return run.get("progress", {})
        return {}

    def _emit(self, event: Event) -> None:
        for handler in list(_handlers[event.event]):
            try:
                handler(event)
            except Exception as error:
                self.say(logging.WARNING, f'a handler of "{event.event}" raised {type(error).__name__}', event.node)


def _storable(text: str) -> str:
    text = text if len(text) <= _LONGEST_LINE else f"{text[: _LONGEST_LINE // 2]} … {text[-_LONGEST_LINE // 2 :]}"
    return text.encode(errors="backslashreplace").decode()

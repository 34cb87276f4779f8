"""Runs one part of a node, here or in a worker, in the surroundings that the node's code expects."""

from __future__ import annotations

import logging
import re
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dataflow import settings
from dataflow.catalog import runs
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import location
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Loader
from dataflow.code.remedies import remedy
from dataflow.code.sources import edited
from dataflow.engine.shapes import Part, RecordFailure, Shape, Tally
from dataflow.errors import CheckFailed, CodeError, ConnectionLost, DataChanged, DataflowError
from dataflow.records.batches import rare_collection
from dataflow.records.values import Record, show
from dataflow.stores.mongodb.client import driver_errors

_PACKAGE = str(Path(__file__).parents[1])
_PLUMBING = re.compile(
    r"/((contextlib|functools)\.py|concurrent/futures/|pymongo/synchronous/client_session|pymongo/_csot)"
)
_REPORT_SECONDS = 0.25


@dataclass(frozen=True)
class Recipe:
    """All that it takes to make a node's shape. `build` comes from the layer that knows the node classes."""

    build: Callable[[Recipe, Loader], Shape]
    node: Document
    inputs: Sequence[Document]
    target: Document | None
    catalog: Catalog
    project: settings.Project
    run_id: str | None = None
    sources: list[Any] = field(default_factory=list)  # of the code, as the run fingerprinted it
    memory: Record = field(default_factory=dict)  # the `state` that was saved with the last output

    @property
    def data(self) -> list[Document]:
        """The data nodes that it reads and writes."""
        return [node for node in (*self.inputs, self.target) if node and node["_kind"] == DATA]

    def shape(self, loader: Loader) -> Shape:
        with self.surroundings(loader):
            return self.build(self, loader)

    @contextmanager
    def surroundings(self, loader: Loader) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(settings.pinned(self.project))
            for code in self.node["_code"].values():
                stack.enter_context(loader.inside(code["folder"]))
                loader.load(code)
            yield


class Scope(NamedTuple):
    """While a node's code runs: the datasets that it may read, and where its reads are counted."""

    readable: frozenset[str]
    tally: Tally
    target: Any  # its id
    recipe: Recipe


scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


def say(*lines: str) -> None:
    """Adds lines to the log of the run whose node's code is running, from this process or from a worker."""
    if not lines:
        return
    recipe = running.recipe if (running := scope.get()) else None
    lines = tuple(settings.redact("\n".join(lines)).split("\n"))
    if recipe and recipe.run_id:
        runs.say(recipe.catalog, recipe.run_id, recipe.node["name"], lines)
    else:
        logging.getLogger("dataflow").info("%s", "\n".join(lines))


class Failure(Exception):
    """A failure in a form that can leave a worker. Its text holds no secret."""

    def __init__(self, message: str, traceback: str = "", record: Any = None, transient: bool = False) -> None:
        super().__init__(message, traceback, record, transient)
        self.message, self.traceback, self.record, self.transient = message, traceback, record, transient

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, Failure):
            return error
        record = None
        if isinstance(error, RecordFailure) and error.__cause__:
            record, error = error.record, error.__cause__
        message = str(error) if isinstance(error, DataflowError) else f"{type(error).__name__}: {error}"
        if record is not None:
            message += f"\n  in the record{'s' * isinstance(record, list)} {show(record)}"
        elif isinstance(error, CheckFailed):
            record = next(iter(error.records), None)
        if advice := remedy(error, record):
            message += f"\n  {advice}"
        shown = error.__cause__ if isinstance(error, CodeError) and error.__cause__ else error
        trace = "" if isinstance(shown, DataflowError) and not _users_frames(shown) else _traceback(shown)
        transient = isinstance(error, DataChanged | ConnectionLost)
        return cls(settings.redact(message), settings.redact(trace), record, transient)


class Done(NamedTuple):
    result: Any
    tally: Tally
    seconds: float


def perform(recipe: Recipe, part: Part, loader: Loader, shape: Shape | None = None) -> Done:
    """Runs the part, or raises Failure."""
    tally = Tally(memory=deepcopy(recipe.memory) if recipe.memory else {}, on_rows=_reporter(recipe))
    readable = frozenset(map(location, recipe.data))
    entered = scope.set(Scope(readable, tally, recipe.node["data_node_id"], recipe))
    try:
        with recipe.surroundings(loader), driver_errors(), rare_collection():
            shape = shape or recipe.build(recipe, loader)
            started = time.perf_counter()
            result = part(shape, tally)
    except (Exception, SystemExit) as error:
        raise Failure.of(error) from error
    finally:
        scope.reset(entered)
    tally.on_rows = None
    return Done(result, tally, time.perf_counter() - started)


_workers_loader: dict[str | None, Loader] = {}


def perform_in_worker(recipe: Recipe, part: Part) -> Done:
    if recipe.run_id not in _workers_loader:
        _workers_loader.clear()
        _workers_loader[recipe.run_id] = Loader()
    if edited(recipe.sources, {}):
        raise Failure("its code was edited during the run. Run it again.")
    return perform(recipe, part, _workers_loader[recipe.run_id])


def _reporter(recipe: Recipe) -> Callable[[int], None]:
    """Progress goes through the catalog, which every worker can reach, wherever it runs."""
    unreported, last = 0, time.monotonic()

    def report(rows: int) -> None:
        nonlocal unreported, last
        unreported += rows
        if recipe.run_id and time.monotonic() - last > _REPORT_SECONDS:
            runs.report_progress(recipe.catalog, recipe.run_id, str(recipe.node["_id"]), unreported)
            unreported, last = 0, time.monotonic()

    return report


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [
        frame
        for frame in frames
        if not frame.filename.startswith((_PACKAGE, "<frozen")) and not _PLUMBING.search(frame.filename)
    ]


def _traceback(error: BaseException) -> str:
    """The user's own frames. When there are none the fault is ours, and all are shown."""
    described = traceback.TracebackException.from_exception(error)
    described.stack = traceback.StackSummary.from_list(_users_frames(error)) or described.stack
    return "".join(described.format())

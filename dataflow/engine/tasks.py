"""Runs one part of a node, here or in a worker, in the surroundings that the node's code expects."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dataflow import settings
from dataflow.catalog import runs
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import location
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Loader
from dataflow.code.secrets import for_history
from dataflow.code.sources import edited
from dataflow.engine.failures import Failure
from dataflow.engine.shapes import Part, Shape, Tally
from dataflow.records.batches import rare_collection
from dataflow.records.values import Record
from dataflow.stores.mongodb.client import driver_errors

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
    lines = tuple(for_history("\n".join(lines)).split("\n"))
    if recipe and recipe.run_id:
        runs.say(recipe.catalog, recipe.run_id, recipe.node["name"], lines)
    else:
        logging.getLogger("dataflow").info("%s", "\n".join(lines))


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

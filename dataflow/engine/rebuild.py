"""One attempt at a node, under its lease: note the versions, compute, check, publish, record."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from dataflow import settings
from dataflow.catalog import accumulating, reads, writes
from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import open_database
from dataflow.catalog.definitions import DATA, full_name
from dataflow.catalog.leases import Lease
from dataflow.code.loader import Loader
from dataflow.engine.build import Build
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.errors import DataError, UsageError
from dataflow.stores.dataset import MISSING, Dataset
from dataflow.stores.mongodb import codec

_LARGEST_MEMORY_BYTES = 4_000_000


class Rebuild:
    def __init__(self, survey: Survey, node: Document, lease: Lease, dataset: Dataset | None, adopt: bool) -> None:
        self._survey, self._node, self._lease, self._dataset, self._adopt = survey, node, lease, dataset, adopt
        self._target = survey.graph.target(node)
        self._facts = survey.facts(node)  # the versions are noted before the data is read
        self._definition = survey.definition(node)
        self._last = lease.state if lease.state.get("producer") == node["_id"] else {}
        self.known_pace: float | None = self._last.get("pace") if self._last.get("code") == self._facts.code else None
        if not self._facts.accumulates and self._facts.target != self._last.get("output"):
            self._refuse_others()

    def recipe(self, build_shape: Callable[[Recipe, Loader], Shape], run_id: str) -> Recipe:
        graph, catalog = self._survey.graph, self._survey.catalog
        around = self._node, graph.inputs(self._node), self._target, catalog, settings.project()
        memory = saved_memory(self._node, self._last, self._facts.target)
        return Recipe(build_shape, *around, run_id, self._definition["sources"], memory)

    def publish(self, build: Build, run_id: str) -> int:
        """Computes the output and publishes it. Returns the number of its records."""
        dataset, target, version = self._dataset, self._target, self._facts.target
        if dataset is None or target is None or version is None:
            build.write(None)
            self._lease.conclude(**self._outcome(build, run_id, 0))
            return 0
        with writes.staged(dataset) as staging:
            written = build.write(staging)
            rows = sum(part.rows for part in written)
            staged = staging.snapshot(written) if build.shape.checks or self._facts.accumulates else None
            if staged and build.shape.checks:
                build.check(
                    staged, partial(accumulating.resulting, target, dataset) if self._facts.accumulates else None
                )
            outcome = self._outcome(build, run_id, rows)
            if staged and self._facts.accumulates:
                rows = writes.extend(self._lease, target, dataset, staged.scan(), outcome)
                staging.discard()
                version = reads.observe(self._survey.catalog, [target])[target["_id"]]
            else:
                how = build.ordered, self._refuse_others
                version = writes.publish(self._lease, dataset, staging, written, version, outcome, *how)
        self._survey.published(target, version, staging.swapped_in())
        return rows

    def _outcome(self, build: Build, run_id: str, rows: int) -> Document:
        memory = codec.documents(codec.encode([{"state": build.memory}]), None) if build.memory else None
        if memory and len(memory) > _LARGEST_MEMORY_BYTES:
            raise DataError(f"its `state` takes {len(memory):,} bytes, and {_LARGEST_MEMORY_BYTES:,} is the most.")
        outcome = {"status": None, "producer": self._node["_id"], "run": run_id, "computed": datetime.now(UTC)}
        outcome |= {"began": self._facts.time, "inputs": self._inputs_as_read(), "rows": rows, "pace": build.pace}
        return outcome | self._definition | {"memory": memory}

    def _inputs_as_read(self) -> list[list[object]]:
        """A checksum that moved during the run is forgotten, since undoing the change would restore it."""
        catalog = self._survey.catalog
        data = [each for each in self._survey.graph.inputs(self._node) if each["_kind"] == DATA]
        after = reads.observe(catalog, [each for each in data if open_database(catalog, each).versions_can_recur()])
        return [[key, name, seen if after.get(key, seen) == seen else None] for key, name, seen in self._facts.inputs]

    def _refuse_others(self) -> None:
        if self._adopt or not self._dataset or not self._target:
            return
        if self._dataset.holds_others(self._last.get("published", {})):
            raise UsageError(
                f'its target "{full_name(self._target)}" holds records that it did not write, and computing would '
                "replace them. Choose another target, or let it replace them with compute(adopt=True) or --adopt."
            )


def saved_memory(node: Document, state: Document, target_version: str | None) -> Document:
    """The node's `state`. It describes the output that it was saved with, so it is gone when that is."""
    kept = state.get("producer") == node["_id"] and not (target_version or "").startswith(MISSING)
    return codec.decode(state["memory"])["state"] if kept and state.get("memory") else {}

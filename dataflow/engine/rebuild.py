"""One attempt at a node, under its lease: note the versions, compute, check, publish, record."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

from dataflow import settings
from dataflow.catalog import accumulating, reads, versions, writes
from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import open_database
from dataflow.catalog.definitions import DATA, full_name
from dataflow.catalog.leases import Lease
from dataflow.code.loader import Loader
from dataflow.engine import caches, refresh, stamps
from dataflow.engine.build import Build
from dataflow.engine.choice import folder_of
from dataflow.engine.lineage import GONE, confirm
from dataflow.engine.shapes import Output, Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.errors import DataError, UsageError
from dataflow.records.batches import rare_collection
from dataflow.stores.dataset import MISSING, Dataset, NeedsRebuild, Staging, Written
from dataflow.stores.mongodb import codec

_LARGEST_MEMORY_BYTES = 4_000_000
_LONG_HISTORY = 50_000  # records


class Rebuild:
    def __init__(self, survey: Survey, node: Document, lease: Lease, dataset: Dataset | None, adopt: bool) -> None:
        self._survey, self._node, self._lease, self._dataset, self._adopt = survey, node, lease, dataset, adopt
        self._target = survey.graph.target(node)
        self._folder = folder_of(survey, node)
        self._facts = survey.facts(node)  # the versions are noted before the data is read
        self._definition = survey.definition(node)
        self._last = lease.state if lease.state.get("producer") == node["_id"] else {}
        self.known_pace: float | None = self._last.get("pace") if self._last.get("code") == self._facts.code else None
        if not self._facts.accumulates and self._facts.target != self._last.get("output"):
            self._refuse_others()

    def recipe(self, build_shape: Callable[[Recipe, Loader], Shape], run_id: str | None) -> Recipe:
        graph, catalog = self._survey.graph, self._survey.catalog
        around = self._node, graph.inputs(self._node), self._target, catalog, settings.project()
        memory = saved_memory(self._node, self._last, self._facts.target)
        return Recipe(build_shape, *around, run_id, self._definition["sources"], memory)

    def publish(self, build: Build, run_id: str) -> int:
        """Computes the whole output and publishes it. Returns the number of its records."""
        dataset, target, version = self._dataset, self._target, self._facts.target
        if dataset is None or target is None or version is None:
            build.write(None)
            self._lease.conclude(**self._outcome(build, run_id, 0))
            return 0
        with writes.staged(dataset) as staging:
            stamp: Document | str | None = stamps.obstacle(build, staging, self._facts.accumulates)
            folder = None if stamp else caches.made(self._folder)
            written = build.write(staging, folder)
            rows = sum(part.rows for part in written)
            staged = staging.snapshot(written) if build.shape.checks or self._facts.accumulates else None
            if staged and build.shape.checks:
                whole = partial(accumulating.resulting, target, dataset, staged.scan)
                build.check(Output(staged.scan, whole if self._facts.accumulates else staged.scan, staged.scan))
            outcome = self._outcome(build, run_id, rows)

            def keep_lineage() -> None:
                nonlocal stamp
                stamp = stamp or self._lineage_of_same(build, staging, written, dataset)

            if staged and self._facts.accumulates:
                rows = writes.extend(self._lease, target, dataset, staged.scan(), outcome | {"lineage": stamp})
                staging.discard()
                version = reads.observe(self._survey.catalog, [target])[target["_id"]]
            else:
                how = build.ordered, self._refuse_others, keep_lineage if folder else None
                version = writes.publish(self._lease, dataset, staging, written, version, outcome, *how)
        self._keep(stamp or (stamps.of_rebuild(build, staging, written) if folder else GONE))
        self._survey.published(target, version, staging.swapped_in())
        if rows > _LONG_HISTORY:
            versions.keep_up(self._survey.catalog)  # or the next refresh would pay for passing these writes
        return rows

    def refresh(self, build: Build, changes: list[list[Any]], run_id: str) -> int:
        """Redoes what the changes affect. Returns the number of records written, or raises NeedsRebuild."""
        assert self._dataset and self._target
        with rare_collection():
            patch, stamp = refresh.prepare(build, changes, self._last, self._folder, self._dataset)
            rows = self._last["rows"] - len(patch.removed) + len(patch.records)
            outcome = self._outcome(build, run_id, rows) | {"pace": self._last["pace"]}
            version, written = writes.refresh(self._lease, self._dataset, patch, build.ordered, outcome)
        self._keep(stamp)
        self._survey.published(self._target, version, None)
        return written

    def _lineage_of_same(
        self, build: Build, staging: Staging, written: Sequence[Written], dataset: Dataset
    ) -> Document | str:
        """The lineage when the target stays as it is. With the same definition and inputs, the last one holds."""
        last = self._last.get("lineage")
        same = all(self._last.get(name) == self._definition[name] for name in ("options", "code"))
        if isinstance(last, dict) and same and self._last["inputs"] == self._facts.inputs:
            with suppress(NeedsRebuild):
                confirm(self._folder, last["files"])
                return last
        stamp = stamps.of_rebuild(build, staging, written)
        if isinstance(stamp, str):
            return stamp
        return stamps.renumbered(stamp, self._folder, staging.snapshot(written), dataset.snapshot(), build.ordered)

    def _keep(self, stamp: Document | str) -> None:
        self._lease.conclude(lineage=stamp)
        caches.keep_only(self._folder, [] if isinstance(stamp, str) else [name for name, *_ in stamp["files"]])

    def _outcome(self, build: Build, run_id: str, rows: int) -> Document:
        memory = codec.documents(codec.encode([{"state": build.memory}]), None) if build.memory else None
        if memory and len(memory) > _LARGEST_MEMORY_BYTES:
            raise DataError(f"its `state` takes {len(memory):,} bytes, and {_LARGEST_MEMORY_BYTES:,} is the most.")
        outcome = {"status": None, "producer": self._node["_id"], "run": run_id, "computed": datetime.now(UTC)}
        outcome |= {"began": self._facts.time, "inputs": self._inputs_as_read(), "rows": rows, "pace": build.pace}
        return outcome | self._definition | {"memory": memory, "lineage": None}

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

"""One attempt at a node, under its lease: the versions that it starts from, and what it records at its end."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime

from dataflow import settings
from dataflow.catalog import reads
from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import open_database
from dataflow.catalog.definitions import DATA, full_name
from dataflow.catalog.leases import Lease
from dataflow.code.loader import Loader
from dataflow.engine import caches
from dataflow.engine.build import Build
from dataflow.engine.memory import saved_memory, to_save
from dataflow.engine.refreshing.choice import folder_of
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.errors import UsageError
from dataflow.stores.dataset import Dataset


class Attempt:
    def __init__(self, survey: Survey, node: Document, lease: Lease, dataset: Dataset | None, adopt: bool) -> None:
        self.survey, self._node, self.lease, self.dataset, self._adopt = survey, node, lease, dataset, adopt
        self.target = survey.graph.target(node)
        self.folder = folder_of(survey, node)
        self.facts = survey.facts(node)  # the versions are noted before the data is read
        self.definition = survey.definition(node)
        self.last = lease.state if lease.state.get("producer") == node["_id"] else {}
        self.known_pace: float | None = self.last.get("pace") if self.last.get("code") == self.facts.code else None
        if not self.facts.accumulates and self.facts.target != self.last.get("output"):
            self.refuse_others()

    def recipe(self, build_shape: Callable[[Recipe, Loader], Shape], run_id: str | None) -> Recipe:
        graph, catalog = self.survey.graph, self.survey.catalog
        around = self._node, graph.inputs(self._node), self.target, catalog, settings.project()
        memory = saved_memory(self._node, self.last, self.facts.target)
        return Recipe(build_shape, *around, run_id, self.definition["sources"], memory)

    def keep_lineage(self, stamp: Document | str) -> None:
        self.lease.conclude(lineage=stamp)
        caches.keep_only(self.folder, [] if isinstance(stamp, str) else [name for name, *_ in stamp["files"]])

    def outcome(self, build: Build, run_id: str, rows: int) -> Document:
        memory = to_save(build.memory)
        outcome = {"status": None, "producer": self._node["_id"], "run": run_id, "computed": datetime.now(UTC)}
        outcome |= {"began": self.facts.time, "inputs": self._inputs_as_read(), "rows": rows}
        outcome |= {"pace": build.seconds / max(1, build.rows), "paced": build.rows}  # seconds a record, over so many
        return outcome | self.definition | {"memory": memory, "lineage": None}

    def _inputs_as_read(self) -> list[list[object]]:
        """A checksum that moved during the run is forgotten, since undoing the change would restore it."""
        catalog = self.survey.catalog
        data = [each for each in self.survey.graph.inputs(self._node) if each["_kind"] == DATA]
        after = reads.observe(catalog, [each for each in data if open_database(catalog, each).versions_can_recur()])
        return [[key, name, seen if after.get(key, seen) == seen else None] for key, name, seen in self.facts.inputs]

    def refuse_others(self) -> None:
        if self._adopt or not self.dataset or not self.target:
            return
        if self.dataset.holds_others(self.last.get("published", {})):
            raise UsageError(
                f'its target "{full_name(self.target)}" holds records that it did not write, and computing would '
                "replace them. Choose another target, or let it replace them with compute(adopt=True) or --adopt."
            )

"""Brings one stale node up to date: lease, check again, compute, publish, record."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from bson import ObjectId

from dataflow import settings
from dataflow.catalog import leases, reads, writes
from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import open_database, open_dataset
from dataflow.catalog.definitions import DATA, full_name, subject
from dataflow.catalog.leases import Lease
from dataflow.code.loader import Loader
from dataflow.engine import staleness
from dataflow.engine.build import Build
from dataflow.engine.graph import state_key
from dataflow.engine.journal import Journal
from dataflow.engine.plan import own_reasons
from dataflow.engine.pool import Pool
from dataflow.engine.results import COMPUTED, FAILED, Step
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Failure, Recipe
from dataflow.errors import UsageError
from dataflow.stores.dataset import Dataset
from dataflow.stores.mongodb.client import driver_errors

_ATTEMPTS = 3  # when an input is replaced under a read


@dataclass(frozen=True)
class Stepper:
    """What the steps of one run share."""

    survey: Survey
    loader: Loader
    pool: Pool
    journal: Journal
    build_shape: Callable[[Recipe, Loader], Shape]
    adopting: set[ObjectId]

    def take(self, node: Document, step: Step, forced: bool, alone: bool) -> None:
        """Fills in `step`. A failure of the node is recorded there, not raised."""
        started = time.perf_counter()
        try:
            with driver_errors():
                target = self.survey.graph.target(node)
                dataset = open_dataset(self.survey.catalog, target) if target else None
                settle = dataset.settle if dataset else None
                with leases.hold(self.survey.catalog, state_key(node), subject(node), settle) as lease:
                    step.reasons = self._reasons_now(node, lease, forced)
                    if step.reasons:
                        self._compute(node, step, lease, dataset, alone)
        except Exception as error:
            failure = Failure.of(error)
            step.state, step.error = FAILED, f"{subject(node)}: {failure.message}"
            step.traceback, step.record = failure.traceback, failure.record
        step.seconds = time.perf_counter() - started

    def _reasons_now(self, node: Document, lease: Lease, forced: bool) -> list[str]:
        """Another run may have done the work, or changed what it rests on, while this one waited."""
        if lease.inherited or lease.state["revision"] != self.survey.state(node).get("revision", 0):
            self.survey.states[state_key(node)] = lease.state
            self.survey.observe([node])
        return own_reasons(self.survey, node, forced)

    def _compute(self, node: Document, step: Step, lease: Lease, dataset: Dataset | None, alone: bool) -> None:
        step.mode = "full"
        self.journal.started(node, step)
        try:
            if error := self.survey.code_errors.get(node["_id"]):
                raise error
            for attempt in range(1, _ATTEMPTS + 1):
                try:
                    return self._attempt(node, step, lease, dataset, alone)
                except Exception as error:
                    if attempt == _ATTEMPTS or not Failure.of(error).transient or dataset is None:
                        raise
                self.journal.say(logging.INFO, f"{step.name}: its data changed under it; starting again", step.name)
                self.survey.observe([node])
        except Exception:
            lease.conclude(status=staleness.FAILED, run=self.journal.run_id)
            raise

    def _attempt(self, node: Document, step: Step, lease: Lease, dataset: Dataset | None, alone: bool) -> None:
        survey = self.survey
        facts = survey.facts(node)  # the versions are noted before the data is read
        fingerprint = survey.fingerprints.get(node["_id"])
        sources = fingerprint.sources if fingerprint else []
        graph, run_id = survey.graph, self.journal.run_id
        recipe = Recipe(
            self.build_shape,
            node,
            graph.inputs(node),
            graph.target(node),
            survey.catalog,
            settings.project(),
            run_id,
            sources,
        )
        if dataset and facts.target != lease.state.get("output"):
            self._refuse_others(node, lease, dataset)
        build = Build(recipe, self.loader, self.pool)
        build.choose_workers(lease.state.get("pace") if lease.state.get("code") == facts.code else None, alone)
        self.journal.expect(node, build.rows)
        if dataset is None or facts.target is None:
            build.write(None)
        else:
            with writes.staged(dataset) as staging:
                written = build.write(staging)
                survey.versions[node["data_node_id"]] = writes.publish(
                    lease,
                    staging,
                    written,
                    facts.target,
                    node["_id"],
                    build.ordered,
                    lambda: self._refuse_others(node, lease, dataset),
                )
            step.rows_written = sum(part.rows for part in written)
        step.state, step.rows_read = COMPUTED, build.rows_read
        outcome = {"status": None, "producer": node["_id"], "run": run_id, "computed": datetime.now(UTC)}
        outcome |= {"options": facts.options, "code": facts.code, "stored": node["_stored"], "sources": sources}
        outcome |= {"inputs": self._as_read(node, facts), "rows": step.rows_written, "pace": build.pace}
        lease.conclude(**outcome)
        survey.states[state_key(node)] = {**lease.state, **outcome}

    def _as_read(self, node: Document, facts: staleness.Facts) -> list[list[object]]:
        """The inputs' versions. A checksum that moved meanwhile is forgotten, as undoing the change restores it."""
        catalog, inputs = self.survey.catalog, self.survey.graph.inputs(node)
        unsure = [
            each for each in inputs if each["_kind"] == DATA and open_database(catalog, each).versions_can_recur()
        ]
        after = reads.observe(catalog, unsure)
        return [
            [key, name, version if after.get(key, version) == version else None] for key, name, version in facts.inputs
        ]

    def _refuse_others(self, node: Document, lease: Lease, dataset: Dataset) -> None:
        ours = lease.state.get("producer") == node["_id"]
        if node["_id"] not in self.adopting and dataset.holds_others(lease.state.get("published", {}) if ours else {}):
            target = full_name(self.survey.graph.node(node["data_node_id"]))
            raise UsageError(
                f'its target "{target}" holds records that it did not write, and computing would replace them. '
                "Choose another target, or let it replace them with compute(adopt=True) or --adopt."
            )

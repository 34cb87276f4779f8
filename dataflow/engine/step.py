"""Takes one stale node through its lease, a second look, and as many attempts as it may have."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from bson import ObjectId

from dataflow.catalog import leases, writes
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import subject
from dataflow.catalog.leases import Lease
from dataflow.code.loader import Loader
from dataflow.engine import staleness, tidying
from dataflow.engine.attempt import Attempt
from dataflow.engine.build import Build
from dataflow.engine.crew import Outlook
from dataflow.engine.failures import Failure
from dataflow.engine.graph import state_key
from dataflow.engine.journal import Journal
from dataflow.engine.plan import own_reasons
from dataflow.engine.rebuild import rebuild
from dataflow.engine.refreshing.choice import FORCED, FULL, INCREMENTAL, Choice, choose
from dataflow.engine.refreshing.refresh import refresh
from dataflow.engine.results import COMPUTED, FAILED, Step
from dataflow.engine.shapes import Shape
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.engine.workers.pool import Pool
from dataflow.errors import DataflowError, UsageError
from dataflow.stores.dataset import Dataset
from dataflow.stores.mongodb.client import driver_errors
from dataflow.stores.snapshot import NeedsRebuild

_RESTARTS = 2  # when data is replaced under a read or a write
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 60


@dataclass(frozen=True)
class Stepper:
    """What the steps of one run share."""

    survey: Survey
    loader: Loader
    pool: Pool
    journal: Journal
    build_shape: Callable[[Recipe, Loader], Shape]
    adopting: set[ObjectId]

    def __post_init__(self) -> None:
        """Clears what interrupted runs left beside nodes that are fresh, and so will get no step."""
        for node in self.survey.nodes:
            state = self.survey.state(node)
            if "lease" in state and not leases.is_held(state) and not self.survey.reasons(node):
                with suppress(DataflowError), driver_errors(), leased(self.survey, node):
                    pass

    def take(self, node: Document, step: Step, forced: bool, alone: bool) -> None:
        """Fills in `step`. A failure of the node is recorded there, not raised."""
        tidying.daily(self.survey.catalog)
        started = time.perf_counter()
        retries, restarts = 0, 0
        while True:
            try:
                with driver_errors(), leased(self.survey, node) as (lease, dataset):
                    if restarts or retries:
                        self.survey.observe([node])
                    # An append whose acknowledgement was lost has just been recorded, and must not be forced again.
                    done = lease.state.get("run") == self.journal.run_id and not lease.state.get("status")
                    if done and step.mode:
                        step.state, step.rows_written = COMPUTED, lease.state["rows"]
                    elif reasons := own_reasons(self.survey, node, forced):
                        self._compute(node, step, reasons, lease, dataset, Outlook(alone=alone, restarted=restarts > 0))
                    else:
                        step.reasons = []
                break
            except Exception as error:
                failure = Failure.of(error)
            if failure.transient and restarts < _RESTARTS and node["data_node_id"]:
                restarts += 1
                self.journal.say(logging.INFO, f"{step.name}: starting again after: {failure.message}", step.name)
            elif retries < (node["retries"] or 0) and node["_id"] not in self.survey.errors and not self.pool.closed:
                pause, retries = min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2**retries), retries + 1
                self.journal.say(
                    logging.WARNING, f"{step.name}: {failure.message}\nRetrying in {pause:g} s.", step.name
                )
                time.sleep(pause)
            else:
                step.state, step.error = FAILED, f"{subject(node)}: {failure.message}"
                step.traceback, step.record = failure.traceback, failure.record
                break
        step.seconds = time.perf_counter() - started

    def _compute(
        self, node: Document, step: Step, reasons: list[str], lease: Lease, dataset: Dataset | None, outlook: Outlook
    ) -> None:
        run_id = self.journal.run_id
        if not step.mode:
            step.mode, step.reasons = FULL, reasons
            self.journal.started(node, step)

        def begin(choice: Choice) -> tuple[Attempt, Build]:
            step.mode, step.how = choice.mode, choice.how
            attempt = Attempt(self.survey, node, lease, dataset, node["_id"] in self.adopting)
            snapshot = choice.snapshots or self.survey.snapshot
            known = outlook._replace(pace=attempt.known_pace, distrust=FORCED in reasons)
            build = Build(attempt.recipe(self.build_shape, run_id), self.loader, snapshot, self.pool, known)
            self.journal.expect(node, 0 if choice.snapshots else build.rows)
            return attempt, build

        try:
            if error := self.survey.errors.get(node["_id"]):
                raise error
            attempt, build = begin(choice := choose(self.survey, node, FORCED in reasons))
            if choice.mode == INCREMENTAL:
                try:
                    step.rows_written = refresh(attempt, build, choice.changes, run_id)
                except NeedsRebuild as reason:
                    self.survey.observe([node])
                    attempt, build = begin(Choice(FULL, str(reason)))
            if step.mode == FULL:
                step.rows_written = rebuild(attempt, build, run_id)
            step.state, step.rows_read = COMPUTED, build.rows_read
        except Exception:
            # Why it was forced does not show in its inputs, so no refresh may take that rebuild's place.
            unfinished = {"lineage": "its last rebuild failed"} if FORCED in reasons else {}
            lease.conclude(status=staleness.FAILED, run=run_id, **unfinished)
            raise
        self.survey.states[state_key(node)] = lease.state


@contextmanager
def leased(survey: Survey, node: Document) -> Iterator[tuple[Lease, Dataset | None]]:
    """Holds the node's lease. Another run may have done the work meanwhile, so the survey is brought up to date."""
    target = survey.graph.target(node)
    with ExitStack() as stack:
        if target:
            lease, dataset = stack.enter_context(writes.writing(survey.catalog, target, subject(node)))
        else:
            lease, dataset = stack.enter_context(leases.hold(survey.catalog, node["_id"], subject(node))), None
        if lease.inherited or lease.state["revision"] != survey.state(node).get("revision", 0):
            survey.states[state_key(node)] = lease.state
            survey.observe([node])
        yield lease, dataset


def accept(survey: Survey, node: Document) -> None:
    """Records the node's present options and code as those that made its output."""
    if error := survey.errors.get(node["_id"]):
        raise error
    with leased(survey, node) as (lease, _):
        if lease.state.get("producer") != node["_id"] or "options" not in lease.state:
            raise UsageError("it has no output of its own to accept. Compute it.")
        definition, stamp = survey.definition(node), lease.state.get("lineage")
        edited = any(definition[name] != lease.state[name] for name in ("options", "code"))
        if edited and isinstance(stamp, dict) and stamp["keyed"]:  # the same groups may now have other keys
            definition["lineage"] = "its keys may have changed with the edit that was accepted"
        lease.conclude(**definition)

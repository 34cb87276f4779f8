"""Runs a session of a workflow. Its tasks become nodes with no target, which the runner orders, retries and logs.

Those nodes are not stored: one that was would run again with every `compute --all`.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from time import sleep
from typing import Any

from bson import ObjectId

from dataflow import settings
from dataflow.catalog import leases
from dataflow.catalog.catalog import Document, current
from dataflow.code.loader import Loader
from dataflow.engine import runner
from dataflow.engine.binding import derived_id
from dataflow.engine.graph import Graph
from dataflow.engine.results import FAILED, Run, Step
from dataflow.engine.shapes import Shape, Whole
from dataflow.engine.tasks import Recipe
from dataflow.errors import ComputeError
from dataflow.nodes import saving
from dataflow.nodes.compute import ComputeNode
from dataflow.workflows.dig import operators
from dataflow.workflows.dig.calls import Means
from dataflow.workflows.dig.sessions import Session
from dataflow.workflows.dig.tables import Tables
from dataflow.workflows.dig.tasks import Guard, Task
from dataflow.workflows.dig.workflow import Workflow

PUSHED = "pushed"
_TASKS_AT_ONCE = 16  # they mostly wait, for a program or a server
log = logging.getLogger("dataflow")


def run(
    workflow: Workflow,
    session_time: datetime,
    params: Mapping[str, str],
    origin: str = PUSHED,
    *,
    force: bool = False,
    adopt: bool = False,
    jobs: int | None = None,
) -> Run:
    """Runs the tasks that have not finished in this session, or with `force` all. Raises ComputeError if one fails.

    Workflows of one name share their sessions only if they have the same `origin`.
    """
    with settings.pinned(settings.project()):
        saving.check_params(params)
        tasks, catalog = workflow.tasks(session_time, params, settings.secret), current()
        identity = f"{origin} {workflow.label}"
        with leases.hold(catalog, derived_id(ObjectId(bytes(12)), identity), workflow.label):
            session = Session(catalog, f"{identity} {session_time.timestamp()} {sorted(params.items())}")
            if force:
                session.forget(task.name for task in tasks)
            log.info("%s: the session is %s", workflow.label, workflow.timing.variables(session_time)["session_time"])
            if done := sum(session.has_finished(task.name) for task in tasks):
                log.warning("%d of its tasks have finished before, and are skipped. --force runs them again.", done)
            attempts = _Attempts(workflow, session, session_time, adopt, jobs or _TASKS_AT_ONCE)
            failure = attempts.take(tasks)
    if failure:
        raise ComputeError(str(failure), attempts.result, failure.traceback)
    return attempts.result


class _Attempts:
    """`result` has the latest step of each task, and the id of the latest run."""

    def __init__(self, workflow: Workflow, session: Session, session_time: datetime, adopt: bool, jobs: int) -> None:
        self._workflow, self._session, self._time = workflow, session, session_time
        self._adopt, self._jobs = adopt, jobs
        self.result = Run("", {})

    def take(self, tasks: list[Task], error: Any = None) -> ComputeError | None:
        """One run, and another for each retry of a group and each `_error`. Returns the failure that stands."""
        made: Counter[Guard] = Counter()
        while failure := self._run(tasks, error):
            failed = [task for task in tasks if self.result.steps[task.name].state == FAILED]
            retried = [next((g for g in reversed(task.guards) if made[g] < g.retry.limit), None) for task in failed]
            spent: dict[Guard, str | None] = {}
            for task, guard in zip(failed, retried, strict=True):
                inner = task.guards[task.guards.index(guard) + 1 :] if all(retried) else task.guards
                spent = dict.fromkeys(reversed(inner), self.result.steps[task.name].error) | spent
            for guard in sorted((each for each in spent if each.handlers), key=lambda each: -len(each.name)):
                self._session.forget(task.name for task in guard.handlers)
                self.take(guard.handlers, {"message": spent[guard]})
            if not all(retried):
                break
            for guard in dict.fromkeys(filter(None, retried)):
                self._start_over(guard, [task for task in tasks if guard in task.guards], made)
        return failure

    def _start_over(self, guard: Guard, members: list[Task], made: Counter[Guard]) -> None:
        log.warning("%s: starting the group again in %d s", guard.name, guard.retry.pause(made[guard]))
        sleep(guard.retry.pause(made[guard]))
        self._session.forget(task.name for task in members)
        made[guard] += 1
        for task in members:
            for inner in task.guards[task.guards.index(guard) + 1 :]:
                made[inner] = 0

    def _run(self, tasks: list[Task], error: Any) -> ComputeError | None:
        left = {task.name: task for task in tasks if not self._session.has_finished(task.name)}
        nodes: dict[str, Document] = {}
        ends: dict[str, list[ObjectId]] = {}  # a finished task stands for the unfinished ones before it
        for task in tasks:
            ends[task.name] = list(dict.fromkeys(key for name in task.after for key in ends[name]))
            if task.name in left:
                nodes[task.name] = _node(task, ends[task.name])
                ends[task.name] = [nodes[task.name]["_id"]]
        tries: Counter[str] = Counter()
        rows: dict[str, int] = {}

        def shape(recipe: Recipe, _: Loader) -> Shape:
            task = left[recipe.node["name"]]

            def produce(*_: Any) -> Sequence[Any]:
                sleep(task.retry.pause(tries[task.name] - 1) if tries[task.name] else 0)
                tries[task.name] += 1
                rows[task.name] = self._perform(task, error)
                return ()

            return Whole(produce, ordered=False)

        catalog, failure, wanted = current(), None, list(nodes.values())
        try:
            run = runner.run(catalog, Graph(wanted), wanted, shape, jobs=self._jobs)
        except ComputeError as raised:
            run, failure = raised.run, raised
        finally:
            catalog.collection("states").delete_many({"_id": {"$in": [node["_id"] for node in wanted]}})
        for name, count in rows.items():
            run.steps[name].rows_written = count
        skipped = {task.name: Step(task.name, list(task.after)) for task in tasks if task.name not in self.result.steps}
        self.result = Run(run.id, self.result.steps | skipped | run.steps, self.result.seconds + run.seconds)
        return failure

    def _perform(self, task: Task, error: Any) -> int:
        workflow, session = self._workflow, self._session
        variables = task.variables(settings.secret, session.results(task.results_from), error)
        action = operators.prepare(task, variables, workflow.files, self._time)
        tables = partial(Tables, workflow=workflow.label, adopt=self._adopt)
        with task.operator.blamed():
            rows, first = action(Means(tables, session.token(task.name))) or (0, None)
        session.finish(task.name, first)
        return rows


def _node(task: Task, after: list[ObjectId]) -> Document:
    options = {"name": task.name, "dependency_ids": after, "data_node_id": None, "retries": task.retry.limit}
    own = {"_id": ObjectId(), "_kind": ComputeNode._kind, "_type": "TaskNode", "_needs": after}
    return ComputeNode._from_options(options).to_mongo() | own | {"_code": {}, "_stored": None, "_speaks": True}

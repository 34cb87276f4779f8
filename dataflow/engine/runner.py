"""Runs the stale steps of a graph, as many at once as may be."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from decimal import localcontext
from functools import partial
from queue import SimpleQueue

from bson import ObjectId

from dataflow.catalog.catalog import Catalog, Document
from dataflow.code.loader import Loader
from dataflow.code.sources import unwatched
from dataflow.engine.graph import Graph
from dataflow.engine.journal import Journal
from dataflow.engine.params import as_texts
from dataflow.engine.plan import chosen, own_reasons
from dataflow.engine.results import BLOCKED, FAILED, Run, Step
from dataflow.engine.schedule import Schedule
from dataflow.engine.shapes import Shape
from dataflow.engine.step import Stepper
from dataflow.engine.survey import Survey
from dataflow.engine.tasks import Recipe
from dataflow.engine.workers.pool import Pool, processors
from dataflow.errors import ComputeError, UsageError

_CLEAN_UP_SECONDS = 2


def run(
    catalog: Catalog,
    graph: Graph,
    wanted: Sequence[Document],
    build_shape: Callable[[Recipe, Loader], Shape],
    *,
    force: bool = False,
    only: bool = False,
    adopt: bool = False,
    jobs: int | None = None,
    cluster: str | None = None,
) -> Run:
    """Brings `wanted` up to date. Raises ComputeError once all that could run has, if a node failed."""
    if jobs is not None and (type(jobs) is not int or jobs < 1):
        raise UsageError(f"`jobs` must be a whole number from 1, not {jobs!r}.")
    if cluster is not None and not (isinstance(cluster, str) and cluster.strip()):
        raise UsageError(f'`cluster` must be a Dask scheduler\'s address, such as "tcp://host:8786", not {cluster!r}.')
    started = time.perf_counter()
    nodes = chosen(graph, wanted, only)
    named = {node["_id"] for node in map(graph.producer, wanted) if node}
    journal = Journal(catalog, [node["name"] for node in wanted])
    steps = {node["name"]: Step(node["name"], [each["name"] for each in graph.dependencies(node)]) for node in nodes}
    for node in nodes:
        around = *graph.inputs(node), graph.target(node) or {}, node
        steps[node["name"]].params = as_texts({k: v for each in around for k, v in each.get("_values", {}).items()})
    outcome = "interrupted"
    try:
        journal.say(logging.INFO, f"run {journal.run_id} uses {catalog.label}")
        _warn_of_old_copies(journal, nodes)
        loader = Loader()
        survey = Survey(catalog, graph, nodes, loader)
        with _pool(jobs, cluster, catalog, journal.run_id) as pool:
            stepper = Stepper(survey, loader, pool, journal, build_shape, named if adopt else set())
            _take_steps(stepper, steps, named if force else set())
        failed = [step for step in steps.values() if step.state == FAILED]
        outcome = "failed" if failed else "succeeded"
    except Exception:
        outcome = "failed"
        raise
    finally:
        result = Run(journal.run_id, steps, time.perf_counter() - started)
        journal.close(outcome, result.seconds)
    if failed:
        message = "\n".join(f"{step.error}\n{step.traceback}".rstrip() for step in failed)
        raise ComputeError(message, result, failed[0].traceback, failed[0].record)
    return result


def _warn_of_old_copies(journal: Journal, nodes: Sequence[Document]) -> None:
    """Also for a node that is fresh, since an unnoticed edit may be why it is."""
    for node in nodes:
        for file in unwatched(source for code in node["_code"].values() for source in code.get("sources", ())):
            journal.say(
                logging.WARNING,
                f"{node['name']}: it uses a stored copy of code from {file}, which is gone or unreadable, "
                "so no edit is noticed. If that file has moved, run it again from where it is now.",
                node["name"],
            )


@contextmanager
def _pool(jobs: int | None, address: str | None, catalog: Catalog, run_id: str) -> Iterator[Pool]:
    if address is None:
        yield Pool(jobs or processors())
        return
    from dataflow.engine.workers.cluster import connected

    with connected(address, catalog, run_id, jobs) as cluster:
        yield Pool(min(jobs or processors(), processors()), cluster)


def _take_steps(stepper: Stepper, steps: dict[str, Step], forced: set[ObjectId]) -> None:
    survey, pool = stepper.survey, stepper.pool
    jobs = max(pool.size, pool.cluster.size if pool.cluster else 0)
    nodes = {node["name"]: node for node in survey.nodes}
    schedule = Schedule({name: [each["name"] for each in survey.feeding.parents(node)] for name, node in nodes.items()})
    stale: list[str] = []
    running: dict[str, threading.Thread] = {}
    finished: SimpleQueue[str] = SimpleQueue()

    def take(name: str, alone: bool) -> None:
        try:
            with localcontext():
                stepper.take(nodes[name], steps[name], nodes[name]["_id"] in forced, alone)
        finally:
            finished.put(name)

    def end(name: str) -> None:
        stepper.journal.ended(steps[name])
        if steps[name].state != FAILED:
            schedule.succeed(name)
            return
        for blocked in schedule.fail(name):
            steps[blocked].state, steps[blocked].reasons = BLOCKED, [f'its ancestor "{name}" failed']
            stepper.journal.ended(steps[blocked])

    try:
        while schedule.ready or stale or running:
            if schedule.ready:
                name = schedule.ready.popleft()
                if name in survey.feeding.feeders:
                    survey.observe([nodes[name]])
                steps[name].reasons = own_reasons(survey, nodes[name], nodes[name]["_id"] in forced)
                stale.append(name) if steps[name].reasons else end(name)
            elif stale and not running and (len(stale) == 1 or jobs == 1):
                take(stale.pop(0), alone=True)  # on the caller's thread, where Ctrl-C and a debugger reach it
                end(finished.get())
            elif stale and len(running) < jobs:
                name = stale.pop(0)
                in_context = partial(copy_context().run, take, name, False)  # where decimals round as the caller's do
                running[name] = threading.Thread(target=in_context, name="dataflow-step", daemon=True)
                running[name].start()
            else:
                name = finished.get()
                del running[name]
                end(name)
    except BaseException:
        from dataflow.engine.programs import end_programs

        pool.cancel()
        end_programs(stepper.journal.run_id)
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        for thread in running.values():
            thread.join(max(0, deadline - time.monotonic()))
        raise

"""Runs one entry of the queue, in a process of its own.

That process holds the entry itself, so the run goes on to its end if its scheduler dies.
"""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from bson import ObjectId
from pymongo.errors import PyMongoError

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.engine import backfill, params, runner
from dataflow.engine.binding import Bound
from dataflow.engine.graph import Graph
from dataflow.engine.journal import on
from dataflow.engine.results import Run
from dataflow.errors import ComputeError, DataflowError
from dataflow.nodes.computing import opened, shape_of
from dataflow.stores.mongodb.client import driver_errors
from dataflow.workflows import clock, presence, queue

_LONGEST_ERROR = 2000
log = logging.getLogger("dataflow")


def work(token: str) -> bool:
    """Runs the entry that `token` holds, if it still does, and records the outcome. False says that it failed."""
    entries, mine = queue.entries(), queue.held(token)
    entry = entries.find_one_and_update(mine, presence.sign())
    if entry is None:
        return True
    runs, ended = set(), threading.Event()

    def note(run_id: str) -> None:
        if run_id not in runs:
            entries.update_one(mine, {"$addToSet": {"runs": run_id}})
            runs.add(run_id)

    def beat() -> None:
        while not ended.wait(presence.BEAT_SECONDS):
            with suppress(PyMongoError):
                if not entries.update_one(mine, presence.sign()).matched_count and not ended.is_set():
                    log.warning("%s: another process took the run over while this one was paused", entry["job"]["name"])
                    os.kill(os.getpid(), signal.SIGTERM)
                    return

    threading.Thread(target=beat, name="dataflow-queue", daemon=True).start()
    error = None
    with ExitStack() as stack:
        stack.callback(ended.set)
        stack.callback(on("started", lambda event: note(event.run_id)))
        try:
            with driver_errors():
                note(_run(entry).id)
        except ComputeError as failure:  # it has been logged
            error = str(failure)
            note(failure.run.id)
        except DataflowError as failure:
            error = settings.redact(f"{entry['job']['name']}: {failure}")
            log.error("%s", error)
    # If the catalog is out of reach this raises, and the entry is recovered as after a death.
    queue.finish(token, error and error[:_LONGEST_ERROR].encode(errors="backslashreplace").decode())
    return error is None


def _run(entry: Document) -> Run:
    job = entry["job"]
    if "workflow" in job:
        from dataflow.workflows.dig import projects, running

        with projects.unpacked(job["workflow"], entry["_id"]) as (workflow, given):
            return running.run(workflow, workflow.timing.session_of(entry["tick"]), given)
    if "tick" in entry:  # "yesterday" is the day before the tick in the schedule's zone, whenever and wherever it runs
        params.today.set(entry["tick"].astimezone(clock.zone(entry["timezone"])).date())
    with opened([job["node"]]) as (catalog, graph, wanted):

        def run(bound: Bound) -> Run:
            with _overlapping(catalog, bound.wanted[0]) as own:
                return runner.run(catalog, Graph([*bound.graph.nodes.values(), own]), [own], shape_of)

        return backfill.run_all(catalog, backfill.bind_all(graph, wanted, job["params"], False), False, run)


@contextmanager
def _overlapping(catalog: Catalog, node: Document) -> Iterator[Document]:
    """A node with no target and no saved `state` has nothing to guard, so each run has its own id and lease."""
    states = catalog.collection("states")
    if node["data_node_id"] or states.find_one({"_id": node["_id"], "memory": {"$ne": None}}):
        yield node
        return
    own = node | {"_id": ObjectId()}
    try:
        yield own
    finally:
        outcome = states.find_one({"_id": own["_id"]}, {"_id": 0, "lease": 0, "revision": 0})
        states.delete_one({"_id": own["_id"]})
        if outcome:
            outcome |= {"producer": node["_id"]} if "producer" in outcome else {}
            states.update_one({"_id": node["_id"]}, {"$set": outcome, "$inc": {"revision": 1}}, upsert=True)

"""The list of runs, one run's page, and the runs to come."""

from __future__ import annotations

from datetime import datetime

from flask import abort, g, request

from dataflow.catalog import history
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE
from dataflow.catalog.runs import RUNNING, log_of
from dataflow.engine.results import BLOCKED, FRESH
from dataflow.web.paging import offset
from dataflow.web.rendering import render
from dataflow.workflows import queue, schedules
from dataflow.workflows.scheduler import is_running

RUNS = 50


def runs() -> str:
    state = request.args.get("state")
    found = history.page(g.catalog, state, offset(), RUNS + 1)
    return render("runs.html", runs=found[:RUNS], more=len(found) > RUNS, offset=offset(), size=RUNS, state=state)


def run(run_id: str) -> str:
    found = history.one(g.catalog, run_id) or abort(404, f"There is no run {run_id}. History is kept for 90 days.")
    lines = log_of(g.catalog, run_id)
    end = max([found["seen"], *(line["time"] for line in lines[-1:])])
    seconds = max((end - found["time"]).total_seconds(), 0.001)
    return render(
        "run.html",
        run=found,
        seconds=found["seconds"] or seconds,
        timeline=_timeline(found, lines, end, seconds),
        fresh=[step["name"] for step in found["steps"] if step["state"] == FRESH],
        lines=lines,
    )


def scheduled() -> str:
    return render("schedules.html", schedules=schedules.listed(), queue=queue.listed(), served=is_running())


def _timeline(run: Document, lines: list[Document], end: datetime, seconds: float) -> list[Document]:
    """The steps that were not fresh, each `start`ing at its first log line and `stop`ping at its last, in percent.

    A step is recorded when it ends, so one that has only log lines was still at work.
    """
    times: dict[str, list[datetime]] = {}
    for line in lines:
        if line["node"]:
            times.setdefault(line["node"], []).append(line["time"])
    steps = {step["name"]: step for step in run["steps"]}
    unfinished = {"name": {"$in": list(times.keys() - steps.keys())}, "_kind": COMPUTE}
    progress = {node["name"]: run["progress"].get(str(node["_id"])) for node in g.catalog.nodes.find(unfinished)}
    for name in times.keys() - steps.keys():
        times[name].append(end)
        steps[name] = {
            "name": name,
            "state": RUNNING if run["state"] == RUNNING else "interrupted",
            "rows_read": progress.get(name),
            "seconds": (end - times[name][0]).total_seconds(),
        }

    def share(moment: datetime) -> float:
        return round(100 * (moment - run["time"]).total_seconds() / seconds, 2)

    found = [steps[name] | {"start": share(its[0]), "stop": share(its[-1])} for name, its in times.items()]
    return sorted((step for step in found if step["state"] != FRESH), key=lambda step: step["state"] == BLOCKED)

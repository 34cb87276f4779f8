"""The list of runs, one run's page, and the runs to come."""

from __future__ import annotations

from datetime import datetime

from flask import abort, g, request

from dataflow.catalog import history
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE
from dataflow.catalog.runs import RUNNING
from dataflow.engine.results import BLOCKED, COMPUTED, FRESH
from dataflow.web.paging import offset
from dataflow.web.rendering import render
from dataflow.workflows import queue, schedules
from dataflow.workflows.scheduler import is_running

RUNS, STEPS, LINES = 50, 100, 1000


def runs() -> str:
    state = request.args.get("state")
    found = history.page(g.catalog, state, offset(), RUNS + 1)
    return render("runs.html", runs=found[:RUNS], more=len(found) > RUNS, offset=offset(), size=RUNS, state=state)


def run(run_id: str) -> str:
    found = history.one(g.catalog, run_id) or abort(404, f"There is no run {run_id}. History lasts up to 90 days.")
    lines = history.last_lines(g.catalog, run_id, LINES + 1)
    end = max([found["seen"], *(line["time"] for line in lines[-1:])])
    seconds = max((end - found["time"]).total_seconds(), 0.001)
    stored = {node["name"]: node["_id"] for node in g.catalog.nodes.find({"_kind": COMPUTE}, ["name"])}
    return render(
        "run.html",
        stored=stored,
        run=found,
        params={name: text for step in found["steps"] for name, text in step.get("params", {}).items()},
        seconds=seconds,
        timeline=_timeline(found, stored, end, seconds),
        offset=offset(),
        size=STEPS,
        fresh=[step["name"] for step in found["steps"] if step["state"] == FRESH],
        lines=lines[-LINES:],
        more=len(lines) > LINES,
    )


def scheduled() -> str:
    return render("schedules.html", schedules=schedules.listed(), queue=queue.listed(), served=is_running())


def _timeline(run: Document, stored: Document, end: datetime, seconds: float) -> list[Document]:
    """The steps that were not fresh, with their `start` and `stop` in percent of the run.

    A step is recorded when it ends, so one that has only log lines was still at work.
    """
    spans = history.spans(g.catalog, run["id"])
    steps = {step["name"]: step for step in run["steps"]}
    state = RUNNING if run["state"] == RUNNING else "interrupted"
    for name in spans.keys() - steps.keys():
        spans[name] = spans[name][0], end
        taken, rows = (end - spans[name][0]).total_seconds(), run["progress"].get(str(stored.get(name)))
        steps[name] = {"name": name, "state": state, "rows_read": rows, "seconds": taken}

    def share(moment: datetime) -> float:
        return round(100 * (moment - run["time"]).total_seconds() / seconds, 2)

    found = [steps[name] | {"start": share(first), "stop": share(last)} for name, (first, last) in spans.items()]
    if len(found) > STEPS:  # what needs attention stays on the first page
        found.sort(key=lambda step: step["state"] in (COMPUTED, BLOCKED))
    return [step for step in found if step["state"] != FRESH]

"""The history of runs, and their logs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from dataflow.catalog import leases
from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import UsageError

RUNNING = "running"


def begin(catalog: Catalog, run_id: str, nodes: list[str]) -> None:
    now = datetime.now(UTC)
    run = {"_id": run_id, "time": now, "seen": now, "state": RUNNING, "nodes": nodes, **leases.this_process()}
    catalog.collection("runs", durable=False).insert_one({**run, "steps": [], "progress": {}})


def extend(catalog: Catalog, run_id: str, steps: list[Document], lines: list[Document], **changes: Any) -> Document:
    """Adds steps and log lines, and shows that the run is alive. Returns its `progress` and what was `said`."""
    add_lines(catalog, run_id, lines)
    update = {"$push": {"steps": {"$each": steps}}, "$set": {"seen": datetime.now(UTC), "said": [], **changes}}
    runs = catalog.collection("runs", durable="state" in changes)
    return runs.find_one_and_update({"_id": run_id}, update, ["progress", "said"]) or {}


def add_lines(catalog: Catalog, run_id: str, lines: list[Document]) -> None:
    if lines:
        catalog.collection("logs", durable=False).insert_many([{**line, "run": run_id} for line in lines])


def say(catalog: Catalog, run_id: str, node: str, lines: Sequence[str]) -> None:
    """Leaves lines for the run's own process to log."""
    said = {"node": node, "text": "\n".join(lines).encode(errors="backslashreplace")}
    catalog.collection("runs", durable=False).update_one({"_id": run_id}, {"$push": {"said": said}})


def report_progress(catalog: Catalog, run_id: str, key: str, rows: int) -> None:
    catalog.collection("runs", durable=False).update_one({"_id": run_id}, {"$inc": {f"progress.{key}": rows}})


def recent(catalog: Catalog, limit: int) -> list[Document]:
    """The latest runs, newest first."""
    return list(map(as_seen, catalog.collection("runs").find(sort=[("time", -1)], limit=limit)))


def log_of(catalog: Catalog, run: str) -> list[Document]:
    """The log of the run whose id starts with `run`, or of the `last` one."""
    query = {} if run == "last" else {"_id": re.compile(f"^{re.escape(run)}")}
    found = list(catalog.collection("runs").find(query, sort=[("time", -1)], limit=1 if run == "last" else 2))
    if len(found) != 1:
        raise UsageError(f'"{run}" fits {"several runs" if found else "no run"}. `dataflow runs` lists their ids.')
    lines = list(catalog.collection("logs").find({"run": found[0]["_id"]}, {"_id": 0}, sort=[("time", 1), ("_id", 1)]))
    return lines + (_last_words(found[0]) if as_seen(found[0])["state"] == "killed" else [])


def _last_words(run: Document) -> list[Document]:
    """What a killed run had no time to log."""
    last = {"run": run["_id"], "time": run["seen"]}
    said = [(each["node"], line) for each in run.get("said", ()) for line in each["text"].decode().split("\n")]
    lines = [last | {"level": "INFO", "node": node, "message": f"{node} | {line}"} for node, line in said]
    return [*lines, last | {"level": "ERROR", "node": None, "message": "the run's process was killed"}]


def as_seen(run: Document) -> Document:
    silent = (datetime.now(UTC) - run["seen"]).total_seconds() > leases.LEASE_SECONDS
    state = "killed" if run["state"] == RUNNING and (silent or leases.has_died(run)) else run["state"]
    kept = {name: run.get(name) for name in ("time", "seconds", "nodes", "steps")}
    return {"id": run["_id"], "state": state, **kept}

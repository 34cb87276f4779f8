"""Looks things up in the history of runs."""

from __future__ import annotations

from collections import Counter
from datetime import UTC, datetime, timedelta

import xxhash

from dataflow.catalog import leases
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.runs import RUNNING, as_seen
from dataflow.stores.mongodb.indexes import quorum

_NEWEST_FIRST = [("time", -1)]
_RUNS_PER_SECOND = 30  # at most, for one node. Ids sort by the second in which their run began.


def prepare(catalog: Catalog) -> None:
    """Builds the indexes that these queries need. A catalog that nobody browses does not pay for them."""
    options = quorum(catalog.nodes.database)
    catalog.collection("logs").create_index(["node", "run"], **options)
    catalog.collection("runs").create_index([("state", 1), *_NEWEST_FIRST], **options)


def page(catalog: Catalog, state: str | None, offset: int, limit: int) -> list[Document]:
    """Runs, newest first, with the `counts` of their steps' states and their `failures` in place of the steps.

    The `state` "failed" takes in the runs that were interrupted or killed.
    """
    runs = catalog.collection("runs")
    silent = datetime.now(UTC) - timedelta(seconds=leases.LEASE_SECONDS)
    badly: Document = {
        "$or": [{"state": "failed"}, {"state": "interrupted"}, {"state": RUNNING, "seen": {"$lt": silent}}]
    }
    found = runs.find(
        badly if state == "failed" else {"state": state} if state else {},
        ["_id"],
        sort=_NEWEST_FIRST,
        skip=offset,
        limit=limit,
    )
    failed = {"$filter": {"input": "$steps", "cond": {"$eq": ["$$this.state", "failed"]}}}
    pipeline: list[Document] = [
        {"$match": {"_id": {"$in": [run["_id"] for run in found]}}},
        {"$set": {"steps": "$steps.state", "failures": {"$slice": [failed, 1]}}},
        {"$sort": dict(_NEWEST_FIRST)},
    ]
    return [
        as_seen(run) | {"counts": Counter(run["steps"]), "failures": run["failures"]}
        for run in runs.aggregate(pipeline)
    ]


def one(catalog: Catalog, run_id: str) -> Document | None:
    """A run, with when it was last `seen` alive and the `progress` of its steps, by node id."""
    run = catalog.collection("runs").find_one({"_id": run_id})
    return run and as_seen(run) | {"seen": run["seen"], "progress": run["progress"]}


def begun_by(catalog: Catalog, pid: int, since: datetime) -> str | None:
    """The id of the run that a process on this host has begun."""
    process = leases.this_process() | {"pid": pid}
    return (catalog.collection("runs").find_one({"time": {"$gte": since}, **process}, ["_id"]) or {}).get("_id")


def steps_of(catalog: Catalog, name: str, limit: int) -> list[Document]:
    """A node's latest steps that were not fresh, newest first, each with its `run` and that run's `time`.

    They are found through the log, which has no line for a fresh step. An index on the steps would slow every run.
    """
    latest = sorted(catalog.collection("logs").distinct("run", {"node": name}))[-limit - _RUNS_PER_SECOND :]
    wanted = {"steps": {"$elemMatch": {"name": name}}}
    runs = catalog.collection("runs").find({"_id": {"$in": latest}}, {"time": 1, **wanted})
    steps = [step | {"run": run["_id"], "time": run["time"]} for run in runs for step in run.get("steps", ())]
    return sorted(steps, key=lambda step: step["time"], reverse=True)[:limit]


def spans(catalog: Catalog, run_id: str) -> dict[str, tuple[datetime, datetime]]:
    """For each node, the times of the first and the last line that a run logged about it. The earliest come first."""
    pipeline: list[Document] = [
        {"$match": {"run": run_id, "node": {"$ne": None}}},
        {"$group": {"_id": "$node", "first": {"$min": "$time"}, "last": {"$max": "$time"}}},
        {"$sort": {"first": 1, "_id": 1}},
    ]
    return {each["_id"]: (each["first"], each["last"]) for each in catalog.collection("logs").aggregate(pipeline)}


def last_lines(catalog: Catalog, run_id: str, limit: int) -> list[Document]:
    """The end of a run's log."""
    return list(catalog.collection("logs").find({"run": run_id}, sort=[*_NEWEST_FIRST, ("_id", -1)], limit=limit))[::-1]


def pulse(catalog: Catalog) -> str:
    """Text that changes when a node is added or written, or a run moves on. It asks no store, so it can be polled."""
    states, runs = catalog.collection("states"), catalog.collection("runs")
    signs = [
        catalog.nodes.estimated_document_count(),
        list(states.aggregate([{"$group": {"_id": None, "writes": {"$sum": "$revision"}}}])),
        [state["_id"] for state in states.find({"lease": {"$exists": True}}, ["lease"]) if leases.is_held(state)],
        [as_seen(run)["state"] for run in runs.find({"state": RUNNING}, {"steps": 0}, sort=_NEWEST_FIRST, limit=50)],
        catalog.collection("logs").find_one({}, ["_id"], sort=_NEWEST_FIRST),
    ]
    return xxhash.xxh3_64_hexdigest(repr(signs).encode())

"""Runs that have been asked for. Each is held by one process at a time, whose token its updates must show.

A `job` says what to run: a `name` for people, `params`, and either a `node` id or a `workflow` id.
"""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from bson import ObjectId
from pymongo import ReturnDocument
from pymongo.collection import Collection

from dataflow.catalog import definitions
from dataflow.catalog.catalog import HISTORY_SECONDS, Document, current
from dataflow.engine import backfill
from dataflow.engine.graph import Graph
from dataflow.errors import UsageError
from dataflow.nodes import saving
from dataflow.nodes.computing import document_of
from dataflow.stores.mongodb.client import driver_errors
from dataflow.workflows import presence

WAITING, RUNNING, SUCCEEDED, FAILED = "waiting", "running", "succeeded", "failed"
UNFINISHED = {"state": {"$in": [WAITING, RUNNING]}}
MOST_DEATHS = 3  # a run that keeps killing its process must not come back for ever
_ORDER = [("priority", -1), ("queued", 1), ("_id", 1)]
_ENDED_LISTED = 20
_FOLLOW_SECONDS = 0.1
_HIGHEST_PRIORITY = 1_000_000
log = logging.getLogger("dataflow")


def entries() -> Collection[Document]:
    return current().collection("queue")


def prepare() -> None:
    entries().create_index([("state", 1), *_ORDER])
    entries().create_index("ended", expireAfterSeconds=HISTORY_SECONDS)


def job_for(node: Any, params: Mapping[str, str] | None = None) -> Document:
    """The job of computing a node, given as itself or by name. `params`, unless None, are checked now."""
    catalog = current()
    found = document_of(catalog, node)
    producer = found if found["_kind"] == definitions.COMPUTE else definitions.producer(catalog, found["_id"])
    if producer is None:
        raise UsageError(f'nothing computes "{found["name"]}", so there is nothing to run. Name a node that reads it.')
    if params is not None:
        saving.check_params(params)
        backfill.bind_all(Graph.load(catalog), [producer], params, only=False)
    return {"name": producer["name"], "node": producer["_id"], "params": dict(params or {})}


def add(job: Document, priority: int = 0, key: str | None = None, **more: Any) -> Document:
    """Asks for a run, and returns its entry. With the `key` of an earlier one, it only returns that."""
    entry = {"job": job, "priority": checked(priority), "state": WAITING, "queued": datetime.now(UTC)}
    new = {"$setOnInsert": {**entry, "runs": [], "deaths": 0, **more}}
    after = ReturnDocument.AFTER
    return entries().find_one_and_update({"_id": key or str(ObjectId())}, new, upsert=True, return_document=after) or {}


def checked(priority: int) -> int:
    if abs(priority) > _HIGHEST_PRIORITY:
        raise UsageError(f"a priority lies between -{_HIGHEST_PRIORITY:,} and {_HIGHEST_PRIORITY:,}.")
    return priority


def withdraw(query: Document) -> int:
    """Removes the entries that match and have not started. Returns their number."""
    return entries().delete_many({**query, "state": WAITING}).deleted_count


def claim() -> Document | None:
    """Takes the most urgent waiting entry."""
    mine = presence.sign(state=RUNNING, token=secrets.token_hex(8))
    return entries().find_one_and_update({"state": WAITING}, mine, sort=_ORDER, return_document=ReturnDocument.AFTER)


def held(token: str) -> Document:
    """The query for the entry that this token still holds."""
    return {"state": RUNNING, "token": token}


def finish(token: str, error: str | None) -> None:
    outcome = {"state": SUCCEEDED if error is None else FAILED, "error": error, "ended": datetime.now(UTC)}
    entries().update_one(held(token), {"$set": outcome})


def give_back(token: str) -> None:
    entries().update_one(held(token), {"$set": {"state": WAITING}})


def recover() -> None:
    """Puts back the entries whose process has died."""
    for entry in presence.gone(entries(), {"state": RUNNING}):
        name, as_seen = entry["job"]["name"], held(entry["token"]) | {"seen": entry["seen"]}
        if entry["deaths"] + 1 >= MOST_DEATHS:
            error = f"{name}: its process died {MOST_DEATHS} times, so the run is given up. Is it out of memory?"
            log.error("%s", error)
            finish(entry["token"], error)
        elif entries().update_one(as_seen, {"$set": {"state": WAITING}, "$inc": {"deaths": 1}}).modified_count:
            log.warning("%s: the process that ran it has died, so it is queued again", name)


def follow(key: str) -> Iterator[Document]:
    """The lines of an entry's log as they come, until it has ended."""
    shown: dict[str, int] = {}
    while entry := entries().find_one({"_id": key}):
        for run in entry["runs"]:
            lines = current().collection("logs").find({"run": run}, sort=[("_id", 1)], skip=shown.setdefault(run, 0))
            for line in lines:
                shown[run] += 1
                yield line
        if entry["state"] in (SUCCEEDED, FAILED):
            return
        time.sleep(_FOLLOW_SECONDS)
    raise UsageError("the run was taken off the queue before it started.")


def listed() -> list[dict[str, Any]]:
    """The running entries, then the waiting ones in their turn, then the latest that have ended."""
    with driver_errors():
        found = list(entries().find(UNFINISHED, sort=[("state", 1), *_ORDER]))
        found += entries().find({"ended": {"$exists": True}}, sort=[("ended", -1)], limit=_ENDED_LISTED)
    return [
        {"id": entry["_id"], "name": entry["job"]["name"], "kind": kind(entry["job"]), "params": entry["job"]["params"]}
        | {key: entry.get(key) for key in ("state", "priority", "queued", "tick", "ended", "error")}
        | {"run": entry["runs"][-1] if entry["runs"] else None}
        for entry in found
    ]


def kind(job: Document) -> str:
    return "node" if "node" in job else "workflow"

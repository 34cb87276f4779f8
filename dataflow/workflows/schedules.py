"""Jobs on a cron schedule. A tick that is due becomes an entry in the queue."""

from __future__ import annotations

import logging
import re
from datetime import datetime
from typing import Any

from pymongo.collection import Collection

from dataflow.catalog.catalog import Document, current
from dataflow.errors import UsageError
from dataflow.stores.mongodb.client import driver_errors
from dataflow.workflows import clock, queue
from dataflow.workflows.clock import Cron

_ONGOING = {"$expr": {"$lte": ["$next", {"$ifNull": ["$until", "$next"]}]}}
log = logging.getLogger("dataflow")


def put(job: Document, cron: Cron, until: str | None = None, priority: int = 0) -> datetime:
    """Schedules the job, in place of any schedule that it had. Returns the next tick."""
    first = cron.after(clock.now())
    whole_day = until and re.fullmatch(r"\d{4}-?\d\d-?\d\d", until)
    end = clock.parse_time(f"{until}T23:59:59" if whole_day else until, clock.zone(cron.timezone)) if until else None
    if end and end < first:
        raise UsageError(f"the schedule would end before its first tick, at {local(first, cron.timezone)}.")
    timing = {"_id": _key(job), "cron": cron.expression, "timezone": cron.timezone}
    rest = {"job": job, "until": end, "priority": queue.checked(priority)}
    # With the same timing, a tick that is already due stays due.
    if not _all().update_one(timing | _ONGOING, {"$set": rest, "$min": {"next": first}}).matched_count:
        _all().replace_one({"_id": _key(job)}, timing | rest | {"next": first}, upsert=True)
    return first


def remove(job: Document) -> bool:
    """Ends the job's schedule, with any tick that is still waiting. Says whether it had one."""
    had = _all().delete_one({"_id": _key(job)}).deleted_count
    queue.withdraw({"schedule": _key(job)})
    return bool(had)


def fire_due(now: datetime | None = None) -> bool:
    """Queues the latest due tick of each schedule whose last run has ended. Says whether there was any."""
    now, fired = now or clock.now(), False
    for schedule in list(_all().find({"next": {"$lte": now}, **_ONGOING}, sort=[("next", 1)])):
        if _is_orphan(schedule):
            log.warning("%s: the node has been deleted, so its schedule is removed", schedule["job"]["name"])
            remove(schedule["job"])
        elif not queue.entries().find_one({"schedule": schedule["_id"], **queue.UNFINISHED}):
            _fire(schedule, min(now, schedule["until"] or now))
            fired = True
    return fired


def listed() -> list[dict[str, Any]]:
    """Each schedule, by name. `next` is None once it has ended, and `last` is the tick that it last fired."""
    with driver_errors():
        found = [each for each in _all().find(sort=[("job.name", 1)]) if not _is_orphan(each)]
    return [
        {"name": each["job"]["name"], "kind": queue.kind(each["job"]), "params": each["job"]["params"]}
        | {key: each.get(key) for key in ("cron", "timezone", "until", "priority", "last")}
        | {"next": None if each["until"] and each["next"] > each["until"] else each["next"]}
        for each in found
    ]


def local(time: datetime, timezone: str) -> str:
    return f"{time.astimezone(clock.zone(timezone)):%Y-%m-%d %H:%M:%S %Z}"


def _fire(schedule: Document, now: datetime) -> None:
    """The entry is named after the first tick that it covers, and is written before the schedule moves on.

    So a second scheduler, or the heir of one that died in between, finds that entry and makes no other.
    """
    key, due, timezone = schedule["_id"], schedule["next"], schedule["timezone"]
    cron = Cron(schedule["cron"], timezone)
    facts = {"schedule": key, "tick": max(due, cron.before(now + clock.SECOND)), "timezone": timezone}
    tick = queue.add(schedule["job"], schedule["priority"], f"{key}@{due:%Y%m%dT%H%M%S}", **facts)["tick"]
    as_read = {name: schedule[name] for name in ("_id", "next", "cron", "timezone")}
    if _all().update_one(as_read, {"$set": {"next": cron.after(tick), "last": tick}}).modified_count and tick > due:
        missed = schedule["job"]["name"], local(due, timezone), local(tick, timezone)
        log.warning("%s: the ticks from %s on were missed. One run, for %s, catches up.", *missed)


def _is_orphan(schedule: Document) -> bool:
    return "node" in schedule["job"] and not current().nodes.find_one({"_id": schedule["job"]["node"]}, ["_id"])


def _key(job: Document) -> str:
    return str(job[queue.kind(job)])


def _all() -> Collection[Document]:
    return current().collection("schedules")

"""The commands `schedule`, `queue` and `scheduler`. Each imports what it needs, so that `compute` pays for none."""

from __future__ import annotations

import logging
import sys
from argparse import Namespace
from contextlib import suppress

from dataflow.cli.given import given_params
from dataflow.cli.tables import print_json, print_table
from dataflow.errors import UsageError

log = logging.getLogger("dataflow")


def schedule(arguments: Namespace) -> None:
    """Put a node on a cron schedule. With no node, list the schedules."""
    from dataflow.workflows import queue, schedules
    from dataflow.workflows.clock import Cron

    if arguments.node is None and not arguments.remove:
        _print_schedules(arguments.json)
    elif arguments.node is None or bool(arguments.cron) == arguments.remove:
        raise UsageError('name a node, and give either its schedule, as in "0 7 * * *", or --remove.')
    elif arguments.remove:
        if not schedules.remove(queue.job_for(arguments.node)):
            raise UsageError(f'"{arguments.node}" has no schedule. `dataflow schedule` lists those that exist.')
        log.info("%s: no longer scheduled", arguments.node)
    else:
        job, cron = queue.job_for(arguments.node, given_params(arguments)), Cron(arguments.cron, arguments.timezone)
        first = schedules.put(job, cron, arguments.until, arguments.priority)
        log.info("%s: next runs at %s", job["name"], schedules.local(first, cron.timezone))
        warn_if_unserved()


def queue(arguments: Namespace) -> int:
    """Ask a scheduler for a run of a node. With no node, list the queue."""
    from dataflow.workflows import queue

    if arguments.node is None:
        if arguments.wait or arguments.remove:
            raise UsageError("name a node.")
        _print_queue(arguments.json)
        return 0
    job = queue.job_for(arguments.node, None if arguments.remove else given_params(arguments))
    if arguments.remove:
        log.info("%s: waiting runs taken off the queue: %d", job["name"], queue.withdraw({"job.node": job["node"]}))
        return 0
    key = queue.add(job, arguments.priority)["_id"]
    log.info("%s: queued", job["name"])
    warn_if_unserved()
    return _wait(key) if arguments.wait else 0


def scheduler(arguments: Namespace) -> int:
    """Run what is due or queued. Several schedulers may run at once."""
    from dataflow.workflows.scheduler import Scheduler
    from dataflow.workflows.worker import work

    if arguments.take:
        return 0 if work(arguments.take) else 1
    logging_options = ["--log-format", arguments.log_format, *["-q"] * arguments.quiet, *["-v"] * arguments.verbose]
    made = Scheduler([sys.executable, "-P", "-m", "dataflow", "scheduler", *logging_options, "--take"], arguments.jobs)
    if arguments.once:
        return 0 if made.once() else 1
    with suppress(KeyboardInterrupt):  # the one way that it ends
        made.serve()
    log.info("the scheduler has stopped. Runs that it cut short are back in the queue.")
    return 0


def warn_if_unserved() -> None:
    from dataflow.workflows.scheduler import is_running

    if not is_running():
        log.warning("no scheduler is running, so nothing will start. Start one with `dataflow scheduler`.")


def _wait(key: str) -> int:
    from dataflow.workflows import queue

    explained = False
    for line in queue.follow(key):
        level = logging.getLevelNamesMapping()[line["level"]]
        log.log(level, "%s", line["message"], extra={"run": line["run"], "node": line["node"]})
        explained |= level >= logging.ERROR
    error = (queue.entries().find_one({"_id": key}) or {}).get("error")
    if error and not explained:
        log.error("%s", error)
    return 1 if error else 0


def _print_schedules(as_json: bool) -> None:
    from dataflow.workflows import schedules

    found = schedules.listed()
    if as_json:
        print_json(found)
        return
    rows = [
        [each["name"], each["cron"], each["timezone"]]
        + [each[key] and schedules.local(each[key], each["timezone"]) for key in ("last", "next", "until")]
        for each in found
    ]
    print_table(["name", "cron", "timezone", "last", "next", "until"], rows)


def _print_queue(as_json: bool) -> None:
    from dataflow.workflows import queue

    found = queue.listed()
    if as_json:
        print_json(found)
        return
    rows = [[each[key] for key in ("name", "state", "priority", "queued", "run")] for each in found]
    print_table(["name", "state", "priority", "queued (UTC)", "run"], rows)

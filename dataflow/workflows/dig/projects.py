"""Pushed projects. The catalog holds each one's files, so its workflows run on any host, without the folder."""

from __future__ import annotations

import logging
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory
from typing import Any

import xxhash
from pymongo.collection import Collection

from dataflow import settings
from dataflow.catalog.catalog import Document, current
from dataflow.errors import NodeNotFound, UsageError, did_you_mean
from dataflow.nodes import saving
from dataflow.workflows import schedules
from dataflow.workflows.dig import packing
from dataflow.workflows.dig.files import Files
from dataflow.workflows.dig.workflow import Workflow

log = logging.getLogger("dataflow")


def push(folder: Path, name: str | None = None, params: Mapping[str, str] = {}) -> Document:
    """Stores the folder as the project's next revision, and schedules its workflows. Returns the project."""
    folder, project = folder.resolve(), name or folder.resolve().name
    if not any(folder.glob("*.dig")):
        raise UsageError(f"{folder} is not a folder with a .dig file.")
    if not project.isprintable() or "/" in project:
        raise UsageError("a project's name has no / and no control character.")
    old = _all().find_one({"_id": project}, {"archive": 0}) or {"folder": str(folder), "workflows": [], "revision": 0}
    if not name and old["folder"] != str(folder) and any(Path(old["folder"]).glob("*.dig")):
        raise UsageError(
            f'the project "{project}" was pushed from {old["folder"]}. '
            f"Choose another name with --project, or replace it with --project {project}."
        )
    saving.as_stored({"params": list(params.values())})  # refuses a secret
    archive = packing.pack(folder)
    with TemporaryDirectory() as copy:  # what is checked is what will run
        packing.unpack(archive, Path(copy))
        workflows = _checked(project, Path(copy), params)
        entries = [_entry(each) for each in workflows]
    new = {"folder": str(folder), "pushed": datetime.now(UTC), "params": list(params.items()), "workflows": entries}
    # Schedules that end go first, so that a push cut short leaves none without its workflow.
    for entry in old["workflows"]:
        if entry["name"] not in [each.name for each in workflows if each.timing.cron]:
            schedules.remove(_job(project, entry["name"]))
    _all().update_one({"_id": project}, {"$set": new | {"archive": archive}, "$inc": {"revision": 1}}, upsert=True)
    log.info("%s: pushed as revision %d", project, old["revision"] + 1)
    for each in workflows:
        if each.timing.cron:
            first = schedules.put(_job(project, each.name), each.timing.cron)
            log.info("%s: next runs at %s", each.label, schedules.local(first, each.timing.timezone))
    return new


def remove(project: str) -> None:
    """Forgets a project and its schedules. Its tables stay."""
    for entry in _found(project)["workflows"]:
        schedules.remove(_job(project, entry["name"]))
    _all().delete_one({"_id": project})


def listed(project: str | None = None, name: str | None = None) -> list[dict[str, Any]]:
    """The pushed workflows, each with its `text`."""
    found = [_found(project, name)] if project else _all().find({}, {"archive": 0}, sort=[("_id", 1)])
    following = {each["name"]: each["next"] for each in schedules.listed() if each["kind"] == "workflow"}
    return [
        {"project": each["_id"], **entry, "revision": each["revision"], "pushed": each["pushed"]}
        | {"next": following.get(f"{each['_id']}/{entry['name']}")}
        for each in found
        for entry in each["workflows"]
        if name in (None, entry["name"])
    ]


@contextmanager
def unpacked(label: str, purpose: str | None = None) -> Iterator[tuple[Workflow, dict[str, str]]]:
    """The workflow `PROJECT/NAME` in a folder of its own, with the parameters that it was pushed with.

    With a `purpose`, the folder outlives an interruption, so that the next such call finds the files that tasks wrote.
    """
    project, _, name = label.partition("/")
    if not name:
        raise UsageError(
            f'"{label}" is neither a .dig file nor a pushed PROJECT/NAME. To run a node, use `dataflow compute`.'
        )
    found = _found(project, name)
    key = xxhash.xxh3_128_hexdigest(f"{label} {purpose or token_hex(8)} ".encode() + found["archive"])
    folder = settings.project().home / "workflows" / key
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    packing.unpack(found["archive"], folder)
    try:
        yield Workflow(project, folder, f"{name}.dig"), dict(found["params"])
    finally:
        if not (purpose and isinstance(sys.exception(), KeyboardInterrupt)):
            shutil.rmtree(folder, ignore_errors=True)


def _checked(project: str, root: Path, params: Mapping[str, str]) -> list[Workflow]:
    """The workflows at the top of the folder. A file that works only as part of another is not one."""
    workflows, problems, parts = [], {}, set()
    for file in sorted(path.name for path in root.glob("*.dig")):
        try:
            workflow = Workflow(project, root, file)
            workflow.tasks(workflow.timing.latest(), params, secret=lambda _: "")  # the scheduler's host has those
        except UsageError as error:
            problems[file] = error
        else:
            workflows.append(workflow)
            parts |= workflow.files.used
    for file, problem in problems.items():
        if file not in parts or re.search("(?m)^schedule:", Files(root).text(Path(file))):
            raise problem
    return workflows


def _entry(workflow: Workflow) -> Document:
    text = str(workflow.files.text(Path(f"{workflow.name}.dig")))
    return {
        "name": workflow.name,
        "schedule": workflow.timing.written,
        "timezone": workflow.timing.timezone,
        "text": text,
    }


def _found(project: str, name: str | None = None) -> Document:
    found = _all().find_one({"_id": project})
    names = [entry["name"] for entry in found["workflows"]] if found else _all().distinct("_id")
    if not found or (name is not None and name not in names):
        what, wanted = (f'workflow "{name}" in "{project}"', name) if found else (f'project "{project}"', project)
        raise NodeNotFound(
            f"there is no {what}.{did_you_mean(wanted or '', names) or ' `dataflow workflows` lists them.'}"
        )
    return found


def _job(project: str, name: str) -> Document:
    return {"name": f"{project}/{name}", "workflow": f"{project}/{name}", "params": {}}


def _all() -> Collection[Document]:
    return current().collection("projects")

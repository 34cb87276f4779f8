"""Removes old history, and what nothing needs any more. Runs do the quick part by themselves, once a day."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from pymongo.errors import PyMongoError

from dataflow import settings
from dataflow.catalog import leases, runs, writes
from dataflow.catalog.catalog import HISTORY_SECONDS, Catalog
from dataflow.catalog.definitions import DATA
from dataflow.engine import caches

MOST_RUNS = 20_000
_DAY = 24 * 3600
_KEPT_DAYS = HISTORY_SECONDS / _DAY


class Removed(NamedTuple):
    runs: int
    cache_bytes: int
    leftovers: int  # the datasets that an interrupted write was cleared from


def daily(catalog: Catalog) -> None:
    marker = caches.lineages(catalog) / "tidied"
    with suppress(OSError, PyMongoError):
        if not marker.exists():
            if caches.made(marker.parent):
                marker.touch(0o600)
        elif time.time() - marker.stat().st_mtime > _DAY:
            marker.touch()
            _history(catalog, _KEPT_DAYS)
            _caches(catalog, _KEPT_DAYS)


def everything(catalog: Catalog, days: float) -> Removed:
    """Also removes the runs, and the column copies, that are older than that."""
    leftovers = 0
    for state in catalog.collection("states").find({"lease": {"$exists": True}}):
        if not leases.is_held(state) and (node := catalog.nodes.find_one({"_id": state["_id"], "_kind": DATA})):
            with writes.writing(catalog, node):  # which clears up after the last holder
                leftovers += 1
    return Removed(_history(catalog, days), _caches(catalog, days), leftovers)


def _history(catalog: Catalog, days: float) -> int:
    history, now = catalog.collection("runs"), datetime.now(UTC)
    too_many = history.find_one({}, ["time"], sort=[("time", -1)], skip=MOST_RUNS)
    until = max([now - timedelta(days), *([too_many["time"]] if too_many else [])])
    over = [{"state": {"$ne": runs.RUNNING}}, {"seen": {"$lt": now - timedelta(seconds=leases.LEASE_SECONDS)}}]
    removed = 0
    while ids := [run["_id"] for run in history.find({"time": {"$lte": until}, "$or": over}, ["_id"], limit=10_000)]:
        catalog.collection("logs").delete_many({"run": {"$in": ids}})
        removed += history.delete_many({"_id": {"$in": ids}}).deleted_count
    return removed


def _caches(catalog: Catalog, days: float) -> int:
    ours = caches.lineages(catalog)
    folders = [each for each in ours.glob("*") if each.is_dir()]  # first, so that no newer node's is among them
    living = {str(node["_id"]) for node in catalog.nodes.find({}, ["_id"])}
    garbage = [
        *(folder for folder in folders if folder.name not in living),
        *_older((folder for folder in caches.root().glob("lineage-*") if folder != ours), _KEPT_DAYS),
        *_older(caches.columns().glob("*"), days),
        *_older(caches.columns().glob("*.*"), 1),
        *_older(settings.project().spill.glob("*"), 7),
        *_older((settings.project().home / "workflows").glob("*"), 7),
    ]
    size = 0
    for path in dict.fromkeys(garbage):
        with suppress(OSError):
            size += sum(each.stat().st_size for each in _files(path))
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    return size


def _older(paths: Iterable[Path], days: float) -> Iterable[Path]:
    for path in paths:
        with suppress(OSError):
            if all(time.time() - each.stat().st_mtime > days * _DAY for each in (path, *_files(path))):
                yield path


def _files(path: Path) -> list[Path]:
    return [each for each in (path, *path.rglob("*")) if each.is_file()]

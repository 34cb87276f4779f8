"""The current version of any number of datasets, in a few queries for each database."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from pymongo.errors import DuplicateKeyError, PyMongoError

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import DATABASE_FIELDS, database_key, open_database
from dataflow.errors import DataflowError


def observe(catalog: Catalog, place: Document, names: Sequence[str]) -> dict[str, str]:
    """The versions of datasets in the database that `place` names. Keeps what the store wants remembered."""
    database = open_database(catalog, place)
    watches = catalog.collection("watches", durable=False)
    key = database_key(place)
    while True:
        watch = watches.find_one({"_id": key}) or {"revision": 0, "memory": {}}
        versions, memory = database.observe(names, watch["memory"])
        if memory == watch["memory"]:
            return versions
        kept = {**{name: place[name] for name in DATABASE_FIELDS}, "revision": watch["revision"] + 1, "memory": memory}
        # If another process moved the memory on meanwhile, this becomes an insert, which fails.
        with suppress(DuplicateKeyError):
            watches.replace_one({"_id": key, "revision": watch["revision"]}, kept, upsert=True)
            return versions


def keep_up(catalog: Catalog) -> None:
    """Reads every database's history up to now, so that a long write cannot push unread history out of the oplog."""
    for place in catalog.collection("watches").find({}, DATABASE_FIELDS):
        with suppress(DataflowError, PyMongoError):  # the next real observation reports it
            observe(catalog, place, [])

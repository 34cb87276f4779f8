"""The connection to the catalog, and its format."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from pymongo import WriteConcern
from pymongo.collection import Collection

from dataflow import settings
from dataflow.catalog.books import Book
from dataflow.catalog.server import EmbeddedServer
from dataflow.errors import ServerError
from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.mongodb.client import UNFLUSHED, client, forget, hasty

FORMAT = 1
HISTORY_SECONDS = 90 * 24 * 3600
_HISTORY = ("runs", "logs")
Document = dict[str, Any]


@dataclass(frozen=True)
class Catalog:
    """The collections that hold one project's nodes and their bookkeeping. It can be sent to a worker."""

    url: str = field(repr=False)
    db_name: str
    label: str  # for people: it holds no password

    def collection(self, name: str, durable: bool = True) -> Collection[Document]:
        """A write need not be `durable` if losing it in a crash costs at most a recompute."""
        connection = client(self.url)
        # No outcome rests on the history, so it never waits for other members.
        concern = None if durable else WriteConcern(**UNFLUSHED if name in _HISTORY else hasty(connection))
        return Book(connection[self.db_name], RESERVED_PREFIX + name, write_concern=concern)

    @property
    def nodes(self) -> Collection[Document]:
        return self.collection("nodes")


_opened: dict[str, tuple[Catalog, int]] = {}


def current() -> Catalog:
    """The catalog that the settings name. Starts the embedded server if they name none."""
    if os.name != "posix":
        raise ServerError("dataflow runs on Linux and macOS. On Windows, run it in WSL.")
    project = settings.project()
    url, label, start = project.get("URL"), None, 0
    if url is None:
        server = EmbeddedServer(project)
        url, label, start = server.url, f"the embedded server in {project.home}", server.ensure()
    if url in _opened and _opened[url][1] != start:
        forget(_opened.pop(url)[0].url)
    if url not in _opened:
        catalog = Catalog(url, _database_in(url), label or settings.redact(url))
        _prepare(catalog)
        _opened[url] = catalog, start
    return _opened[url][0]


def _database_in(url: str) -> str:
    path = re.match(r"[^/]*//[^/]*/([^?]+)", url)
    return unquote(path[1]) if path and path[1] != "admin" else "dataflow"


def _prepare(catalog: Catalog) -> None:
    meta = catalog.collection("meta")
    found = meta.find_one({"_id": "format"})
    if found is None:
        catalog.nodes.create_index(["name", "_kind", "db_name"], unique=True)
        catalog.nodes.create_index("_needs")
        for claim in ("_writes", "_location"):
            catalog.nodes.create_index(claim, unique=True, sparse=True)
        for name in _HISTORY:
            catalog.collection(name).create_index("time", expireAfterSeconds=HISTORY_SECONDS)
        catalog.collection("logs").create_index("run")
        meta.update_one({"_id": "format"}, {"$setOnInsert": {"version": FORMAT}}, upsert=True)
    elif found["version"] > FORMAT:
        raise ServerError(
            f"the catalog at {catalog.label} has format {found['version']}, and this dataflow reads format {FORMAT}. "
            "Upgrade dataflow."
        )

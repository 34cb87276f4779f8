"""The data nodes that events go to, and how a batch gets there exactly once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import pymongo
import xxhash

from dataflow import settings
from dataflow.catalog import definitions, writes
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.definitions import DATA
from dataflow.errors import DataError, NodeNotFound, ServerError, UsageError, about
from dataflow.nodes.data import DataNode
from dataflow.nodes.node import from_document
from dataflow.records.values import Record, show
from dataflow.stores.mongodb.client import driver_errors
from dataflow.workflows.event_batches import Batch, Saved

_LOOKUP_SECONDS = 2


class Tables:
    """Those of one database, in the project that was in force when this was made."""

    def __init__(self, db_name: str, create: bool) -> None:
        project = settings.project()
        self._project = replace(project, url=project.get("URL"))
        self._db_name, self._create = db_name, create
        place = ascii([settings.redact(self._project.url or ""), db_name])
        self.saved = Saved(project.home / "unsent" / xxhash.xxh3_64_hexdigest(place.encode()))

    def subject(self, table: str | None = None) -> str:
        return f'events "{self._db_name}.{table}"' if table else f'events "{self._db_name}"'

    def schema_of(self, table: str) -> Mapping[str, str]:
        """Refuses a table that can take no events. In an outage that is not known, and the events are taken."""
        if not isinstance(table, str):
            raise UsageError(f"`post` takes a table's name, then a record, not {show(table)}.")
        with (
            about(self.subject(table)),
            suppress(ServerError),
            self._connected() as catalog,
            pymongo.timeout(_LOOKUP_SECONDS),
        ):
            return self._node(catalog, table)["schema"] or {}
        return {}

    def store(self, batch: Batch, refused: Callable[[Record, DataError], None]) -> Callable[[], None]:
        """Stores what earlier attempts have not, except the events that the table refuses, as for a unique index.

        The table's state holds a receipt: how many of the batch's events are dealt with. It is recorded if and only if
        a write is applied. The function that is returned removes it, for when no attempt can follow.
        """
        records, receipt = batch.records(), f"receipts.{batch.id}"
        with self._connected() as catalog:
            node = self._node(catalog, batch.table)
            states, mine = catalog.collection("states", durable=False), {"_id": node["_id"]}
            done, size = 0, len(records)
            while done < len(records):
                try:
                    with writes.writing(catalog, node) as (lease, dataset):
                        state = states.find_one(mine, [receipt]) or {}
                        done = max(done, state.get("receipts", {}).get(batch.id, 0))
                        if some := records[done : done + size]:
                            writes.append_once(lease, node, dataset, [some], {receipt: done + len(some)})
                    done, size = done + len(some), size * 2
                except DataError as error:
                    if (size := min(size, len(records) - done) // 2) == 0:
                        refused(records[done], error)
                        done, size = done + 1, 1

        def forget() -> None:
            with suppress(ServerError), driver_errors():
                states.update_one(mine, {"$unset": {receipt: 1}})

        return forget

    @contextmanager
    def _connected(self) -> Iterator[Catalog]:
        with settings.pinned_for_thread(self._project), driver_errors():
            yield current()

    def _node(self, catalog: Catalog, table: str) -> Document:
        identity = {"name": table, "db_name": self._db_name}
        if found := catalog.nodes.find_one({**identity, "_kind": DATA}):
            if producer := definitions.sole_writer(catalog, found):
                raise UsageError(f'it is the target of "{producer["name"]}". Post to a table of its own.')
            return from_document(found)._to_write()[1]
        if not self._create:
            raise NodeNotFound(
                f'there is no data node "{self._db_name}.{table}" in {catalog.label}. '
                "Create it, or pass auto_create_table=True."
            )
        return DataNode._implied(identity)._document

"""A workflow's tables are plain data nodes. They have no producer, since any number of tasks may write one."""

from __future__ import annotations

from contextlib import suppress
from itertools import chain

from dataflow.catalog import definitions, writes
from dataflow.catalog.catalog import current
from dataflow.errors import NodeNotFound, UsageError
from dataflow.nodes.data import DEFAULT_DATABASE, DataNode
from dataflow.nodes.node import from_document
from dataflow.records.batches import Batches

_REMEMBERED_INSERTS = 1000


class Tables:
    """`database` is for bare names. With `adopt`, a table that no workflow filled may be replaced too."""

    def __init__(self, database: str | None, workflow: str, adopt: bool) -> None:
        self._database, self._workflow, self._adopt = database or DEFAULT_DATABASE, workflow, adopt

    def create(self, name: str) -> DataNode:
        """The table, made if need be. One that exists keeps its store and its options."""
        table = self._find(name) or DataNode._implied(self._identity(name), f"the workflow {self._workflow}")
        if producer := definitions.sole_writer(*table._to_write()):
            raise UsageError(f'"{name}" is the target of "{producer["name"]}". Write to another table.')
        return table

    def replace(self, name: str, batches: Batches) -> int:
        table = self.create(name)
        if not self._claim(table):
            raise UsageError(
                f'"{name}" holds records that no workflow wrote, and this would replace them. '
                "Choose another table, or let it replace them with `dataflow run --adopt`."
            )
        return table.add(chain.from_iterable(batches), replace=True)

    def insert(self, name: str, batches: Batches, token: str) -> int:
        """Appends once for each `token`, even if a process died between appending and saying so."""
        table = self.create(name)
        self._claim(table)
        catalog, stored = table._to_write()
        with writes.writing(catalog, stored) as (lease, dataset):
            earlier = lease.state.get("inserts", [])[-_REMEMBERED_INSERTS:]
            if token in earlier:
                return 0
            return writes.extend(lease, stored, dataset, batches, {"inserts": [*earlier, token]})

    def empty(self, name: str) -> None:
        self.create(name).clear()

    def drop(self, name: str) -> None:
        with suppress(NodeNotFound):
            if table := self._find(name):
                table.delete(drop_data=True)

    def drop_database(self, name: str) -> None:
        for table in list(current().nodes.find({"_kind": definitions.DATA, "db_name": name})):
            from_document(table).delete(drop_data=True)

    def rename(self, old: str, new: str) -> None:
        table = self._find(old)
        if table is None:
            raise UsageError(f'there is no table "{old}" to rename.')
        if self._identity(old) != self._identity(new):
            self.replace(new, ([record] for record in table.stream()))
            self.drop(old)

    def _claim(self, table: DataNode) -> bool:
        """Marks the table as one that workflows fill, unless it holds someone else's records."""
        states = current().collection("states")
        if not (self._adopt or states.find_one({"_id": table.id, "workflows": True}) or table.find() is None):
            return False
        states.update_one({"_id": table.id}, {"$set": {"workflows": True}, "$inc": {"revision": 1}}, upsert=True)
        return True

    def _find(self, name: str) -> DataNode | None:
        return DataNode.find_by(**self._identity(name))

    def _identity(self, name: str) -> dict[str, str]:
        database, _, bare = name.partition(".")
        return {"db_name": database, "name": bare} if bare else {"db_name": self._database, "name": name}

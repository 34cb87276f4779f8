"""A data node: a named collection of records."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from mongoengine import StringField

from dataflow.catalog import definitions, writes
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.datasets import (
    SQL_BACKENDS,
    database_in_url,
    dataset_name,
    declared_indexes,
    location,
    open_dataset,
)
from dataflow.catalog.definitions import DATA, full_name
from dataflow.code.loader import is_loading
from dataflow.engine.tasks import scope
from dataflow.errors import DataError, UsageError
from dataflow.nodes.computing import Computable
from dataflow.nodes.fields import Seconds, SecondsField, ValueField, listed
from dataflow.nodes.node import Node, from_document
from dataflow.nodes.reading import Readable, Where
from dataflow.records.batches import batches_of, rare_collection
from dataflow.records.schema import check_declaration
from dataflow.records.values import show
from dataflow.records.where import parse
from dataflow.stores.backends import check_backend, database_type

if TYPE_CHECKING:
    from dataflow.nodes import creating

DEFAULT_DATABASE = "main"


def _check_indexes(indexes: Any) -> None:
    def is_index(index: Any) -> bool:
        if not isinstance(index, dict) or index.keys() - {"key", "unique"} or not index.get("key"):
            return False
        return isinstance(index["key"], str | list | tuple) and all(isinstance(k, str) for k in listed(index["key"]))

    if not isinstance(indexes, list | tuple) or not all(map(is_index, indexes)):
        example = '[{"key": "id", "unique": True}, {"key": ["a", "b"]}]'
        raise UsageError(f"`indexes` must look like {example}, not {show(indexes)}.")


class DataNode(Readable, Computable, Node):
    """Records in an ordinary collection or table, which any other tool can read."""

    db_name: str | None = StringField()
    db_backend: str = StringField(default="mongodb", validation=check_backend, required=True)
    connection: str | None = StringField()
    dataset_name: str | None = StringField()
    schema: Mapping[str, str] | None = ValueField(check_declaration)
    indexes: Sequence[Mapping[str, Any]] | None = ValueField(_check_indexes)
    update_expected_within: Seconds | None = SecondsField()

    create: ClassVar[creating.CreateDataNode]  # type: ignore[assignment]
    _kind = DATA

    def add(self, records: Any, replace: bool = False) -> int:
        """Adds dicts, or a pandas, Polars or Arrow table: all or nothing. Returns the number of records."""
        if is_loading():
            return 0
        with self._named_errors(), rare_collection():
            if isinstance(records, str | os.PathLike):
                raise DataError(f"`add` takes records, not {show(records)}. For a file's records, use import_file.")
            catalog, node = self._to_write()
            if producer := definitions.sole_writer(catalog, node):
                raise UsageError(
                    f'it is the target of "{producer["name"]}", whose next run would replace these records. '
                    "Add them to one of that node's inputs."
                )
            return writes.add(catalog, node, batches_of(records), replace)

    def import_file(self, path: str | os.PathLike[str], replace: bool = False, **options: Any) -> int:
        """Adds a file's records, all or nothing. Returns their number."""
        from dataflow.nodes.importing import records_for

        if is_loading():
            return 0
        with self._named_errors():
            return self.add(records_for(*self._to_write(), Path(path).expanduser(), replace, options), replace)

    def clear(self, where: Where = None) -> int:
        """Deletes all the records, or those that match. Returns their number."""
        if is_loading():
            return 0
        with self._named_errors():
            catalog, node = self._to_write()
            return writes.clear(catalog, node, parse(where))

    def clean(self) -> None:
        if self.connection and "://" in self.connection:
            raise UsageError("`connection` takes a name, not a URL. Put the URL in DATAFLOW_CONNECTION_<NAME>.")
        self.db_name = self._database_name()
        if self.db_backend in SQL_BACKENDS and "." in self.name and not self.dataset_name:
            raise UsageError('a dot would be read as "schema.table". Give the table\'s name as `dataset_name`.')
        database_type(self.db_backend)("", self.db_name).check_name(self.dataset_name or self.name)

    @classmethod
    def _implied(cls, identity: Document, defined_in: str | None = None) -> Self:
        """Saves a node that only its use asks for. It belongs to no file, so any may give it indexes or a schema."""
        node = cls._from_options(identity)
        node._document = {"_defined_in": defined_in}
        node._store(redefine=True, replace=False)
        return node

    def _database_name(self) -> str:
        return self.db_name or database_in_url(self.db_backend, self.connection) or DEFAULT_DATABASE

    def _unwritable(self, write: str) -> str | None:
        """Why records cannot be written to this kind of node, by "add", "append" and so on; None if they can."""
        return None

    def _to_write(self) -> tuple[Catalog, Document]:
        catalog = current()
        node = self._stored(catalog)
        if problem := from_document(node)._unwritable("add"):
            raise UsageError(problem)
        if (running := scope.get()) and running.target == node["_id"]:
            raise UsageError("a node's code cannot write to its own target. Return the records.")
        return catalog, node

    def _identity(self) -> Document:
        return {**super()._identity(), "db_name": self._database_name()}

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        if old and "_location" in old and location(old) != location(new) and not open_dataset(catalog, old).is_empty():
            raise UsageError(
                f'it holds records in "{old["db_name"]}.{dataset_name(old)}", and this would point it elsewhere. '
                "Clear it first, or give the new place a node of its own."
            )
        if (
            old
            and (producer := definitions.producer(catalog, old["_id"]))
            and (problem := self._unwritable(producer.get("_writes_as") or producer["write"]))
        ):
            raise UsageError(f'it is the target of "{producer["name"]}", but {problem}')
        if self._unwritable("replace"):
            return {}
        twin = catalog.nodes.find_one({"_location": location(new), "_id": {"$ne": new["_id"]}})
        if twin and full_name(twin) != full_name(new):
            raise UsageError(
                f'its data would be that of "{full_name(twin)}". Use that node, '
                f"or another `{'path' if 'path' in new else 'dataset_name'}`."
            )
        return {"_location": location(new)}

    def _committing(self, catalog: Catalog, old: Document | None, new: Document) -> None:
        before = declared_indexes(old) if old else ()
        if before != declared_indexes(new):
            open_dataset(catalog, new).reindex(before)

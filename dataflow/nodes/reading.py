"""The reading methods, which work alike on a data node and on the compute node that writes it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from dataflow.catalog import definitions, reads
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.datasets import location, open_dataset
from dataflow.code.loader import is_loading
from dataflow.engine.tasks import scope
from dataflow.errors import DataChanged, UsageError
from dataflow.nodes.node import from_document
from dataflow.nodes.params import as_read, file_for
from dataflow.records import schema
from dataflow.records.batches import Batches, rare_collection
from dataflow.records.paths import get
from dataflow.records.query import Query
from dataflow.records.values import Record
from dataflow.records.where import parse
from dataflow.stores.snapshot import Page, Snapshot

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

    from dataflow.nodes.file import FileNode

T = TypeVar("T")
Where = Mapping[str, Any] | None
Fields = Sequence[str] | None
Sort = Mapping[str, int] | None
_ATTEMPTS = 3


class Readable:
    if TYPE_CHECKING:

        def _stored(self, catalog: Catalog) -> Document: ...

        _named_errors: Any
        _document: Document

    def at(self, /, **params: Any) -> FileNode:
        """Where the records are in a file whose path holds parameters: the FileNode for these values, to read."""
        with self._named_errors():
            catalog = current()
            return from_document(file_for(catalog, definitions.data_of(catalog, self._stored(catalog)), params))

    def all(
        self, where: Where = None, fields: Fields = None, sort: Sort = None, limit: int | None = None, offset: int = 0
    ) -> list[Record]:
        """The records, in the order added unless `sort` is given."""

        def read(snapshot: Snapshot, _: Document) -> list[Record]:
            [records] = _counted([snapshot.read_all(Query.of(where, fields, sort, limit, offset))])
            return records

        return self._read(read)

    def stream(
        self, where: Where = None, fields: Fields = None, sort: Sort = None, limit: int | None = None, offset: int = 0
    ) -> Iterator[Record]:
        """The same as `all`, lazily and in bounded memory."""

        def records(query: Query) -> Iterator[Record]:
            with self._named_errors():
                yield from chain.from_iterable(_counted(reads.snapshot(catalog, data).read(query)))

        with self._named_errors():
            catalog, data = self._data_to_read()
            return records(Query.of(where, fields, sort, limit, offset))

    def find(self, where: Where = None, fields: Fields = None, sort: Sort = None, offset: int = 0) -> Record | None:
        """The first matching record, or None."""
        return next(iter(self.all(where, fields, sort, 1, offset)), None)

    def count(self, where: Where = None) -> int:
        """How many records match."""
        return self._read(lambda snapshot, _: snapshot.count(parse(where)))

    def page(
        self, where: Where = None, fields: Fields = None, sort: Sort = None, size: int = 100, cursor: str | None = None
    ) -> Page:
        """`records, cursor`: one page, and the cursor of the next, which is None after the last."""
        if type(size) is not int or size < 1:
            raise UsageError(f"a page's `size` must be a whole number from 1, not {size!r}.")
        return self._read(lambda snapshot, _: snapshot.page(Query.of(where, fields, sort), size, cursor))

    def to_arrow(self, where: Where = None, fields: Fields = None) -> pyarrow.Table:
        """The records as an Arrow table."""
        from dataflow.records.tables import to_table

        def read(snapshot: Snapshot, data: Document) -> pyarrow.Table:
            declared = data["schema"] or {}
            query = Query.of(where, fields)
            always = query.fields or [name for name in declared if "." not in name]
            return to_table(lambda: _flat(snapshot, query), always, declared)

        return self._read(read)

    def to_pandas(self, where: Where = None, fields: Fields = None) -> pandas.DataFrame:
        """The records as a pandas data frame."""
        from dataflow.records.tables import to_pandas

        _require("pandas")
        return to_pandas(self.to_arrow(where, fields))

    def to_polars(self, where: Where = None, fields: Fields = None) -> polars.DataFrame:
        """The records as a Polars data frame."""
        return _require("polars").DataFrame(self.to_arrow(where, fields))

    def export_file(self, path: str | os.PathLike[str], where: Where = None, fields: Fields = None) -> int:
        """Writes the records to a file, whole or not at all, in the format of its suffix. Returns their number."""
        from dataflow.stores.formats.files import write_records

        def write(snapshot: Snapshot, _: Document) -> int:
            query = Query.of(where, fields)
            return write_records(path, lambda: _flat(snapshot, query), query.fields)

        return self._read(write)

    def infer_schema(self) -> dict[str, dict[str, Any]]:
        """Each field with its `types`, the commonest first, and its `null_share`, from all the records."""
        return self._read(lambda snapshot, _: schema.infer(snapshot.scan()))

    def info(self) -> dict[str, Any]:
        """The `count` of records, their `size` in bytes, the `indexes`, and the `last_change` through dataflow."""

        def read(snapshot: Snapshot, data: Document) -> dict[str, Any]:
            catalog = current()
            state = catalog.collection("states").find_one({"_id": data["_id"]}, ["changed"]) or {}
            return {
                "count": snapshot.count([]),
                **open_dataset(catalog, data).info(),
                "last_change": state.get("changed"),
            }

        return self._read(read)

    def __iter__(self) -> Iterator[Record]:
        return self.stream()

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True

    def _batches(self, fields: Sequence[str]) -> Batches:
        return reads.snapshot(*self._data_to_read()).scan(fields)

    def _read(self, use: Callable[[Snapshot, Document], T]) -> T:
        """Nothing has been handed out when the data changes under `use`, so it can start again."""
        with self._named_errors(), rare_collection():
            catalog, data = self._data_to_read()
            for _ in range(_ATTEMPTS - 1):
                try:
                    return use(reads.snapshot(catalog, data), data)
                except DataChanged:
                    continue
            return use(reads.snapshot(catalog, data), data)

    def _data_to_read(self) -> tuple[Catalog, Document]:
        catalog = current()
        one_file = "_template" in self._document and self._document["_kind"] == definitions.DATA
        return catalog, refuse_undeclared(self._document) if one_file else to_read(catalog, self._stored(catalog))


def to_read(catalog: Catalog, node: Document) -> Document:
    """The data node that is read in the name of any node."""
    return refuse_undeclared(as_read(catalog, definitions.data_of(catalog, node)))


def refuse_undeclared(data: Document) -> Document:
    """Gives back the data node, unless the code of a node that does not depend on it wants to read it."""
    if is_loading() or not (running := scope.get()):
        return data
    running.tally.consulted.add(location(data))
    if location(data) not in running.readable:
        raise UsageError(
            f'"{data["name"]}" is read by code that does not depend on it, so its changes would go unnoticed. '
            "Add it to the node's dependencies, and read it inside the node's function."
        )
    return data


def _counted(batches: Batches) -> Batches:
    running = scope.get()
    return running.tally.count(batches) if running else batches


def _flat(snapshot: Snapshot, query: Query) -> Iterator[list[Record]]:
    """In a table or a file, each of the `fields` is a column named by its whole path."""
    missing = object()
    for batch in _counted(snapshot.read(query)):
        if query.fields and any("." in path for path in query.fields):
            rows = ([(path, get(record, path, missing)) for path in query.fields] for record in batch)
            batch = [{path: value for path, value in row if value is not missing} for row in rows]
        yield batch


def _require(library: str) -> Any:
    try:
        return __import__(library)
    except ImportError:
        raise UsageError(f"this needs {library}. Install it: pip install {library}") from None

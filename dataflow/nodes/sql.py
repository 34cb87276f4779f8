from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow import settings
from dataflow.catalog import definitions, reads
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.datasets import SQL_BACKENDS, database_key, open_dataset
from dataflow.engine.shapes import Shape, Tally, Whole
from dataflow.errors import DataError, NodeNotFound, UsageError
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.reading import to_read
from dataflow.records.batches import Batches
from dataflow.records.values import Record
from dataflow.stores.mongodb.client import driver_errors
from dataflow.stores.snapshot import Snapshot

if TYPE_CHECKING:
    from dataflow.nodes import creating


class SqlQueryNode(ComputeNode):
    """One SELECT. Its tables are nodes, and they are its dependencies.

    It runs in DuckDB, or with `engine="native"` inside the one SQL database that holds them, in that dialect.
    """

    query: str = StringField(required=True)
    engine: str | None = StringField(choices=["duckdb", "native"])

    create: ClassVar[creating.CreateSqlQueryNode]

    def _sql(self, engine: str) -> str:
        from dataflow.engine.sql.params import with_values

        return with_values(self.query, engine, self._values)

    def _dependencies(self, catalog: Catalog) -> list[Document]:
        """The query's tables, in its order. Given dependencies say which node a name that fits two means."""
        given = super()._dependencies(catalog)
        _, read = self._reading(catalog, given)
        if list(self._given_dependencies()) == self._document.get("dependency_ids"):
            return read  # those were read from the query as it was before this edit
        data_ids = {node.get("data_node_id") or node["_id"] for node in read}
        return read + [node for node in given if (node.get("data_node_id") or node["_id"]) not in data_ids]

    def _reading(self, catalog: Catalog, given: Sequence[Document]) -> tuple[str, list[Document]]:
        """The engine whose dialect the query is in, and the nodes that it reads."""
        from dataflow.engine.sql.analysis import analyse

        by_name = {name: node for node in given for name in (definitions.full_name(node), node["name"])}

        def read(engine: str) -> list[Document]:
            names = map(str, analyse(self._sql(engine), engine).tables)
            return [by_name.get(name) or definitions.named(catalog, name) for name in names]

        if self.engine != "native":
            return "duckdb", read("duckdb")
        problems = []
        for backend in SQL_BACKENDS:  # the tables say which dialect it is, and it takes a dialect to find the tables
            try:
                nodes = read(backend)
            except UsageError as error:
                problems.append(error)
                continue
            data = [definitions.data_of(catalog, node) for node in nodes]
            if len(set(map(database_key, data))) != 1 or data[0]["db_backend"] not in SQL_BACKENDS:
                places = "; ".join(f'"{n["name"]}" is in {n["db_backend"]} "{n["db_name"]}"' for n in data)
                raise UsageError(
                    f'engine="native" needs all its tables in one PostgreSQL or MySQL database, but '
                    f"{places or 'it reads none'}. Leave `engine` out to run it in DuckDB."
                )
            if data[0]["db_backend"] == backend:
                return backend, nodes
        raise max(problems, key=lambda error: isinstance(error, NodeNotFound))

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        from dataflow.engine.sql.analysis import analyse

        engine, _ = self._reading(catalog, super()._dependencies(catalog))
        volatile = {"_volatile": "its SQL reads the clock"} if analyse(self._sql(engine), engine).reads_clock else {}
        return super()._prepare(catalog, old, new) | volatile

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        from dataflow.engine.sql.analysis import analyse

        if self.engine == "native":
            return self._native_shape(inputs)
        sql = self._sql("duckdb")
        analysis = analyse(sql)
        count = len(analysis.tables)

        def produce(snapshots: Sequence[Snapshot], tally: Tally) -> Batches:
            return _execute(sql, snapshots, [node.schema for node in inputs[:count]], tally)

        return Whole(produce, analysis.ordered, snapshots=count)

    def _native_shape(self, inputs: Sequence[Any]) -> Shape:
        from dataflow.engine.sql.analysis import analyse, with_sources
        from dataflow.stores.sql.native import NativeQuery

        catalog = current()
        backend, _ = self._reading(catalog, super()._dependencies(catalog))
        sql = self._sql(backend)
        analysis = analyse(sql, backend)
        datasets = [open_dataset(catalog, node._stored(catalog)) for node in inputs[: len(analysis.tables)]]
        for node, dataset in zip(inputs, datasets, strict=False):
            if node._document.get("_must_exist") and not dataset.exists():
                raise DataError(dataset.absence(node.name))
        named = [[name for owner, name in analysis.columns if owner in (table, None)] for table in analysis.tables]
        native = NativeQuery(datasets, named, partial(with_sources, sql, backend), analysis.ordered)
        return Whole(lambda *_: native.records(), analysis.ordered, direct=native.fill)


def query(sql: str, db_name: str | None = None) -> list[Record]:
    """The records of one SELECT over nodes, as they are now. A bare table name means the node in `db_name` first."""
    return [record for batch in query_batches(sql, db_name) for record in batch]


def query_batches(sql: str, db_name: str | None = None) -> Batches:
    from dataflow.engine.sql.analysis import analyse

    with driver_errors():
        catalog = current()
        named = [definitions.named(catalog, str(table), db_name=db_name) for table in analyse(sql).tables]
        nodes = [to_read(catalog, node) for node in named]
        snapshots = [reads.snapshot(catalog, node) for node in nodes]
        yield from _execute(sql, snapshots, [node["schema"] for node in nodes], Tally())


def _execute(sql: str, snapshots: Sequence[Snapshot], schemas: Sequence[Any], tally: Tally) -> Batches:
    from dataflow.engine.sql.execution import Source, execute

    sources = [Source(snapshot, schema or {}) for snapshot, schema in zip(snapshots, schemas, strict=True)]
    return execute(sql, sources, settings.project().spill, tally)

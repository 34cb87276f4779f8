from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mongoengine import StringField

from dataflow import settings
from dataflow.catalog import definitions, reads
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.engine.shapes import Shape, Tally, Whole
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.reading import refuse_undeclared
from dataflow.records.values import Record
from dataflow.stores.dataset import Batches, Snapshot
from dataflow.stores.mongodb.client import driver_errors


class SqlQueryNode(ComputeNode):
    """One SELECT, in DuckDB's dialect. Its tables are nodes, and they are its dependencies."""

    query = StringField(required=True)

    _methods = ()

    def _dependencies(self, catalog: Catalog) -> list[Document]:
        """The query's tables, in its order. Given dependencies say which node a name that fits two means."""
        from dataflow.engine.sql.analysis import analyse

        given = super()._dependencies(catalog)
        by_name = {name: node for node in given for name in (definitions.full_name(node), node["name"])}
        read = [by_name.get(name) or definitions.named(catalog, name) for name in map(str, analyse(self.query).tables)]
        if list(self._given_dependencies()) == self._document.get("dependency_ids"):
            return read  # those were read from the query as it was before this edit
        data_ids = {node.get("data_node_id") or node["_id"] for node in read}
        return read + [node for node in given if (node.get("data_node_id") or node["_id"]) not in data_ids]

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        from dataflow.engine.sql.analysis import analyse

        volatile = {"_volatile": "its SQL reads the clock"} if analyse(self.query).reads_clock else {}
        return super()._prepare(catalog, old, new) | volatile

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        from dataflow.engine.sql.analysis import analyse

        analysis = analyse(self.query)
        count = len(analysis.tables)

        def produce(snapshots: Sequence[Snapshot], tally: Tally) -> Batches:
            return _execute(self.query, snapshots, [node.schema for node in inputs[:count]], tally)

        return Whole(produce, analysis.ordered, snapshots=count)


def query(sql: str, db_name: str | None = None) -> list[Record]:
    """The records of one SELECT over nodes, as they are now. A bare table name means the node in `db_name` first."""
    return [record for batch in query_batches(sql, db_name) for record in batch]


def query_batches(sql: str, db_name: str | None = None) -> Batches:
    from dataflow.engine.sql.analysis import analyse

    with driver_errors():
        catalog = current()
        named = [definitions.named(catalog, str(table), db_name=db_name) for table in analyse(sql).tables]
        nodes = [refuse_undeclared(definitions.data_of(catalog, node)) for node in named]
        snapshots = [reads.snapshot(catalog, node) for node in nodes]
        yield from _execute(sql, snapshots, [node["schema"] for node in nodes], Tally())


def _execute(sql: str, snapshots: Sequence[Snapshot], schemas: Sequence[Any], tally: Tally) -> Batches:
    from dataflow.engine.sql.execution import Source, execute

    sources = [Source(snapshot, schema or {}) for snapshot, schema in zip(snapshots, schemas, strict=True)]
    return execute(sql, sources, settings.project().home / "spill", tally)

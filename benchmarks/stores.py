"""Copying from MongoDB to the SQL stores, and a join inside one, on servers with their default durability."""

import os
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

import xxhash

import dataflow
from benchmarks import records
from benchmarks.bulk import NO_ID
from benchmarks.harness import DB, Contender, Row, Work, database, measure
from tests.support.sql_servers import engine, execute, mysql_server, postgresql_server

FIELDS = "order_id, customer_id, cents, weight, status, sku, at"
JOIN = f"SELECT {FIELDS}, name, country FROM orders JOIN customers USING (customer_id)"
TITLES = {"postgresql": "PostgreSQL", "mysql": "MySQL"}


def url(backend: str) -> str:
    return os.environ[f"DATAFLOW_{backend.upper()}_URL"]


def table(name: str, backend: str) -> dataflow.DataNode:
    node = dataflow.DataNode.create(f"{backend}_{name}", dataset_name=name, db_name=DB, db_backend=backend)
    node.count()  # like its peers, it has its drivers imported before the clock starts
    return node


def dataflow_copy(backend: str) -> Work:
    made = {"dependency_ids": ["bench.orders"], "data_node_id": table("ours", backend)}
    return dataflow.WhereNode.create(f"to_{backend}", where={"absent": None}, **made).compute


def pandas_to_sql(backend: str) -> Work:
    import pandas as pd

    def work() -> None:
        frame = pd.DataFrame(list(db.orders.find({}, NO_ID, batch_size=10_000)))
        frame.to_sql("peer", target, index=False, chunksize=10_000)

    db, target = database(), engine(url(backend), DB, isolation_level=None)
    return work


def dlt_with_copy(backend: str) -> Work:
    """With CSV files, which it loads by COPY: its fastest way for records."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    import dlt

    def batches() -> Iterator[list[Any]]:
        cursor = db.orders.find({}, NO_ID, batch_size=10_000)
        while batch := cursor.to_list(10_000):
            yield batch

    db, address = database(), engine(url(backend), DB).url
    socket = address.query["host"]
    given = {"username": "postgres", "password": "unused", "database": DB, "host": "localhost"}
    destination = dlt.destinations.postgres({**given, "query": {"host": socket}})  # which overrides the host
    pipeline = dlt.pipeline("peer", tempfile.mkdtemp(dir="."), destination=destination, dataset_name="public")
    return lambda: pipeline.run(batches(), table_name="peer", loader_file_format="csv")


def dataflow_native_join(backend: str) -> Work:
    import sqlglot  # noqa: F401

    query = JOIN.replace("orders", f"{backend}_orders").replace("customers", f"{backend}_customers")
    made = {"engine": "native", "data_node_id": table("joined", backend)}
    return dataflow.SqlQueryNode.create(f"join_in_{backend}", query=query, **made).compute


def create_table_as(backend: str) -> Work:
    connection = engine(url(backend), DB).connect()
    return lambda: connection.exec_driver_sql(f"CREATE TABLE peer AS {JOIN}")


def digest(backend: str, name: str, fields: str) -> tuple[int, int]:
    def plain(value: Any) -> Any:
        return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value

    rows = execute(url(backend), DB, f"SELECT {fields} FROM {name}")
    return len(rows), sum(xxhash.xxh3_64_intdigest(repr(list(map(plain, row))).encode()) for row in rows)


def compare(
    work: str, backend: str, ours: Contender, result: str, fields: str, goals: dict[Contender, str]
) -> Iterator[Row]:
    """Each peer writes the table "peer", which must then hold what `result` does."""

    def timed(contender: Contender) -> Any:
        execute(url(backend), DB, "DROP TABLE IF EXISTS peer", *["CHECKPOINT"] * (backend == "postgresql"))
        return measure(contender, backend)

    print(work, flush=True)
    timing, expected = timed(ours), digest(backend, result, fields)
    for peer, goal in goals.items():
        yield Row(work, timing, {peer.__name__: timed(peer)}, goal)
        if not expected[0] or digest(backend, "peer", fields) != expected:
            raise SystemExit(f"{work}: {peer.__name__} and dataflow disagree")


def peers(count: int) -> Iterator[Row]:
    dataflow.DataNode.create("orders", db_name=DB).add(records.orders(count), replace=True)
    for backend, server, goals in (
        ("postgresql", postgresql_server, {pandas_to_sql: "3×", dlt_with_copy: "2×"}),
        ("mysql", mysql_server, {pandas_to_sql: "2×"}),
    ):
        with server(durable=True) as address, patch.dict(os.environ, {f"DATAFLOW_{backend.upper()}_URL": address}):
            execute(address, None, f"CREATE DATABASE {DB}")
            yield from compare(f"MongoDB to {TITLES[backend]}", backend, dataflow_copy, "ours", FIELDS, goals)
            for name, made in (("orders", records.orders(count)), ("customers", records.customers(count // 10))):
                table(name, backend).add(made)
                execute(address, DB, f"{'VACUUM ANALYZE' if backend == 'postgresql' else 'ANALYZE TABLE'} {name}")
            joined = dataflow_native_join, "joined", f"{FIELDS}, name, country", {create_table_as: "within 1.5×"}
            yield from compare(f"native join in {TITLES[backend]}", backend, *joined)

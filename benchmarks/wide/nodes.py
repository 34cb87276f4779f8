"""Times the jobs, with their inputs and their target in one store."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

import xxhash

import dataflow
from benchmarks.harness import DB, Row, Work, chosen, measure
from benchmarks.wide.drivers import DRIVERS
from benchmarks.wide.jobs import JOBS
from benchmarks.wide.shapes import PLAIN, SHAPES
from dataflow.engine import caches
from tests.support.sql_servers import execute, mysql_server, postgresql_server

_SERVERS = {"PostgreSQL": postgresql_server, "MySQL": mysql_server}
_MOST_COMPARED = 200_000  # records. Of a larger result, only the count is.


def data_node(store: str, name: str) -> Any:
    if store == "Parquet":
        return dataflow.FileNode.create(name, path=f"{name}.parquet")
    return dataflow.DataNode.create(name, db_name=DB, db_backend=store.lower())


def ours(store: str, shape: str, job: str, count: int) -> Work:
    shutil.rmtree(caches.root(), ignore_errors=True)
    DRIVERS[store]().drop("ours")  # so its libraries, like the script's, are imported before the clock starts
    dataflow.data_node("orders").find()
    target = data_node(store, "ours")
    if job == "add":
        made = list(SHAPES[shape].orders(count))
        return lambda: target.add(made)
    if job == "sql":
        import duckdb  # noqa: F401
        import pandas  # noqa: F401
    node, options, _, inputs = JOBS[job]
    sources = {"dependency_ids": list(inputs)} if inputs else {}
    return node.create("job", data_node_id=target, **sources, **options(list(SHAPES[shape].key))).compute


def script(store: str, shape: str, job: str, count: int) -> Work:
    driver = DRIVERS[store]()
    driver.drop("peer")
    if job == "add":
        made = list(SHAPES[shape].orders(count))
        return lambda: driver.write("peer", made)
    return lambda: driver.write("peer", JOBS[job].script(driver, SHAPES[shape].key))


def digest(store: str, name: str, job: str, whole: bool) -> tuple[int, int]:
    def plain(value: Any) -> Any:
        return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) and value.tzinfo else value

    def hashed(record: dict[str, Any]) -> int:
        fields = sorted((field, plain(value)) for field, value in record.items() if field not in hidden)
        return xxhash.xxh3_64_intdigest(repr(fields).encode())

    driver, hidden = DRIVERS[store](), () if job == "map_reduce" else ("_id", "orders_id", "customers_id")
    return driver.count(name), sum(map(hashed, driver.read(name, ids=True))) if whole else 0


@contextmanager
def serving(store: str) -> Iterator[None]:
    with ExitStack() as stack:
        if store in _SERVERS:
            url = stack.enter_context(_SERVERS[store](durable=True))
            stack.enter_context(patch.dict(os.environ, {DRIVERS[store].setting: url}))
            execute(url, None, f"CREATE DATABASE {DB}")
        yield


def timed(store: str, shape: str, jobs: Sequence[str], count: int) -> Iterator[Row]:
    kind = SHAPES[shape]
    for name, made in (("orders", kind.orders(count)), ("customers", kind.customers(count))):
        if kind.foreign or store == "Parquet":
            DRIVERS[store]().write(name, made)
        else:
            data_node(store, name).add(made)
        data_node(store, name)
    for job in jobs:
        work = f"{job}, {store}, {shape}, {kind.rows(count):,}"
        print(work, flush=True)
        row = Row(
            work, measure(ours, store, shape, job, count), {"a script": measure(script, store, shape, job, count)}, ""
        )
        found, expected = (digest(store, name, job, count <= _MOST_COMPARED) for name in ("ours", "peer"))
        if not found[0] or found != expected:
            raise SystemExit(f"{work}: the script and dataflow disagree")
        if node := dataflow.ComputeNode.find_by(name="job"):
            node.delete()
        dataflow.data_node("ours").delete()
        yield row
    for name in ("orders", "customers", "ours", "peer"):
        DRIVERS[store]().drop(name)
    for name in ("orders", "customers"):
        dataflow.data_node(name).delete()


def on_each_store(count: int, only: Sequence[str]) -> Iterator[Row]:
    for store in chosen(list(DRIVERS), only):
        jobs = chosen(["add", *JOBS], only)
        with serving(store):
            yield from timed(store, PLAIN, [job for job in jobs if (store, job) != ("Parquet", "add")], count)


def on_each_shape(count: int, only: Sequence[str]) -> Iterator[Row]:
    for shape in chosen(list(SHAPES), only):
        if jobs := [job for job in SHAPES[shape].jobs if job in chosen(["add", *JOBS], only)]:
            yield from timed("MongoDB", shape, jobs, count)

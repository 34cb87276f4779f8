"""Source, map, join and SQL group after a change, against each peer's rerun of the same pipeline."""

import random
from collections.abc import Callable, Iterator
from itertools import islice
from statistics import median
from typing import Any

from pymongo import DeleteOne, UpdateOne

import dataflow
from benchmarks import records
from benchmarks.bulk import NO_ID, load
from benchmarks.harness import DB, Row, Timing, Work, database, digest, measure

GROUP = "SELECT country, status, sum(cents) AS cents, count(*) AS orders FROM joined GROUP BY country, status"
STAGES = ("mapped", "joined", "grouped")


def define(source: Any) -> None:
    targets = {name: {"data_node_id": dataflow.DataNode.create(name, db_name=DB)} for name in STAGES}
    keys = {"key1": "customer_id", "key2": "customer_id"}
    dataflow.MapNode.create("mapped", dependency_ids=[source], function=records.with_dollars, **targets["mapped"])
    dataflow.JoinNode.create("joined", dependency_ids=["mapped", "bench.customers"], **keys, **targets["joined"])
    dataflow.SqlQueryNode.create("grouped", query=GROUP, **targets["grouped"])


def dataflow_compute(last: str, mode: str | None) -> Work:
    import duckdb  # noqa: F401 (like its peers, it has its libraries imported before the clock starts)
    import pandas  # noqa: F401
    import pyarrow.compute  # noqa: F401
    import sqlglot  # noqa: F401

    def work() -> None:
        steps = node.compute().steps
        if mode and {steps[name].mode for name in STAGES[:2]} != {mode}:
            raise SystemExit(f"expected {mode} steps, and got {list(steps.values())}")

    node = dataflow.compute_node(last)
    return work


def _insert(collection: Any, made: Iterator[dict[str, Any]]) -> None:
    while batch := list(islice(made, 10_000)):
        collection.insert_many(batch, ordered=False)


def _rerun(join: Callable[[Any], Iterator[dict[str, Any]]]) -> Work:
    """Each stage is the fastest peer at it, and writes its collection. The join comes in two ways."""
    import duckdb
    import pyarrow as pa
    from pymongoarrow.api import Schema, find_arrow_all

    def work() -> None:
        _insert(db.peer_mapped, map(records.with_dollars, db.orders.find({}, NO_ID, batch_size=10_000)))
        _insert(db.peer_joined, join(db))
        schema = Schema({"country": pa.string(), "status": pa.string(), "cents": pa.int64()})
        connection = duckdb.connect().register("joined", find_arrow_all(db.peer_joined, {}, schema=schema))
        rows = connection.execute(GROUP).fetchall()
        db.peer.insert_many(dict(zip(["country", "status", "cents", "orders"], row, strict=True)) for row in rows)

    db = database()
    for name in ("peer_mapped", "peer_joined", "peer"):
        db.drop_collection(name)
    return work


def pymongo_loops_and_duckdb() -> Work:
    def join(db: Any) -> Iterator[dict[str, Any]]:
        by_id = {customer["customer_id"]: customer for customer in db.customers.find({}, NO_ID)}
        orders = db.peer_mapped.find({}, NO_ID, batch_size=10_000)
        return ({**order, **match} for order in orders if (match := by_id.get(order["customer_id"])))

    return _rerun(join)


def pymongo_polars_and_duckdb() -> Work:
    from pymongoarrow.api import find_polars_all

    def join(db: Any) -> Iterator[dict[str, Any]]:
        left, right = (find_polars_all(db[name], {}, projection=NO_ID) for name in ("peer_mapped", "customers"))
        return left.join(right, on="customer_id").iter_rows(named=True)

    return _rerun(join)


def add(count: int, among: int) -> None:
    made = [{**order, "customer_id": random.randrange(among // 10)} for order in records.orders(max(count, 10))]
    dataflow.data_node("bench.orders").add(made[:count])


def update_or_delete(count: int) -> None:
    """As another program would: scattered, one record at a time."""
    orders = database().orders
    ids = random.sample([order["_id"] for order in orders.find({}, {"_id": 1}, batch_size=100_000)], count)
    writes = [DeleteOne({"_id": each}) for each in ids[: count // 2]]
    orders.bulk_write([*writes, *(UpdateOne({"_id": each}, {"$inc": {"cents": 1}}) for each in ids[count // 2 :])])


def changes(count: int) -> Iterator[Row]:
    random.seed(1)
    load(count)
    define("bench.orders")
    print("refresh", flush=True)
    rebuild = measure(dataflow_compute, "grouped", "full")
    timings = {}
    for work, goal, change in (
        ("100 records added", "50×, aim 100×", lambda: add(100, count)),
        ("1% added", "25×, aim 50×", lambda: add(count // 100, count)),
        ("1% updated or deleted by another program", "15×, aim 30×", lambda: update_or_delete(count // 100)),
    ):
        change()
        timings[work, goal] = measure(dataflow_compute, "grouped", "incremental")
    peers = {}
    for peer in (pymongo_loops_and_duckdb, pymongo_polars_and_duckdb):
        peers[peer.__name__] = measure(peer)
        if digest("peer") != digest("grouped") or digest("peer_joined") != digest("joined"):
            raise SystemExit(f"refresh: {peer.__name__} and dataflow disagree")
    yield Row("map, join and SQL group: rebuild", rebuild, peers, "")
    yield from (Row(f"refresh: {work}", timing, peers, goal) for (work, goal), timing in timings.items())
    database().orders.update_many({"order_id": {"$mod": [2, 0]}}, {"$inc": {"cents": 1}})
    half = measure(dataflow_compute, "grouped", None)
    yield Row("refresh: half the records changed", half, {"our rebuild": rebuild}, "within 1.2×")


def scaling(count: int) -> Iterator[Row]:
    """Map and join alone, by the median of three refreshes, each of 50 new records and 50 changed ones."""
    print("refresh, scaling", flush=True)
    random.seed(1)
    timings = []
    for size in (count // 2, count * 5):
        load(size)
        define("bench.orders")
        measure(dataflow_compute, "joined", "full")
        some = []
        for _ in range(3):
            add(50, size)
            database().orders.bulk_write(
                [UpdateOne({"_id": each}, {"$inc": {"cents": 1}}) for each in random.sample(range(size), 50)]
            )
            some.append(measure(dataflow_compute, "joined", "incremental"))
        timings.append(Timing(*map(median, zip(*some, strict=True))))
    yield Row(f"refresh of 100 records among {count * 5:,}", timings[1], {"a tenth": timings[0]}, "within 3×")

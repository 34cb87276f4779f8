"""Loading, joining, mapping and grouping many records."""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import dataflow
from benchmarks import records
from benchmarks.harness import DB, Row, Work, chosen, compare, database, digest, measure
from dataflow.engine import caches

NO_ID = {"_id": 0}
GROUP = "SELECT customer_id, sum(cents) AS cents FROM orders GROUP BY customer_id"


def load(count: int) -> None:
    for name, made in (("orders", records.orders(count)), ("customers", records.customers(count // 10))):
        dataflow.DataNode.create(name, db_name=DB).add(made, replace=True)


def target(name: str) -> dataflow.DataNode:
    """An empty node, and no caches, so that nothing can be fresh, unchanged or read already."""
    shutil.rmtree(caches.root(), ignore_errors=True)
    database().drop_collection(name)
    return dataflow.DataNode.create(name, db_name=DB)


def insert_all(made: Iterable[dict[str, Any]]) -> None:
    collection, made = database().peer, iter(made)
    while batch := list(islice(made, 10_000)):
        collection.insert_many(batch, ordered=False)


def dataflow_add(count: int) -> Work:
    node, made = target("added"), list(records.orders(count))
    return lambda: node.add(made)


def insert_many(count: int) -> Work:
    collection, made = database().peer, list(records.orders(count))
    return lambda: collection.insert_many(made, ordered=False)


def dataflow_join() -> Work:
    keys = {"key1": "customer_id", "key2": "customer_id"}
    sources = ["bench.orders", "bench.customers"]
    return dataflow.JoinNode.create("joined", dependency_ids=sources, data_node_id=target("joined"), **keys).compute


def lookup_and_out() -> Work:
    db = database()
    db.customers.aggregate([{"$out": "indexed_customers"}])
    db.indexed_customers.create_index("customer_id")
    lookup = {"from": "indexed_customers", "localField": "customer_id", "foreignField": "customer_id", "as": "match"}
    merge = {"$replaceWith": {"$mergeObjects": ["$match", "$$ROOT"]}}
    return lambda: db.orders.aggregate(
        [{"$lookup": lookup}, {"$unwind": "$match"}, merge, {"$unset": "match"}, {"$out": "peer"}]
    )


def pymongo_and_pandas() -> Work:
    import pandas as pd

    def work() -> None:
        left, right = (pd.DataFrame(list(db[name].find({}, NO_ID))) for name in ("orders", "customers"))
        insert_all(left.merge(right, on="customer_id").to_dict("records"))

    db = database()
    return work


def pymongo_join_loop() -> Work:
    def work() -> None:
        by_id = {customer["customer_id"]: customer for customer in db.customers.find({}, NO_ID)}
        orders = db.orders.find({}, NO_ID, batch_size=10_000)
        insert_all({**order, **match} for order in orders if (match := by_id.get(order["customer_id"])))

    db = database()
    return work


def pymongoarrow_and_polars() -> Work:
    from pymongoarrow.api import find_polars_all

    def work() -> None:
        left, right = (find_polars_all(db[name], {}, projection=NO_ID) for name in ("orders", "customers"))
        insert_all(left.join(right, on="customer_id").iter_rows(named=True))

    db = database()
    return work


def dataflow_map() -> Work:
    made = {"function": records.with_dollars, "data_node_id": target("mapped")}
    return dataflow.MapNode.create("mapped", dependency_ids=["bench.orders"], **made).compute


def pymongo_map_loop() -> Work:
    db = database()
    return lambda: insert_all(map(records.with_dollars, db.orders.find({}, NO_ID, batch_size=10_000)))


def dataflow_sql() -> Work:
    import duckdb  # noqa: F401 (like its peers, it has its libraries imported before the clock starts)
    import pandas  # noqa: F401
    import pyarrow.compute  # noqa: F401

    return dataflow.SqlQueryNode.create("grouped", query=GROUP, data_node_id=target("grouped")).compute


def group_and_out() -> Work:
    db = database()
    group = {"$group": {"_id": "$customer_id", "cents": {"$sum": "$cents"}}}
    return lambda: db.orders.aggregate([group, {"$set": {"customer_id": "$_id"}}, {"$out": "peer"}])


def pymongoarrow_and_duckdb() -> Work:
    import duckdb
    import pyarrow as pa
    from pymongoarrow.api import Schema, find_arrow_all

    def work() -> None:
        table = find_arrow_all(db.orders, {}, schema=Schema({"customer_id": pa.int64(), "cents": pa.int64()}))
        rows = duckdb.connect().register("orders", table).execute(GROUP).fetchall()
        insert_all({"customer_id": customer, "cents": cents} for customer, cents in rows)

    db = database()
    return work


def dataflow_large_join() -> Work:
    keys = {"key1": "order_id", "key2": "order_id", "prefix2": "again_"}
    sources = ["bench.orders", "bench.orders"]
    return dataflow.JoinNode.create("large", dependency_ids=sources, data_node_id=target("large"), **keys).compute


def peers(count: int, only: Sequence[str]) -> Iterator[Row]:
    joins = [lookup_and_out, pymongo_and_pandas, pymongo_join_loop, pymongoarrow_and_polars]
    works: dict[str, tuple[Any, ...]] = {
        "add": ("add into an empty node", "2×, aim 3×", dataflow_add, "added", [insert_many], count),
        "join": ("join with a tenth as many", "2×, aim 3×", dataflow_join, "joined", joins),
        "map": ("Python map", "2×, aim 3×", dataflow_map, "mapped", [pymongo_map_loop]),
        "sql": ("SQL group and sum", "1.5×, aim 2×", dataflow_sql, "grouped", [group_and_out, pymongoarrow_and_duckdb]),
    }
    load(count)
    return (compare(*works[name]) for name in chosen(list(works), only))


def scaling(count: int) -> Iterator[Row]:
    """Ten times the records, and a join of two inputs that are both past the memory limit."""
    print("scaling", flush=True)
    works = {"join": (dataflow_join, "joined"), "map": (dataflow_map, "mapped")}
    timings = []
    for size in (count, count * 10):
        load(size)
        timings.append({name: measure(work) for name, (work, _) in works.items()})
        if any(database()[result].count_documents({}) != size for _, result in works.values()):
            raise SystemExit("scaling: a result has the wrong number of records")
        if size == count:
            large = measure(dataflow_large_join)
            if digest("large")[0] != count:
                raise SystemExit("the large join has the wrong number of records")
            yield Row("join of two inputs past the memory limit", large, {}, "completes")
    for name in works:
        yield Row(f"{name}, ten times the records", timings[1][name], {"a tenth": timings[0][name]}, "within 12×")

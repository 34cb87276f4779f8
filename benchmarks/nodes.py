"""The newest record of each key, and upserts."""

from collections.abc import Iterator
from typing import Any

from pymongo import ReplaceOne

import dataflow
from benchmarks import records
from benchmarks.bulk import target
from benchmarks.harness import DB, Row, Work, compare, database


def dataflow_newest() -> Work:
    keys = {"id_key": "customer_id", "date_key": "at"}
    return dataflow.NewestNode.create(
        "newest", dependency_ids=["bench.orders"], data_node_id=target("newest"), **keys
    ).compute


def sort_group_and_out() -> Work:
    db = database()
    group = {"$group": {"_id": "$customer_id", "newest": {"$last": "$$ROOT"}}}
    return lambda: db.orders.aggregate(
        [{"$sort": {"at": 1}}, group, {"$replaceWith": "$newest"}, {"$out": "peer"}], allowDiskUse=True
    )


def held(count: int) -> Iterator[dict[str, Any]]:
    """An earlier version of every second order."""
    return ({**order, "status": "new"} for order in records.orders(count) if order["order_id"] % 2)


def dataflow_upsert(count: int) -> Work:
    database().drop_collection("upserted")
    node, made = dataflow.UpsertNode.create("upserted", db_name=DB, index_key="order_id"), list(records.orders(count))
    node.add(held(count))
    return lambda: node.add(made)


def bulk_write(count: int) -> Work:
    collection, made = database().peer, list(records.orders(count))
    collection.insert_many(held(count))
    collection.create_index("order_id")
    return lambda: collection.bulk_write(
        [ReplaceOne({"order_id": order["order_id"]}, order, upsert=True) for order in made], ordered=False
    )


def peers(count: int) -> Iterator[Row]:
    dataflow.DataNode.create("orders", db_name=DB).add(records.orders(count), replace=True)
    yield compare("newest order of each customer", "2×", dataflow_newest, "newest", [sort_group_and_out])
    yield compare("upsert, half of them replacing", "within 1.2×", dataflow_upsert, "upserted", [bulk_write], count)

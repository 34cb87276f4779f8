"""Each node type, beside the plain script for the same job. A script gives its records; the caller writes them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from operator import itemgetter
from typing import Any, NamedTuple

import dataflow
from benchmarks.records import with_dollars

Record = dict[str, Any]
KEPT = ["order_id", "cents", "status"]


class Job(NamedTuple):
    node: type
    options: Callable[[list[str]], Record]  # for a key
    script: Callable[[Any, Sequence[str]], Iterable[Record]]  # for a driver and a key
    inputs: tuple[str, ...] = ("orders",)


def cents_by_customer(order: Record) -> Iterator[tuple[Any, int]]:
    yield order["customer_id"], order["cents"]


def total(key: Any, values: list[int]) -> int:
    return sum(values)


def running_total(orders: Any) -> Iterator[Record]:
    return _running(orders.stream(fields=["order_id", "cents"]))


def _running(orders: Iterable[Record]) -> Iterator[Record]:
    so_far = 0
    for order in orders:
        so_far += order["cents"]
        yield {"order_id": order["order_id"], "so_far": so_far}


def _join(store: Any, key: Sequence[str]) -> Iterator[Record]:
    key_of, table = itemgetter(*key), defaultdict(list)
    for customer in store.read("customers"):
        table[key_of(customer)].append(customer)
    return ({**order, **match} for order in store.read("orders") for match in table.get(key_of(order), ()))


def _newest(store: Any, key: Sequence[str]) -> Iterable[Record]:
    key_of, newest = itemgetter(*key), {}
    for order in store.read("orders"):
        held = newest.get(found := key_of(order))
        if held is None or order["at"] >= held["at"]:
            newest[found] = order
    return newest.values()


def _drop_while(store: Any, key: Sequence[str]) -> Iterator[Record]:
    key_of, groups = itemgetter(*key), defaultdict(list)
    for order in store.read("orders"):
        groups[key_of(order)].append(order)
    for group in groups.values():
        group.sort(key=itemgetter("at"))
        if kept := [at for at, order in enumerate(group) if order["status"] != "void"]:
            yield from group[kept[0] : kept[-1] + 1]


def _sums(store: Any, key: Sequence[str]) -> Counter[Any]:
    key_of, sums = itemgetter(*key), Counter[Any]()
    for order in store.read("orders", [*key, "cents"]):
        sums[key_of(order)] += order["cents"]
    return sums


def _sql(store: Any, key: Sequence[str]) -> Iterator[Record]:
    for found, cents in _sums(store, key).items():
        yield dict(zip(key, found if len(key) > 1 else [found], strict=True), cents=cents)


JOBS = {
    "where": Job(
        dataflow.WhereNode, lambda _: {"where": {"status": "paid"}}, lambda store, _: store.read("orders", (), "paid")
    ),
    "select_keys": Job(dataflow.SelectKeysNode, lambda _: {"keys": KEPT}, lambda store, _: store.read("orders", KEPT)),
    "map": Job(
        dataflow.MapNode, lambda _: {"function": with_dollars}, lambda store, _: map(with_dollars, store.read("orders"))
    ),
    "to_time": Job(
        dataflow.ToTimeNode,
        lambda _: {"keys": ["seen"]},
        lambda store, _: ({**order, "seen": datetime.fromisoformat(order["seen"])} for order in store.read("orders")),
    ),
    "merge": Job(
        dataflow.MergeNode,
        lambda _: {"merge_key": "turn", "merge_values": [0, 1]},
        lambda store, _: ({**order, "turn": turn} for turn in (0, 1) for order in store.read("orders")),
        ("orders", "orders"),
    ),
    "join": Job(dataflow.JoinNode, lambda key: {"key1": key, "key2": key}, _join, ("orders", "customers")),
    "newest": Job(dataflow.NewestNode, lambda key: {"id_key": key, "date_key": "at"}, _newest),
    "drop_while": Job(
        dataflow.DropWhileNode,
        lambda key: {"id_key": key, "sort_by": "at", "field": "status", "op": "eq", "value": "void"},
        _drop_while,
    ),
    "map_reduce": Job(
        dataflow.MapReduceNode,
        lambda _: {"map": cents_by_customer, "reduce": total},
        lambda store, key: ({"_id": found, "value": cents} for found, cents in _sums(store, key).items()),
    ),
    "sql": Job(
        dataflow.SqlQueryNode,
        lambda key: {"query": f"SELECT {', '.join(key)}, sum(cents) AS cents FROM orders GROUP BY ALL"},
        _sql,
        (),
    ),
    "function": Job(
        dataflow.FunctionNode,
        lambda _: {"function": running_total},
        lambda store, _: _running(store.read("orders", ["order_id", "cents"])),
    ),
}

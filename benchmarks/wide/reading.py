"""A data node's methods against the driver. Each side gives a small summary of its result, and those must agree."""

from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dataflow
from benchmarks import records
from benchmarks.harness import DB, Row, Work, database, measure
from benchmarks.wide.scripts import read

_PAGES, _PAGE = 100, 100
_DEAR = {"status": "paid", "cents": {">=": 50_000}}
_DEAR_IN_MONGODB = {"status": "paid", "cents": {"$gte": 50_000}}


def ends(found: list[Any]) -> Any:
    return len(found), found[0]["order_id"], found[-1]["order_id"]


def total(found: Iterable[Any]) -> int:
    return sum(record["cents"] for record in found)


def our_pages(node: Any) -> Any:
    found, cursor = node.page(size=_PAGE)
    while cursor and len(found) < _PAGES * _PAGE:
        more, cursor = node.page(size=_PAGE, cursor=cursor)
        found += more
    return ends(found)


def their_pages(db: Any) -> Any:
    found: list[Any] = []
    while len(found) < _PAGES * _PAGE:
        after = {"_id": {"$gt": found[-1]["_id"]}} if found else {}
        if not (more := list(db.orders.find(after, sort=[("_id", 1)], limit=_PAGE))):
            break
        found += more
    return ends(found)


def their_table(db: Any) -> Any:
    from pymongoarrow.api import find_arrow_all

    return find_arrow_all(db.orders, {}, projection={"_id": 0})


def their_schema(db: Any) -> Any:
    return sorted(name for name, _ in Counter((name, type(value)) for each in read(db) for name, value in each.items()))


def their_history(db: Any, new: list[Any]) -> int:
    newest = {each["order_id"]: each for each in read(db, "peer_history").sort("at")}
    kept = [each for each in new if {**newest.get(each["order_id"], {}), "at": each["at"]} != each]
    return len(db.peer_history.insert_many(kept, ordered=False).inserted_ids)


METHODS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "all": (lambda node: ends(node.all()), lambda db: ends(list(read(db)))),
    "stream": (lambda node: total(node.stream()), lambda db: total(read(db))),
    "all(sort)": (
        lambda node: ends(node.all(sort={"weight": -1})),
        lambda db: ends(list(read(db).sort("weight", -1).allow_disk_use(True))),
    ),
    "page": (our_pages, their_pages),
    "count": (lambda node: node.count(), lambda db: db.orders.count_documents({})),
    "count(where)": (lambda node: node.count(_DEAR), lambda db: db.orders.count_documents(_DEAR_IN_MONGODB)),
    "to_arrow": (lambda node: node.to_arrow().shape, lambda db: their_table(db).shape),
    "to_pandas": (lambda node: node.to_pandas().shape, lambda db: their_table(db).to_pandas().shape),
    "infer_schema": (lambda node: sorted(node.infer_schema()), their_schema),
    "SnapshotNode.add": (lambda node, new: node.add(new), their_history),
    "clear(where)": (lambda node: node.clear(_DEAR), lambda db: db.peer.delete_many(_DEAR_IN_MONGODB).deleted_count),
}


def a_day_later(count: int) -> list[Any]:
    """The orders of `history`, of which a tenth have changed."""
    changed = (each | {"cents": each["cents"] + (each["order_id"] % 10 == 0)} for each in records.orders(count))
    return [each | {"at": each["at"].replace(year=2025)} for each in changed]


def contender(method: str, side: int, count: int) -> Work:
    if method.startswith("to_"):
        import pandas  # noqa: F401
        import pyarrow.compute  # noqa: F401
        import pymongoarrow.api  # noqa: F401
    more = [a_day_later(count // 10)] if method == "SnapshotNode.add" else []
    subject = database() if side else dataflow.data_node("history" if more else "orders")
    subject.command("ping") if side else subject.find()
    return lambda: Path(f"result{side}").write_text(repr(METHODS[method][side](subject, *more)))


def timed(method: str, count: int) -> tuple[Row, str, str]:
    """The row, and each side's summary."""
    db, rows = database(), count
    if method == "SnapshotNode.add":
        rows //= 10
        history = dataflow.SnapshotNode.create("history", db_name=DB, index_key="order_id", updated_at_key="at")
        history.add(records.orders(rows))
        db.history.aggregate([{"$out": "peer_history"}])
        db.peer_history.create_index("order_id")
    if method == "clear(where)":
        db.orders.aggregate([{"$out": "peer"}])
    print(work := f"`{method}`, {rows:,}", flush=True)
    ours, theirs = (measure(contender, method, side, count) for side in (0, 1))
    return Row(work, ours, {"the driver": theirs}, ""), Path("result0").read_text(), Path("result1").read_text()

"""Orders of several shapes. Each has the fields that the jobs use, and whatever makes it odd."""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks import records

Record = dict[str, Any]


class Shape(NamedTuple):
    jobs: tuple[str, ...]  # those that it bears on
    change: Callable[[Record], Record] = dict  # of an order, and of a customer
    fewer: int = 1  # large records are that many times fewer
    key: tuple[str, ...] = ("customer_id",)
    matches: int = 1  # customers with each key
    foreign: bool = False  # written by another program, with ObjectIds

    def orders(self, count: int) -> Iterator[Record]:
        for order in records.orders(self.rows(count)):
            yield self.change({**order, "seen": order["at"].isoformat()})

    def customers(self, count: int) -> Iterator[Record]:
        for customer in records.customers(self.rows(count) // 10):
            yield from (self.change({**customer, "branch": branch}) for branch in range(self.matches))

    def rows(self, count: int) -> int:
        return max(10, count // self.fewer)


def _wide(record: Record) -> Record:
    number = record.get("order_id")
    return record if number is None else record | {f"f{n}": f"v{number % 999}" if n % 2 else n for n in range(192)}


def _deep(record: Record) -> Record:
    inner: Any = record.get("cents")
    for level in range(12):
        inner = {"level": level, "inner": [inner] if level % 3 else inner}
    return record | {"detail": inner} if "order_id" in record else record


def _large(record: Record) -> Record:
    number = record.get("order_id")
    return record if number is None else record | {"body": random.Random(number).randbytes(25_000).hex()}


def _text_key(record: Record) -> Record:
    return record | {"customer_id": f"customer-{record['customer_id']:09}@example.com"}


def _compound_key(record: Record) -> Record:
    number, region = divmod(record["customer_id"], 20)
    return record | {"customer_id": number, "region": f"region {region}"}


def _skewed(record: Record) -> Record:
    return record | {"customer_id": 0} if record.get("order_id", 0) % 2 else record


_PASSING = ("add", "where", "map", "join", "newest", "sql")
_KEYED = ("join", "newest", "drop_while", "sql")
PLAIN = "8 fields"
SHAPES = {
    PLAIN: Shape(()),
    "200 fields": Shape(_PASSING, _wide, fewer=10),
    "20 levels deep": Shape(_PASSING, _deep, fewer=4),
    "50 KB records": Shape(_PASSING, _large, fewer=200),
    "text keys": Shape(_KEYED, _text_key),
    "compound keys": Shape(_KEYED, _compound_key, key=("region", "customer_id")),
    "ObjectIds": Shape(("where", "map", "join", "newest", "sql"), foreign=True),
    "one key has half": Shape((*_KEYED, "map_reduce"), _skewed),
    "many to many": Shape(("join",), fewer=10, matches=10),
}

import json
from datetime import datetime
from decimal import Decimal
from itertools import cycle
from pathlib import Path

import pytest
from bson import ObjectId

import dataflow
from dataflow.engine.parts import buckets
from dataflow.engine.workers import pace
from dataflow.stores.mongodb import tracing
from dataflow.stores.sql import staging
from tests.support.stores import BACKENDS, emptied

PLACES = [*BACKENDS, "file"]


class Place:
    """Makes sources and targets in one store."""

    def __init__(self, backend, request, monkeypatch):
        self.is_file, self.is_sql = backend == "file", backend in ("postgresql", "mysql")
        self.options = {} if self.is_file else emptied(backend, request, monkeypatch)

    def node(self, name):
        if self.is_file:
            return dataflow.FileNode.create(name, path=f"{name}.jsonl")
        return dataflow.DataNode.create(name, **self.options)

    def source(self, name, records):
        """The node, and the records as it should give them back."""
        node = self.node(name)
        if self.is_file:
            Path(f"{name}.jsonl").write_text("".join(json.dumps(each, default=_extended) + "\n" for each in records))
        else:
            node.add(records, replace=True)
        names = dict.fromkeys(name for record in records for name in record) if self.is_sql else {}
        return node, [names | record for record in records]

    def assert_same(self, found, expected, ordered=True):
        """1 equals 1.0 but not True. In SQL, a missing field equals None."""
        arranged = list if ordered else sorted
        found, expected = (
            arranged(_spelt({k: v for k, v in each.items() if v is not None or not self.is_sql}) for each in records)
            for records in (found, expected)
        )
        assert found == expected


def _extended(value):
    return {"$date": value.isoformat()} if isinstance(value, datetime) else {"$numberDecimal": str(value)}


def _spelt(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_spelt(value[name])}" for name in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelt, value)) + "]"
    if isinstance(value, ObjectId):  # SQL keeps its text
        return repr(str(value))
    return "/".join(map(str, value.as_integer_ratio())) if type(value) in (int, float, Decimal) else repr(value)


@pytest.fixture(params=PLACES)
def place(request, project, monkeypatch):
    return Place(request.param, request, monkeypatch)


@pytest.fixture(params=PLACES)
def other_place(request, project, monkeypatch):
    return Place(request.param, request, monkeypatch)


@pytest.fixture
def compute(monkeypatch):
    """Computes a node, by turns plainly, spilling, in parallel, and both. Gives its records.

    The parent chooses the path and the number of buckets, so the workers need not see these settings.
    """
    ways = cycle([(1, buckets.MEMORY_BYTES), (1, 5000), (2, buckets.MEMORY_BYTES), (2, 5000)])
    monkeypatch.setattr(tracing, "LEAST_CARRIED_BYTES", 0)
    monkeypatch.setattr(staging, "LEAST_COPIED_ROWS", 0)
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 0)
    monkeypatch.setattr(pace, "QUICK_SECONDS", 1e-9)

    def compute(node):
        jobs, memory = next(ways)
        monkeypatch.setattr(buckets, "MEMORY_BYTES", memory)
        node.compute(jobs=jobs)
        return node.all()

    return compute

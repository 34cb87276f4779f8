import sys
from functools import partial

import pytest

from dataflow.code.fields import fields_read


def pairs(record, scale=1):
    """Of each record."""
    other = scale
    yield other, record["k"], record.get("n"), record.get("m", 0)


def rebound(record):
    record = {"a": record["a"]}
    return record["a"]


class Type:
    def compute_record(self, record):
        return {"self": self["x"], "n": record["n"]}


@pytest.mark.parametrize(
    ("function", "fields"),
    [
        (pairs, ["k", "m", "n"]),
        (partial(pairs, scale=2), ["k", "m", "n"]),
        (Type().compute_record, ["n"]),
        (lambda row, other: (other["x"], row["a"]["b"], row["row"]), ["a", "row"]),
    ],
)
def test_constant_names_are_found(function, fields):
    assert fields_read(function) == fields


@pytest.mark.parametrize(
    "function",
    [
        lambda record: record,
        lambda record: {**record, "b": record["a"]},
        lambda record: (record["a"], len(record)),
        lambda record: (record, record["a"]),
        lambda record: record["a"] if "b" in record else None,
        lambda record, name="a": record[name],
        lambda record, name="a": record["a" + name],
        lambda record, name="a": record.get("a" + name),
        lambda record, name="a": record.get("a" if name else "b"),
        lambda record: record.pop("a"),
        lambda record: record["_id"],
        lambda record: (record["a"], lambda: record),
        lambda record: (record["a"], [record for _ in "ab"]),
        lambda record: (record["a"], locals()),
        lambda record: (record["a"], sys._getframe().f_locals),
        lambda record, frame=None: (record["a"], frame.query("x in @record")),
        lambda *records: records[0]["a"],
        lambda record: 1,
        partial(pairs, {}),
        rebound,
        dict,
    ],
)
def test_any_other_use_needs_the_whole_record(function):
    assert fields_read(function) is None

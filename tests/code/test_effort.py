import os
import time
from datetime import datetime
from functools import partial

import pytest

from dataflow.code.effort import is_quick

RATE = 1.2
TABLE = {"a": time.sleep}


def tags(record, weight=1):
    for tag in record["tags"]:
        if tag:
            yield tag.lower(), weight


def collatz(record):
    number = record["n"]
    while number > 1:
        number = number * 3 + 1 if number % 2 else number // 2


def with_a_helper(record):
    def halved(number):
        while number > 1:
            number //= 2

    halved(record["n"])


def importing(record):
    import time

    time.sleep(1)


def closing_over(value):
    return lambda record: value(record)


@pytest.mark.parametrize(
    "function",
    [
        tags,
        partial(tags, weight=2),
        lambda record: {**record, "gross": round(record["net"] * RATE, 2)},
        lambda record: {"at": datetime.fromisoformat(record["at"]), "all": [len(each) for each in record]},
        lambda key, values: sum(values) / len(values),
        closing_over(dict),
    ],
)
def test_picking_and_combining_values_is_quick(function):
    assert is_quick(function)


@pytest.mark.parametrize(
    "function",
    [
        collatz,
        with_a_helper,
        importing,
        lambda record: time.sleep(1),
        lambda record: tags(record),
        lambda record: TABLE["a"](1),
        lambda record: [os.stat(each) for each in record],
        lambda record: sum(range(10**9)),
        lambda record: open(record["path"]).read(),  # noqa: SIM115
        lambda record, wait=time.sleep: wait(1),
        partial(tags, weight=time.sleep),
        closing_over(time.sleep),
        "text".join,
    ],
)
def test_anything_else_may_be_slow(function):
    assert not is_quick(function)

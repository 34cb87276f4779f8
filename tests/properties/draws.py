"""Random records and options. The pools are small, so that keys repeat and values tie."""

import os
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

from hypothesis import Phase, given, settings, strategies

TIMES = [datetime(2024, 3, 1, tzinfo=UTC) + timedelta(milliseconds=step) for step in (0, 1, 750, 86_400_000)]
POOLS = {
    "int": [-1, 0, 1, 2, 10, 2**53 + 1],
    "float": [-0.5, 0.0, 1.0, 2.0, 0.1, 2.0**53],
    "decimal": [Decimal("1"), Decimal("2.00"), Decimal("0.1"), Decimal("-0.5")],
    "text": ["", "1", "a", "A", "a ", "ab", "b", "é", "%", "😀"],
    "flag": [True, False],
    "time": TIMES,
    "tags": [[], [1], [1, 2], ["a", 1], [True], [None], [[1]], [{"x": 1}, {"x": "a"}]],
    "doc": [{}, {"x": 1}, {"x": "a", "y": 2}, {"y": 2, "x": "a"}, {"x": None}, {"x": True}, {"x": 2.5, "y": {"z": 1}}],
    "No. of items": [0, 1, 2],
}
SCALARS = [value for name in ("int", "float", "decimal", "text", "flag", "time") for value in POOLS[name]]
SORTABLE = ["int", "float", "decimal", "text", "flag", "time", "No. of items", "mixed", "doc.x", "doc.y.z", "tags.1.x"]
PATHS = [*SORTABLE, "tags", "doc", "tags.0", "tags.x", "absent"]


def seeded(examples):
    """Gives the test a `draw`, a Random that is seeded by the test's name and a number, that many times."""
    randoms = strategies.integers().map(lambda number: Random(f"{os.environ['PYTEST_CURRENT_TEST']} {number}"))
    run = settings(max_examples=examples, phases=[Phase.generate])
    return lambda test: run(given(draw=randoms)(test))


def records(draw, mixed, count=None):
    """Numbered by `n`. The field "mixed" holds values of any type if `mixed`, and else only text."""
    pools = POOLS | {"mixed": SCALARS if mixed else POOLS["text"]}
    made = [
        {"n": n} | {name: draw.choice([*pool, None]) for name, pool in pools.items() if draw.random() < 0.9}
        for n in range(count or draw.randint(15, 40))
    ]
    draw.choice(made).update({name: pool[-1] for name, pool in pools.items()})  # so that every path exists
    return made


def where(draw):
    return {path: _wanted(draw, path) for path in draw.sample(PATHS, draw.choice([1, 1, 1, 2]))}


def sort(draw):
    return {path: draw.choice([1, -1]) for path in draw.sample([*SORTABLE, "tags", "tags.0"], draw.randint(1, 3))}


def fields(draw):
    return draw.sample(["n", "int", "text", "flag", "tags", "mixed", "No. of items", "doc.x", "doc.y.z"], 3)


def key(draw):
    return draw.choice([draw.choice(PATHS[:-2]), draw.sample(["flag", "No. of items", "doc.x", "time"], 2)])


def _wanted(draw, path):
    def scalar():
        return draw.choice(POOLS[path] if path in SORTABLE and path in POOLS and draw.random() < 0.7 else SCALARS)

    def some():
        return [draw.choice([scalar(), scalar(), None, *draw.sample(POOLS["tags"] + POOLS["doc"], 1)]) for _ in "ab"]

    def bound():
        return {draw.choice(["<", "<=", ">", ">="]): scalar()}

    patterns = {draw.choice(["~", "~*"]): draw.choice(["a", "^a$", "^$", "É", r"\d", "%", "a|b", "^.$"])}
    sets = {draw.choice(["@>", "<@"]): draw.sample([1, 2, 1.0, "a", True, None, [1]], draw.randint(0, 3))}
    usual = [scalar(), None, some(), [], {"!=": scalar()}, {"!=": None}, {"!=": some()}, bound(), bound() | bound()]
    return draw.choice(
        usual + [patterns] * (5 if path in ("text", "mixed") else 1) + [sets] * (9 * (path == "tags") + 1)
    )

"""Large graphs of small nodes. Each is timed against one a quarter of its size, so 4 times as long is linear."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import Any

import dataflow
from benchmarks.graphs import seed, step
from benchmarks.harness import Row, Timing, Work, database, measure
from dataflow.catalog.catalog import current
from dataflow.cli.main import main

LAST = "last"


def chain(size: int, source: Any) -> None:
    for number in range(1, size + 1):
        source = dataflow.map(source, name=LAST if number == size else f"link_{number}")(step)


def diamonds(size: int, top: Any) -> None:
    for number in range(1, size + 1):
        sides = [dataflow.map(top, name=f"{side}_{number}")(step) for side in ("left", "right")]
        name = LAST if number == size else f"bottom_{number}"
        top = dataflow.JoinNode.create(name, dependency_ids=sides, key1="id", key2="id")


SHAPES: dict[str, tuple[Callable[[int, Any], None], int]] = {"chain": (chain, 1000), "diamonds": (diamonds, 300)}
COMMANDS = {
    "first computed": "compute last",
    "computed when fresh": "compute last",
    "planned when fresh": "plan last",
    "planned after a change": "plan last",
    "recomputed": "compute last",
    "listed": "ls",
    "drawn as SVG": "graph -o graph.svg",
    "drawn as PNG": "graph -o graph.png",
    "dumped": "dump last graph.zip",
    "restored": "restore graph.zip",
}


def defining(shape: str, size: int) -> Work:
    source = dataflow.DataNode.create("seed")
    source.add(seed(0), replace=True)
    return lambda: SHAPES[shape][0](size, source)


def command(words: str) -> Work:
    def work() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            if main(["-q", *words.split()]):
                raise SystemExit(f"`dataflow {words}` failed")

    current()
    return work


def timings(shape: str, size: int) -> Iterator[tuple[str, Timing]]:
    for work in ("defined", "defined again"):
        yield work, measure(defining, shape, size)
    for work, words in COMMANDS.items():
        if work == "planned after a change":
            dataflow.data_node("seed").add(seed(1), replace=True)
        if work == "restored":
            empty_the_project()
        yield work, measure(command, words)
    if dataflow.compute_node(LAST).all(sort={"id": 1}) != [each | {"steps": size} for each in seed(1)]:
        raise SystemExit(f"{shape}: the last node holds the wrong records")
    empty_the_project()


def empty_the_project() -> None:
    database().client.drop_database("main")
    for name in ("nodes", "states", "watches"):
        current().collection(name).delete_many({})


def growth(share: float = 1) -> Iterator[Row]:
    for shape, (_, most) in SHAPES.items():
        size = int(most * share)
        print(shape, flush=True)
        small = dict(timings(shape, size // 4))
        for work, timing in timings(shape, size):
            yield Row(f"{shape} of {size:,}, {work}", timing, {f"of {size // 4}": small[work]}, "within 5×")

"""Many small nodes, where the cost is the bookkeeping."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

import dataflow
from benchmarks.harness import DB, Row, Timing, Work, compare, database

NODES = 200
FRESH_NODES = 1000
SHAPES = {"in a chain": 1, "in 20 chains": 20, "side by side": NODES}  # by the number of chains


def step(record: dict[str, Any]) -> dict[str, Any]:
    return {**record, "steps": record["steps"] + 1}


def seed(version: int) -> list[dict[str, Any]]:
    return [{"id": number, "steps": 0, "version": version} for number in range(10)]


def dataflow_graph(chains: int) -> Work:
    source = dataflow.DataNode.create("seed", db_name=DB)
    source.add(seed(0), replace=True)
    nodes: list[Any] = []
    for number in range(NODES):
        name = f"node_{chains}_{number}"
        parent = nodes[number - chains] if number >= chains else source
        target = dataflow.DataNode.create(name, db_name=DB)
        nodes.append(dataflow.MapNode.create(name, dependency_ids=[parent], data_node_id=target, function=step))
    subprocess.run([sys.executable, "-m", "dataflow", "-q", "compute", *(node.name for node in nodes)], check=True)
    source.add(seed(1), replace=True)

    def work() -> None:
        if {step.state for step in dataflow.compute(*nodes[-chains:]).steps.values()} != {"computed"}:
            raise SystemExit("not every node was computed")

    return work


def rebuild(db: Any, chains: int, number: int) -> None:
    """A peer's node does the least that it could: it keeps no books, and its write is not atomic."""
    source = f"peer_{number - chains}" if number >= chains else "seed"
    target = db["peer" if number == NODES - 1 else f"peer_{number}"]
    made = [step(record) for record in db[source].find({}, {"_id": 0})]
    target.drop()
    target.insert_many(made)


def bare_loop(chains: int) -> Work:
    db = database()
    return lambda: [rebuild(db, chains, number) for number in range(NODES)]


def luigi(chains: int) -> Work:
    import luigi

    db, folder = database(), Path(tempfile.mkdtemp(dir="."))

    class Node(luigi.Task):
        number = luigi.IntParameter()

        def requires(self) -> list[Any]:
            return [Node(self.number - chains)] if self.number >= chains else []

        def output(self) -> Any:
            return luigi.LocalTarget(folder / str(self.number))

        def run(self) -> None:
            rebuild(db, chains, self.number)
            (folder / str(self.number)).touch()

    last = [Node(number) for number in range(NODES - chains, NODES)]
    return lambda: luigi.build(last, local_scheduler=True, log_level="ERROR")


def dagster(chains: int) -> Work:
    import dagster

    def asset(number: int) -> Any:
        parents = [f"node_{number - chains}"] if number >= chains else []
        return dagster.asset(name=f"node_{number}", deps=parents)(lambda: rebuild(db, chains, number))

    db, assets = database(), list(map(asset, range(NODES)))
    sys.setrecursionlimit(10_000)
    return lambda: dagster.materialize(assets, run_config={"loggers": {"console": {"config": {"log_level": "ERROR"}}}})


def stale() -> Iterator[Row]:
    for shape, chains in SHAPES.items():
        work, last = f"{NODES} stale ten-record nodes, {shape}", f"node_{chains}_{NODES - 1}"
        yield compare(work, "2×, aim 3×", dataflow_graph, last, [luigi, dagster, bare_loop], chains, against=luigi)


def fresh(each: bool) -> Iterator[Row]:
    """Whole commands, by the median of several runs, on a chain of maps with one function, or with one `each`."""
    lines = ["import dataflow", "last = dataflow.DataNode.create('seed')", f"last.add({seed(0)}, True)"]
    for number in range(FRESH_NODES):
        if number == 0 or each:
            lines += [f"def step_{number}(record):", f"    return {{**record, 'steps': {number}}}"]
        lines += [f"last = dataflow.map(last, name='node_{number}')(step_{number * each})"]
    Path("chain.py").write_text("\n".join(lines))
    command = [str(Path(sys.executable).with_name("dataflow")), "compute", f"node_{FRESH_NODES - 1}"]
    _seconds([*command, "-f", "chain.py"])
    pairs = [(_seconds(command), _seconds([sys.executable, "-c", "import mongoengine"])) for _ in range(9)]
    ours, baseline = (Timing(median(seconds), 0) for seconds in zip(*pairs, strict=True))
    work = f"`dataflow compute`, {FRESH_NODES:,} fresh nodes, {'a function each' if each else 'one function'}"
    yield Row(work, ours, {"import mongoengine": baseline}, "within 3×, aim 2×")


def _seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started

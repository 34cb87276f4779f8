"""The console's pages in a real browser, from the request to the painted page, on a large catalog."""

import random
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import dataflow
from benchmarks.harness import DB, Row, Timing
from benchmarks.records import orders
from dataflow.catalog.catalog import current
from dataflow.workflows import queue, schedules
from dataflow.workflows.clock import Cron
from tests.support.console import CHROMIUM, chromium, serving

_SOURCES = 20
_PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def pages(records: int, nodes: int = 1000, runs: int = 10_000) -> Iterator[Row]:
    """Each time is of a page's first visit to a console that has just started, so no cache of ours is warm."""
    if not CHROMIUM:
        raise SystemExit("the console's benchmark needs Chromium on the PATH")
    last, whole = _graph(nodes, records)
    _history(whole, runs)
    second = "under 1 s"
    visits = [
        (f"graph of {nodes:,} nodes", "/", {}, f"#box-{nodes - 1}", second),
        ("lineage", "/", {"name": last}, ".box.focus", second),
        (f"node with {runs:,} runs", "/node", {"name": "busy"}, ".plot", second),
        (f"node with {records:,} records", "/node", {"name": "orders"}, ".records", second),
        ("its last records", "/node", {"name": "orders", "offset": records - 10}, ".records", second),
        (f"{runs:,} runs", "/runs", {}, "table", second),
        ("the oldest runs", "/runs", {"offset": runs - 50}, "table", second),
        (f"run of {nodes:,} nodes", f"/runs/{whole}", {}, ".bar", second),
        ("schedules", "/schedules", {}, "#queue table", second),
        ("SQL on a small node", "/query", {"sql": f"SELECT * FROM {last}"}, ".records", second),
        (f"SQL on {records:,} records", "/query", {"sql": "SELECT sum(cents) FROM orders"}, ".records", ""),
    ]
    with serving() as console, chromium() as browser:
        page = browser.new_page()
        page.goto(console.url("/nothing"))  # the browser starts its renderer
        time.sleep(2)  # as long as it takes to click the printed address
        for work, path, query, expected, goal in visits:
            started = time.perf_counter()
            page.goto(console.url(path, **query), timeout=0)
            page.evaluate(_PAINTED)
            seconds = time.perf_counter() - started
            if not page.locator(expected).count():
                raise SystemExit(f"{work}: the page lacks {expected}")
            print(f"  {work:<36}{seconds:6.2f} s", flush=True)
            yield Row(f"Console: {work}", Timing(seconds, 0), {}, goal)


def _graph(count: int, records: int) -> tuple[str, str]:
    """Each node reads one or two of the eighty before it. Returns the last one's name, and the id of their run."""
    dataflow.DataNode.create("orders", db_name=DB).add(orders(records))
    draw = random.Random(1)
    nodes: list[Any] = [dataflow.DataNode.create(f"source_{number}") for number in range(_SOURCES)]
    for source in nodes:
        source.add([{"id": number} for number in range(10)])
    nodes.append(dataflow.WhereNode.create("busy", dependency_ids=[nodes[0]], where={"id": {">=": 0}}))
    for number in range(len(nodes) + 1, count):
        if draw.randrange(3):
            kind, parents, options = dataflow.SelectKeysNode, 1, {"keys": ["id"]}
        else:
            kind, parents, options = dataflow.JoinNode, 2, {"key1": "id", "key2": "id"}
        nodes.append(kind.create(f"node_{number}", dependency_ids=draw.sample(nodes[-80:], parents), **options))
    for node in nodes[-50:]:
        schedules.put(queue.job_for(node), Cron("0 7 * * *", "UTC"))
        queue.add(queue.job_for(node))
    return nodes[-1].name, dataflow.compute(*nodes[_SOURCES:]).id


def _history(whole: str, count: int) -> None:
    """Copies of a real run, one every ten minutes: 20 steps each, and all the steps once a day."""
    runs, logs = current().collection("runs"), current().collection("logs")
    run, lines = runs.find_one({"_id": whole}), list(logs.find({"run": whole}, {"_id": 0}))
    steps = sorted(run["steps"], key=lambda step: step["name"] != "busy")
    for number in range(1, count):
        earlier = timedelta(minutes=10 * number)
        key = f"{run['time'] - earlier:%Y%m%d-%H%M%S}-{number:06x}"
        its = steps[: 20 if number % 144 else None]
        names = {step["name"] for step in its}
        times = {name: run[name] - earlier for name in ("time", "seen")}
        runs.insert_one(run | times | {"_id": key, "steps": its, "nodes": sorted(names)})
        logs.insert_many(line | {"run": key, "time": line["time"] - earlier} for line in lines if line["node"] in names)

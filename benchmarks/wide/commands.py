"""Every command as a whole process, against a plain script, or else against one that only pings the server."""

import compileall
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median_low
from typing import Any

import duckdb

import dataflow
from benchmarks import records
from benchmarks.harness import DB, Row, Timing, database
from benchmarks.wide import reading
from dataflow.catalog.catalog import current

FORMATS = ("csv", "jsonl", "parquet")
NO_RECORDS = ("compute priced", "plan priced", "accept priced", "ls", "graph", "runs", "logs last", "gc")
_QUERY = "SELECT status, sum(cents) AS cents FROM orders GROUP BY 1"
_SUMMED = ("order_id", "customer_id", "cents")


def run(*command: str) -> tuple[Timing, str]:
    """The process's time, and what it printed."""
    before, started = sum(os.times()[2:4]), time.perf_counter()
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return Timing(time.perf_counter() - started, 0, sum(os.times()[2:4]) - before), printed


def both(words: Sequence[str], script: str = "ping", turns: int = 1, note: str = "") -> tuple[Row, str, str]:
    """The median of each side's turns, and what each printed."""
    ours = str(Path(sys.executable).with_name("dataflow")), "-q", *words
    theirs = sys.executable, "-m", "benchmarks.wide.scripts", script, current().url, DB
    mine, peer = zip(*((run(*ours), run(*theirs)) for _ in range(turns)), strict=True)
    work = f"`{' '.join(word for word in words if word != _QUERY)}`{note}"
    row = Row(work, median_low(each for each, _ in mine), {}, "")
    row.peers["a ping" if script == "ping" else "a script"] = other = median_low(each for each, _ in peer)
    print(f"{work:<50}", *(f"{t.seconds:8.2f} s{t.cpu_seconds:8.2f} s of CPU" for t in (row.ours, other)), flush=True)
    return row, mine[0][1], peer[0][1]


def agree(row: Row, *results: Any) -> Row:
    if not results[0] or any(result != results[0] for result in results):
        raise SystemExit(f"{row.work}: the results disagree: {results}")
    return row


def in_collection(name: str) -> tuple[int, ...]:
    sums = {field: {"$sum": f"${field}"} for field in _SUMMED}
    dated = {"$sum": {"$toInt": {"$eq": [{"$type": "$at"}, "date"]}}}
    [found] = database()[name].aggregate([{"$group": {"_id": None, "dated": dated, **sums}}, {"$unset": "_id"}])
    return tuple(found.values())


def in_file(name: str) -> Any:
    return duckdb.sql(
        f"""SELECT count("at"), {", ".join(f"sum({field})" for field in _SUMMED)} FROM '{name}'"""
    ).fetchall()[0]


def files(expected: tuple[int, ...]) -> Iterator[Row]:
    for kind in FORMATS:
        row, _, _ = both(["export", "orders", f"ours.{kind}"], f"export_{kind}")
        yield agree(row, expected, in_file(f"ours.{kind}"), in_file(f"peer.{kind}"))
        row, _, _ = both(["import", f"{DB}.copy", f"ours.{kind}"], f"import_{kind}")
        yield agree(row, expected, in_collection("copy"), in_collection("peer"))
        row, _, _ = both(["rm", "copy", "--drop-data"], "rm")
    yield agree(row, True, not {"copy", "peer"} & set(database().list_collection_names()))


def looking(expected: tuple[int, ...]) -> Iterator[Row]:
    row, ours, theirs = both(["head", "orders"], "head", turns=5)
    yield agree(row, *([line.split()[:6] for line in text.splitlines()[-10:]] for text in (ours, theirs)))
    for note in (", the first time", ", again"):
        row, ours, theirs = both(["query", _QUERY, "--format", "csv"], "query", note=note)
        yield agree(row, sorted(ours.split()), sorted(theirs.split()))
    row, ours, _ = both(["show", "orders"], turns=3)
    yield agree(row, True, f"records: {expected[0]}" in ours)


def computed(expected: tuple[int, ...]) -> Iterator[Row]:
    target = dataflow.DataNode.create("priced", db_name=DB)
    node = dataflow.map("orders", name="priced", data_node_id=target)(records.with_dollars)
    node.compute()
    for words in NO_RECORDS:
        yield agree(both(words.split(), turns=5)[0], True, not node.is_stale())
    yield agree(both(["verify", "priced"], "verify")[0], expected, in_collection("priced"))
    node.delete(drop_data=True)


def archives(expected: tuple[int, ...]) -> Iterator[Row]:
    yield both(["dump", "orders", "ours.zip"], "dump")[0]
    dataflow.data_node("orders").delete(drop_data=True)
    row, _, _ = both(["restore", "ours.zip"], "restore")
    yield agree(row, expected, in_collection("orders"), in_collection("peer"))
    database().drop_collection("peer")


def every_command(count: int, only: Sequence[str] = ()) -> Iterator[Row]:
    """`only` names parts: files, looking, computed, archives, or reading methods."""
    compileall.compile_dir(dataflow.__path__[0], quiet=1)  # as an installation does
    dataflow.DataNode.create("orders", db_name=DB).add(records.orders(count))
    expected = in_collection("orders")
    for part in (files, looking, computed, archives):
        if not only or part.__name__ in only:
            yield from (row._replace(work=f"{row.work}, {count:,}") for row in part(expected))
    for method in reading.METHODS:
        if not only or {method, "reading"} & set(only):
            yield agree(*reading.timed(method, count))

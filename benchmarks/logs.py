"""Map/reduce over one large log, against the script that one would write for it."""

import os
import random
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any

import dataflow
from benchmarks.bulk import target
from benchmarks.harness import Row, Work, compare, database

FILE = "big.log"


def access(rng: random.Random, at: datetime) -> str:
    n = rng.randrange(10**6)
    return (
        f"id:{n}\ttime:[{at}]\tlevel:INFO\tmethod:GET"
        f"\turi:/api/v1/thing{rng.randrange(200)}\treqtime:{rng.random() * 3}\n"
    )


def request(rng: random.Random, at: datetime) -> str:
    n, name = rng.randrange(10**6), f"Thing{rng.randrange(50)}"
    load = f'  {name} Load (0.{n % 9}ms)  SELECT "things".* FROM "things" WHERE "things"."id" = {n} LIMIT 1\n'
    return (
        f'Started GET "/things/{n}" for 10.0.0.{n % 250} at {at} +0000\n'
        f"Processing by {name}Controller#{rng.choice(['index', 'show', 'edit', 'new'])} as HTML\n"
        f'  Parameters: {{"id"=>"{n}"}}\n{load * rng.randrange(1, 5)}'
        f"  Rendered things/show.html.erb within layouts/application (1.{n % 9}ms)\n"
        f"Completed 200 OK in {rng.randrange(900)}ms (Views: 2.1ms | ActiveRecord: 0.4ms)\n\n"
    )


def write_log(entry: Callable[[random.Random, datetime], str], megabytes: int) -> None:
    """Ten entries a second."""
    rng, at = random.Random(1), datetime(2016, 5, 2)
    with open(FILE, "w") as file:
        while file.tell() < megabytes * 10**6:
            at += timedelta(seconds=1)
            file.write("".join(entry(rng, at) for _ in range(10)))


def time_by_uri(record: dict[str, Any]) -> Iterator[tuple[str, float]]:
    yield record["uri"], float(record["reqtime"])


def request_by_action(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield f"{record['controller']}#{record['action']}", {"time": record["time"], "ms": record["duration_ms"]}


def summary(key: str, values: list[float]) -> dict[str, Any]:
    return {"count": len(values), "mean": sum(values) / len(values), "max": max(values)}


def collected(key: str, values: list[Any]) -> list[Any]:
    return values


JOBS = {"ltsv": {"map": time_by_uri, "reduce": summary}, "rails": {"map": request_by_action, "reduce": collected}}


def dataflow_map_reduce(format: str) -> Work:
    log = dataflow.FileNode.create("log", path=FILE, format=format)
    return dataflow.MapReduceNode.create(
        "times", dependency_ids=[log], data_node_id=target("times"), **JOBS[format]
    ).compute


def plain_script(format: str) -> Work:
    """It parses only what it needs of a Rails log, where a record has fourteen fields."""

    def ltsv() -> None:
        with open(FILE) as file:
            for line in file:
                record = dict(field.split(":", 1) for field in line.rstrip("\n").split("\t"))
                times[record["uri"]].append(float(record["reqtime"]))

    def rails() -> None:
        processing, completed = re.compile(r"Processing by (\S+)"), re.compile(r"Completed \d+ .*? in ([\d.]+)ms")
        with open(FILE) as file:
            for line in file:
                if line.startswith("Started "):
                    time = datetime.fromisoformat(line[line.rindex(" at ") + 4 : -1])
                elif found := processing.match(line):
                    action = found[1]
                elif found := completed.match(line):
                    times[action].append({"time": time, "ms": float(found[1])})

    def work() -> None:
        ltsv() if format == "ltsv" else rails()
        collection.insert_many(
            {"_id": key, "value": JOBS[format]["reduce"](key, values)} for key, values in times.items()
        )

    collection, times = database().peer, defaultdict(list)
    return work


def with_ids(collection: str) -> tuple[int, list[Any]]:
    records = list(database()[collection].find(sort=["_id"]))
    return len(records), records


def peers(megabytes: int = 500) -> Iterator[Row]:
    for name, format, entry in (("LTSV", "ltsv", access), ("Rails", "rails", request)):
        write_log(entry, megabytes)
        work = f"Map/reduce, {megabytes} MB of {name}"
        yield compare(work, "1.5×", dataflow_map_reduce, "times", [plain_script], format, read=with_ids)
    os.remove(FILE)

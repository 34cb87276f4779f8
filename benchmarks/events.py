"""Posting events, timed until the last one is stored."""

from collections.abc import Iterator
from typing import Any

import dataflow
from benchmarks.bulk import target
from benchmarks.harness import DB, Row, Work, compare, database


def events(count: int) -> list[dict[str, Any]]:
    return [{"time": 1_462_147_200 + n, "uid": str(n % 1000), "item": "book", "count": n % 5} for n in range(count)]


def dataflow_post(count: int) -> Work:
    def work() -> None:
        with dataflow.EventLogger(DB) as logger:
            for event in made:
                logger.post("posted", event)

    target("posted")
    made = events(count)
    return work


def insert_one(count: int) -> Work:
    def work() -> None:
        for event in made:
            collection.insert_one(event)

    collection, made = database().peer, events(count)
    return work


def peers(count: int = 50_000) -> Iterator[Row]:
    yield compare(f"Posting {count:,} events", "20×", dataflow_post, "posted", [insert_one], count)

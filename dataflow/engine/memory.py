"""A function's `state`, as it is saved with the node's output."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import reduce
from operator import getitem
from typing import Any

from dataflow.catalog.catalog import Document
from dataflow.errors import DataError
from dataflow.stores.dataset import MISSING
from dataflow.stores.mongodb import codec

_LARGEST_BYTES = 4_000_000


def to_save(memory: Document) -> bytes | None:
    """BSON drops a time's microseconds, and "since the last one" would then take that one again. They go beside it."""
    if not memory:
        return None
    saved = codec.document({"state": memory})
    if finer := list(_microseconds(memory, [])):
        saved = codec.document({"state": memory, "microseconds": finer})
    if len(saved) > _LARGEST_BYTES:
        raise DataError(f"its `state` takes {len(saved):,} bytes, and {_LARGEST_BYTES:,} is the most.")
    return saved


def saved_memory(node: Document, state: Document, target_version: str | None) -> Document:
    """It describes the output that it was saved with, so it is gone when that is."""
    kept = state.get("producer") == node["_id"] and not (target_version or "").startswith(MISSING)
    saved = codec.decode(state["memory"]) if kept and state.get("memory") else {"state": {}}
    for *path, last, microseconds in saved.get("microseconds", ()):
        reduce(getitem, path, saved["state"])[last] += timedelta(microseconds=microseconds)
    return saved["state"]


def _microseconds(value: Any, path: list[str | int]) -> Iterator[list[Any]]:
    if isinstance(value, datetime) and value.microsecond % 1000:
        yield [*path, value.microsecond % 1000]
    elif isinstance(value, dict | list | tuple):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _microseconds(item, [*path, step])

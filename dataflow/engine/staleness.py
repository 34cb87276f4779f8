"""Why a node is stale. Each reason is one function of what was recorded and what is true now. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import xxhash

from dataflow.catalog.catalog import Document
from dataflow.catalog.writes import PUBLISHING
from dataflow.stores.dataset import MISSING, UNSEEN

FAILED, DIFFERS = "failed", "differs"
_SCHEMA = "target's schema"
_NO_EFFECT_ON_OUTPUT = {
    "name",
    "dependency_ids",
    "data_node_id",
    "max_parallel_processes",
    "retries",
    "timeout",
    "recompute_interval",
    "params",  # their values count instead
}


class Facts(NamedTuple):
    """What is true of a compute node now. A successful step records them, and a later plan compares."""

    node: Document
    options: dict[str, str]  # a digest of each
    code: str | None  # its fingerprint; None for a node with no user code
    inputs: list[list[Any]]  # the id, name and version of each
    target: str | None  # its version
    accumulates: bool
    time: float


def option_digests(node: Document, target: Document | None) -> dict[str, str]:
    values = [(f":{name}", value) for name, value in node.get("_values", {}).items()]
    values += [(_SCHEMA, target and (target["schema"] or None))]
    return {
        name.lstrip("_"): xxhash.xxh3_64_hexdigest(repr(value).encode())
        for name, value in (*node.items(), *values)
        if value is not None and (name == "_type" or not (name[0] == "_" or name in _NO_EFFECT_ON_OUTPUT))
    }


def reasons(now: Facts, state: Document) -> list[str]:
    """Empty when the node is fresh, as long as its ancestors are."""
    if state.get("producer") != now.node["_id"] or "options" not in state:
        return ["its last run failed" if state.get("status") == FAILED else "it has never run"]
    return [reason for find in _REASONS for reason in find(now, state)]


def _unfinished(now: Facts, state: Document) -> Iterator[str]:
    if state.get("status") == FAILED:
        yield "its last run failed"
    elif state.get("status") == PUBLISHING:
        yield "its last run was interrupted"
    elif state.get("status") == DIFFERS:
        yield "verify found that it differs from a rebuild"


def _always(now: Facts, state: Document) -> Iterator[str]:
    if now.target is None:
        yield "it has no target, so it always runs"
    elif not now.node["dependency_ids"] and not now.node["recompute_interval"] and "_template" not in now.node:
        yield "it has no inputs, so it always runs"
    elif now.node.get("_volatile"):
        yield f"{now.node['_volatile']}, so it always runs"


def _options_changed(now: Facts, state: Document) -> Iterator[str]:
    for name in {**state["options"], **now.options}:
        if state["options"].get(name) != now.options.get(name):
            what = f"parameter {name[1:]}" if name[0] == ":" else name if name == _SCHEMA else f"option {name}"
            yield f"its {what} changed"


def _code_changed(now: Facts, state: Document) -> Iterator[str]:
    if now.code != state["code"]:
        yield "its code changed"


def _inputs_changed(now: Facts, state: Document) -> Iterator[str]:
    if [each[1] for each in now.inputs] != [each[1] for each in state["inputs"]]:
        yield "its dependencies changed"
        return
    pairs = zip(now.inputs, state["inputs"], strict=True)
    yield from dict.fromkeys(f'its input "{new[1]}" changed' for new, old in pairs if new != old)


def _target_changed(now: Facts, state: Document) -> Iterator[str]:
    if now.target is None or now.target == state.get("output") or state.get("status") == PUBLISHING:
        return
    if now.target.startswith(MISSING):
        yield "its target was dropped"
    elif not now.accumulates:  # computing again would not restore the records, but add more
        same = now.target.partition("/")[0] == state.get("output", "").partition("/")[0]
        lost = "the server's history no longer holds whether its target changed"
        yield lost if same and now.target.endswith(UNSEEN) else "its target was changed by another writer"


def _interval_begun(now: Facts, state: Document) -> Iterator[str]:
    interval = now.node["recompute_interval"]
    if interval and now.time // interval != state["began"] // interval:
        yield "a new recompute_interval has begun"


_REASONS: list[Callable[[Facts, Document], Iterator[str]]] = [
    _unfinished,
    _always,
    _options_changed,
    _code_changed,
    _inputs_changed,
    _target_changed,
    _interval_begun,
]

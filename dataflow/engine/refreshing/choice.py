"""Whether a stale node is refreshed or rebuilt, and why. `plan` and `compute` share it. It loads no code."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataflow.catalog.catalog import Document
from dataflow.catalog.datasets import location
from dataflow.catalog.definitions import DATA
from dataflow.engine import caches, staleness
from dataflow.engine.graph import state_key
from dataflow.engine.refreshing import lineage
from dataflow.engine.survey import Survey
from dataflow.stores.snapshot import NeedsRebuild, Snapshot

FULL, INCREMENTAL = "full", "incremental"
FORCED = "it was forced"
PYTHON = sys.implementation.cache_tag  # a key's token may differ in another
MOST_ROWS = 100_000  # that one refresh removes or writes
WRITE_SECONDS = 8e-5  # what a refresh spends on a record beyond a rebuild: finding it, comparing and replacing
FEW_ROWS = 1000  # a refresh of so few is quick in any case


@dataclass(frozen=True)
class Choice:
    mode: str
    how: str  # why it has that mode
    changes: list[list[Any]] = field(default_factory=list)  # for a refresh: the changed ids of each input,
    snapshots: list[Snapshot] = field(default_factory=list)  # up to these versions


def folder_of(survey: Survey, node: Document) -> Path:
    return caches.lineages(survey.catalog) / str(state_key(node))


def choose(survey: Survey, node: Document, forced: bool, rebuilt: Collection[Any] = (), look: bool = True) -> Choice:
    """`rebuilt` are the ids of the inputs that will be rebuilt first. Unless it may `look`, it asks no store."""
    try:
        stamp = _stamp(survey, node, forced)
        inputs = survey.graph.inputs(node)[: len(stamp["inputs"])]
        for each in inputs:
            if each["_id"] in rebuilt:
                raise NeedsRebuild(f'its input "{each["name"]}" is rebuilt')
        if not look:
            return Choice(INCREMENTAL, "its lineage is kept")
        lineage.confirm(folder_of(survey, node), stamp["files"])
        taken = {each["_id"]: survey.snapshot(each) for each in inputs}
        changes, snapshots = _changes(survey, node, stamp, [taken[each["_id"]] for each in inputs])
    except NeedsRebuild as reason:
        return Choice(FULL, str(reason))
    return Choice(INCREMENTAL, _counted(changes, snapshots), changes, snapshots)


def _stamp(survey: Survey, node: Document, forced: bool) -> Document:
    """The lineage's description, if nothing has changed but the records that the shape reads."""
    state, facts = survey.state(node), survey.facts(node)
    recorded = {key: version for key, _, version in state.get("inputs", ())}
    as_recorded = facts._replace(inputs=[[key, name, recorded.get(key)] for key, name, _ in facts.inputs])
    retried = {**state, "status": None} if state.get("status") == staleness.FAILED else state
    stamp = state.get("lineage") or lineage.GONE
    for reason in [FORCED] * forced + staleness.reasons(as_recorded, retried):
        raise NeedsRebuild(reason)
    if isinstance(stamp, str) or stamp["python"] != PYTHON:
        raise NeedsRebuild(stamp if isinstance(stamp, str) else "its lineage is from another version of Python")
    further = range(len(stamp["inputs"]), len(node["dependency_ids"]))
    for position, (data, (key, name, version)) in enumerate(zip(survey.graph.inputs(node), facts.inputs, strict=True)):
        consulted = position in further or (data["_kind"] == DATA and location(data) in stamp["consulted"])
        if consulted and version != recorded[key]:
            raise NeedsRebuild(f'any of its records may depend on all of "{name}"')
    return stamp


def _changes(
    survey: Survey, node: Document, stamp: Document, snapshots: list[Snapshot]
) -> tuple[list[list[Any]], list[Snapshot]]:
    """The changed ids of each input, and the snapshots to read them from."""
    state = survey.state(node)
    inputs = list(zip(survey.facts(node).inputs, state["inputs"], stamp["inputs"], snapshots, strict=False))
    rows = sum(max(before, source.rows) for _, _, (_, before), source in inputs if source.own_ids)
    most = min(MOST_ROWS, max(min(FEW_ROWS, rows - 1), int(rows * state["pace"] / (state["pace"] + WRITE_SECONDS))))
    changes, sources = [], []
    for (_, name, version), (_, _, recorded), (bookmark, _), source in inputs:
        try:
            unchanged = bookmark is None and version == recorded
            ids, source = ([], source) if unchanged else source.changes(bookmark, max(most, 0))
        except NeedsRebuild as reason:
            raise NeedsRebuild(f'its input "{name}" {reason}') from None
        changes.append(ids)
        sources.append(source)
    return changes, sources


def _counted(changes: list[list[Any]], snapshots: list[Snapshot]) -> str:
    counts = {"record": 0, "file": 0}
    for ids, source in zip(changes, snapshots, strict=True):
        counts["record" if source.own_ids else "file"] += len(ids)
    said = [f"{count:,} {unit}{'s' * (count > 1)}" for unit, count in counts.items() if count]
    return f"{' and '.join(said)} changed" if said else "only what changes is redone"

"""What a node's state says of its lineage: a description of it, or in words why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xxhash

from dataflow.catalog.catalog import Document
from dataflow.engine.build import Build
from dataflow.engine.refreshing.choice import PYTHON
from dataflow.engine.refreshing.lineage import GONE, Lineage
from dataflow.engine.shapes import PerRecord, Whole
from dataflow.stores.snapshot import NO_STREAM, NeedsRebuild, Snapshot
from dataflow.stores.staging import Staging, Written

_UNKEPT = "its last rebuild changed nothing, and so kept no lineage"
_MOST_RENUMBERED = 250_000  # records; past this it costs about as much as the rebuild that it would save


def obstacle(build: Build, staging: Staging, accumulates: bool) -> str | None:
    """Why no refresh could follow this rebuild, so that it need keep no lineage."""
    if isinstance(build.shape, Whole):
        return "it works on all its input at once"
    if accumulates:
        return "its target accumulates"
    if staging.first_id(0) is None:
        return "its target cannot be changed in one transaction"
    if all(source.bookmark() is None for source in build.inputs):
        return f"its input {NO_STREAM}" if any(source.rows for source in build.inputs) else "its input was empty"
    return None


def of_rebuild(build: Build, staging: Staging, written: Sequence[Written]) -> Document | str:
    next_ids = [0] * len(build.inputs)
    for number, (part, trail) in enumerate(zip(written, build.trails[-len(written) :], strict=True)):
        if (first := staging.first_id(number)) is None:
            return "its target is a table that numbers its own rows"
        next_ids[trail.position if build.ordered else -1] = first + part.rows
    files = [trail.file for trail in build.trails if trail.file]
    return after(build, files, next_ids, {"seen": [], "consulted": []})


def after(build: Build, files: list[Any], next_ids: list[int], before: Document) -> Document | str:
    if build.target in build.consulted:
        return "its code reads its own target"
    return {
        "python": PYTHON,
        "files": files,
        "keyed": not isinstance(build.shape, PerRecord),
        "inputs": [[source.bookmark(), source.rows] for source in build.inputs],
        "next": next_ids,  # made ids that are free: for each input where order is promised, and else the last
        "seen": sorted({*map(tuple, before["seen"]), *build.seen}),
        "consulted": sorted({*before["consulted"], *build.consulted}),
    }


def renumbered(stamp: Document, rows: int, folder: Path, new: Snapshot, old: Snapshot, ordered: bool) -> Document | str:
    """The lineage of a rebuild that was discarded, since the target holds the same records, under other ids."""
    if new.shows_ids:
        return stamp
    if rows > _MOST_RENUMBERED:
        return _UNKEPT
    free: dict[int, list[int]] = {}
    for ids, batch in old.identified():
        for made_id, record in zip(ids, batch, strict=True):
            free.setdefault(0 if ordered else _digest(record), []).append(made_id)
    highest = max((ids[-1] for ids in free.values()), default=0)
    waiting = {content: iter(ids) for content, ids in free.items()}
    try:
        numbers = {
            made_id: next(waiting[0 if ordered else _digest(record)])
            for ids, batch in new.identified()
            for made_id, record in zip(ids, batch, strict=True)
        }
        files = Lineage(folder, stamp["files"]).rewritten(numbers.__getitem__)
    except (KeyError, StopIteration, NeedsRebuild):
        return GONE
    if ordered and any(made_id != number for made_id, number in numbers.items()):
        return _UNKEPT  # nothing says which ids are free between its inputs
    return stamp | {"files": files, "next": stamp["next"] if ordered else [highest + 1]}


def _digest(record: Document) -> int:
    return xxhash.xxh3_64_intdigest(ascii(record).encode())

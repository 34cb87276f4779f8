"""Brings a target up to date by redoing only what its inputs' changes affect, in one transaction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dataflow.catalog import writes
from dataflow.catalog.catalog import Document
from dataflow.engine.attempt import Attempt
from dataflow.engine.build import Build
from dataflow.engine.parts import key_types
from dataflow.engine.refreshing import stamps
from dataflow.engine.refreshing.affected import ORIGIN, PARTNER, REACHES_FAR, Affected, affected
from dataflow.engine.refreshing.choice import FEW_ROWS, MOST_ROWS, WRITE_SECONDS
from dataflow.engine.refreshing.lineage import Lineage
from dataflow.engine.refreshing.tokens import NONE, of_ids
from dataflow.engine.refreshing.trail import OUTPUTS, REMOVED, TABLES, Trail
from dataflow.engine.shapes import Output, PerPair
from dataflow.records.batches import Batches, cut, rare_collection
from dataflow.records.values import Record, id_keys
from dataflow.stores.dataset import TOO_LARGE, Dataset, Patch
from dataflow.stores.evaluated import Spooled
from dataflow.stores.snapshot import NeedsRebuild, Snapshot

_MOST_FILES = 200
Origin = tuple[int, int]


def refresh(attempt: Attempt, build: Build, changes: list[list[Any]], run_id: str) -> int:
    """Returns the number of the records that it wrote, or raises NeedsRebuild and changes nothing."""
    last, dataset = attempt.last, attempt.dataset
    assert dataset and attempt.target
    with rare_collection():
        patch, stamp = _prepare(build, changes, last, attempt.folder, dataset)
        outcome = attempt.outcome(build, run_id, last["rows"] - len(patch.removed) + len(patch.records))
        # Work on few records overstates the pace, so the largest sample counts.
        paced, pace = max((last["paced"], last["pace"]), (build.rows_read, build.seconds / max(1, build.rows_read)))
        outcome |= {"pace": pace, "paced": paced}
        version, written = writes.refresh(attempt.lease, dataset, patch, build.ordered, outcome)
    attempt.keep_lineage(stamp)
    attempt.survey.published(attempt.target, version, None)
    return written


def _prepare(
    build: Build, changes: list[list[Any]], state: Document, folder: Path, target: Dataset
) -> tuple[Patch, Document | str]:
    """Computes and checks the patch, and writes the lineage that goes with it."""
    stamp = state["lineage"]
    old, new = Lineage(folder, stamp["files"]), Trail(True, folder)
    work = affected(build.shape, build.inputs, changes, old, new, build.read_keys)
    sources = [
        source.only(ids) if ids else Spooled.over([]) for source, ids in zip(build.inputs, work.ids, strict=True)
    ]
    _refuse_costly(build, sources, work, state)
    records, origins = build.redo(sources, work.keys, MOST_ROWS)
    _refuse_doubtful_types(build, stamp, origins)

    removed, next_ids = old.ids(OUTPUTS, work.outputs), list(stamp["next"])
    if records and "_id" in records[0]:
        ids: list[Any] = [record.get("_id") for record in records]
    else:
        before = zip(*(old.values(OUTPUTS, column, work.outputs) for column in (ORIGIN, PARTNER)), strict=True)
        ids = _made_ids(build, changes, origins, list(zip(before, removed, strict=True)), next_ids)
    patch = Patch(removed, ids, records)
    if build.shape.checks:
        whole = partial(_resulting, patch, target)
        build.check(Output(partial(_new, patch, target), whole, whole))

    new.add(REMOVED, (row * TABLES + OUTPUTS for row in work.outputs))
    if records:
        new.add(OUTPUTS, new.tokens(ids, spell=True), *zip(*origins, strict=True))
    new.close()
    files = stamp["files"] + [new.file] * bool(new.file)
    if len(files) > _MOST_FILES or old.worn:
        files = Lineage(folder, files).rewritten()
    return patch, stamps.after(build, files, next_ids, stamp)


def _refuse_costly(build: Build, sources: Sequence[Snapshot], work: Affected, state: Document) -> None:
    rows, redone = sum(source.rows for source in build.inputs), sum(source.rows for source in sources)
    picked = sum(source.rows for source in sources if source.own_ids)
    cost = redone * state["pace"] + (picked + len(work.outputs)) * WRITE_SECONDS / 2
    if redone > FEW_ROWS and cost > rows * state["pace"]:
        raise NeedsRebuild(REACHES_FAR)
    before = sum(rows for _, rows in state["lineage"]["inputs"])
    if max(len(work.outputs), redone * state["rows"] / max(1, before)) > MOST_ROWS:
        raise NeedsRebuild(TOO_LARGE)


def _refuse_doubtful_types(build: Build, stamp: Document, origins: list[Origin]) -> None:
    """A join whose keys share no type is an error. With no new match, only all the records could rule that out."""
    seen = {*map(tuple, stamp["seen"]), *build.seen}
    if key_types.typed_apart(build.shape, build.inputs, seen):
        raise NeedsRebuild("its files may give a key in several types")
    if isinstance(build.shape, PerPair) and all(NONE in origin for origin in origins):
        kinds = {(place, kind) for _, place, kind in seen if kind != "null"}
        if len(kinds) > len({place for place, _ in kinds}):
            raise NeedsRebuild("its keys have several types, and may no longer share one")


def _made_ids(
    build: Build, changes: list[list[Any]], origins: list[Origin], before: list[tuple[Origin, int]], next_ids: list[int]
) -> list[int]:
    """A record takes the id, and so the place, of one that had its origin. Others go after those of their input."""
    free: dict[Origin, list[int]] = {}
    for origin, made_id in reversed(before):
        if isinstance(made_id, int):
            free.setdefault(origin, []).append(made_id)
    ids, fresh = [], set()
    for origin in origins:
        if free.get(origin):
            ids.append(free[origin].pop())
        else:
            position = origin[1] if build.ordered else -1
            ids.append(next_ids[position])
            next_ids[position] += 1
            fresh.add(origin)
    for position, changed in enumerate(changes if build.ordered else ()):
        added = {token for token in of_ids(changed)[0] if (token, position) in fresh}
        if added and added != set(of_ids(build.inputs[position].last_ids(len(added)))[0]):
            raise NeedsRebuild("it keeps the order of its inputs, and a new record is not at the end of one")
    return ids


def _new(patch: Patch, target: Dataset) -> Batches:
    return map(target.as_stored, cut(iter(patch.records)))


def _resulting(patch: Patch, target: Dataset) -> Iterator[list[Record]]:
    """What the target will hold."""
    removed = set(id_keys(each["_id"] for each in target.as_stored([{"_id": one} for one in patch.removed])))
    for ids, batch in target.snapshot().identified():
        yield [record for key, record in zip(id_keys(ids), batch, strict=True) if key not in removed]
    yield from _new(patch, target)

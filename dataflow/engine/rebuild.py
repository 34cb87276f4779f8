"""Computes a node's whole output aside, checks it, and publishes it."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from dataflow.catalog import accumulating, reads, versions, writes
from dataflow.catalog.catalog import Document
from dataflow.catalog.leases import Lease
from dataflow.engine import caches
from dataflow.engine.attempt import Attempt
from dataflow.engine.build import Build
from dataflow.engine.refreshing import lineage, stamps
from dataflow.engine.shapes import Output
from dataflow.stores.dataset import Dataset
from dataflow.stores.snapshot import NeedsRebuild
from dataflow.stores.staging import Staging, Written

_LONG_HISTORY = 50_000  # records


def rebuild(attempt: Attempt, build: Build, run_id: str) -> int:
    """Returns the number of the records that it wrote."""
    dataset, target, version = attempt.dataset, attempt.target, attempt.facts.target
    lease, catalog, accumulates = attempt.lease, attempt.survey.catalog, attempt.facts.accumulates
    if dataset is None or target is None or version is None:
        build.write(None)
        lease.conclude(**attempt.outcome(build, run_id, 0))
        return 0
    with writes.staged(dataset.staging()) as staging:
        stamp: Document | str | None = stamps.obstacle(build, staging, accumulates)
        if not stamp and not caches.made(attempt.folder):
            stamp = lineage.GONE
        written = build.write(staging, None if stamp else attempt.folder, partial(_abandon, lease, dataset, staging))
        rows = sum(part.rows for part in written)
        staged = staging.snapshot(written) if build.shape.checks or accumulates else None
        if staged and build.shape.checks:
            whole = partial(accumulating.resulting, target, dataset, staged.scan) if accumulates else staged.scan
            build.check(Output(staged.scan, whole, staged.scan))
        outcome = attempt.outcome(build, run_id, rows)

        def if_same() -> None:
            nonlocal stamp
            stamp = stamp or _lineage_of_same(attempt, build, staging, written, dataset)

        if staged and accumulates:
            rows = writes.extend(lease, target, dataset, staged.scan(), outcome | {"lineage": stamp})
            staging.discard()
            version = reads.observe(catalog, [target])[target["_id"]]
        else:
            how = build.ordered, attempt.refuse_others, if_same
            version = writes.publish(lease, dataset, staging, written, version, outcome, *how)
    attempt.keep_lineage(stamp or stamps.of_rebuild(build, staging, written))
    attempt.survey.published(target, version, staging.swapped_in())
    if rows > _LONG_HISTORY:
        versions.keep_up(catalog)  # or the next refresh would pay for passing these writes
    return rows


def _abandon(lease: Lease, dataset: Dataset, staging: Staging) -> None:
    """Shuts out a cluster's workers that may still be writing. One that hangs could hold a lock for ever."""
    lease.intend(dataset.database.url, intent=None)  # only its holder may settle
    dataset.settle()
    staging.renew()


def _lineage_of_same(
    attempt: Attempt, build: Build, staging: Staging, written: Sequence[Written], dataset: Dataset
) -> Document | str:
    """The lineage when the target stays as it is. With the same definition and inputs, the last one holds."""
    last = attempt.last.get("lineage")
    same = all(attempt.last.get(name) == attempt.definition[name] for name in ("options", "code"))
    if isinstance(last, dict) and same and attempt.last["inputs"] == attempt.facts.inputs:
        with suppress(NeedsRebuild):
            lineage.confirm(attempt.folder, last["files"])
            return last
    stamp = stamps.of_rebuild(build, staging, written)
    if isinstance(stamp, str):
        return stamp
    rows = sum(part.rows for part in written)
    return stamps.renumbered(stamp, rows, attempt.folder, staging.snapshot(written), dataset.snapshot(), build.ordered)

"""Writes to data nodes: each holds the node's lease, and is all or nothing."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from pymongo.errors import PyMongoError

from dataflow.catalog import accumulating, leases, versions
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.catalog.definitions import subject
from dataflow.catalog.leases import Lease
from dataflow.errors import DataChanged, DataflowError
from dataflow.records.batches import Batches
from dataflow.records.where import Condition
from dataflow.stores.dataset import Dataset, Patch
from dataflow.stores.snapshot import NeedsRebuild
from dataflow.stores.staging import Staging, Written

PUBLISHING = "publishing"
_PATCHED = "patched"  # in the place of a digest that is no longer known
_ADDED = {"producer": None, "status": None}


@contextmanager
def writing(catalog: Catalog, node: Document, name: str | None = None) -> Iterator[tuple[Lease, Dataset]]:
    """Holds the data node's lease, once what an interrupted holder left is cleaned up."""
    dataset = open_dataset(catalog, node)
    # A catalog that crashes and forgets the lease would leave a staging on another server that nobody knows of.
    with leases.hold(catalog, node["_id"], name or subject(node), durable=dataset.database.url != catalog.url) as lease:
        if lease.inherited:
            if (holder := lease.state["lease"])["token"]:  # it did not let go itself
                dataset.evict(holder["name"])
            _settle(lease, dataset)
        yield lease, dataset


@contextmanager
def staged(staging: Staging) -> Iterator[Staging]:
    """The staging is discarded if the block fails."""
    try:
        yield staging
    except BaseException:
        with suppress(PyMongoError, DataflowError):  # the lease's next holder drops it
            staging.discard()
        raise


def publish(
    lease: Lease,
    dataset: Dataset,
    staging: Staging,
    written: Sequence[Written],
    version: str,
    outcome: Document,
    ordered: bool = True,
    last_check: Callable[[], None] | None = None,
    if_same: Callable[[], None] | None = None,
) -> str:
    """Swaps the staging in, unless the dataset, now at `version`, already holds just that. Returns its version.

    `outcome` is recorded with the result, and names its `producer`, which is None for records that were added.
    `if_same` is called before a staging that changes nothing is discarded.
    """
    state, producer = lease.state, outcome["producer"]
    rows = sum(part.rows for part in written)
    total = sum(n * part.ordered_digest if ordered else part.unordered_digest for n, part in enumerate(written, 1))
    digest = f"{rows}:{total:x}"
    ours = state.get("producer") == producer
    untouched = ours and version == state.get("output") and state.get("digest")
    if untouched and (digest == state["digest"] or staging.repeats(written, ordered, state["digest"] == _PATCHED)):
        if if_same:
            if_same()
        staging.discard()
        lease.conclude(**outcome)
        return version
    live = version.partition("/")[0]
    earlier = state.get("published", {}).get(live) if ours else None
    identity = staging.seal(written, version, earlier if untouched else None)
    if last_check and not staging.guarded:
        last_check()
    # After a crash from here on, the node reads as stale, and either content is known to be the producer's own.
    either = {identity: rows} if earlier is None else {live: earlier, identity: max(rows, earlier * (live == identity))}
    intent = {"token": staging.token, "outcome": {}}
    lease.intend(
        dataset.database.url, status=PUBLISHING, producer=producer, published=either, digest=None, intent=intent
    )
    version = staging.swap(version)
    result = {"published": {identity: rows}, "digest": digest, "output": version, "changed": datetime.now(UTC)}
    lease.conclude(**outcome | result, intent=None)
    return version


def refresh(lease: Lease, dataset: Dataset, patch: Patch, ordered: bool, outcome: Document) -> tuple[str, int]:
    """Patches the producer's records. Returns the dataset's version, and the number of records written."""
    state, token = lease.state, secrets.token_hex(8)
    identity, before, rows = state["output"].partition("/")[0], state["rows"], outcome["rows"]
    if not patch.removed and not patch.records:
        lease.conclude(**outcome)
        return state["output"], 0
    intent = {"token": token, "outcome": {}}
    lease.intend(dataset.database.url, status=PUBLISHING, published={identity: max(before, rows)}, intent=intent)
    try:
        version, written, shift = dataset.patch(patch, state["output"], token)
    except NeedsRebuild:
        lease.intend(dataset.database.url, status=state.get("status"), published=state["published"], intent=None)
        raise
    if version != state["output"]:
        known = shift is not None and not ordered and state["digest"] not in (None, _PATCHED)
        digest = f"{rows}:{int(state['digest'].partition(':')[2], 16) + (shift or 0):x}" if known else _PATCHED
        outcome = {**outcome, "digest": digest, "output": version, "changed": datetime.now(UTC)}
    lease.conclude(**outcome, published={identity: rows}, intent=None)
    return version, written


def extend(lease: Lease, node: Document, dataset: Dataset, batches: Batches, outcome: Document) -> int:
    """Adds a producer's records exactly once."""
    return append_once(lease, node, dataset, batches, {**outcome, "published": {}, "digest": None})


def append_once(lease: Lease, node: Document, dataset: Dataset, batches: Batches, outcome: Document) -> int:
    """Adds the records. `outcome` is recorded if and only if they were added, by whoever settles an interruption."""
    outcome = {**outcome, "changed": datetime.now(UTC)}
    token = secrets.token_hex(8)
    lease.intend(dataset.database.url, intent={"token": token, "outcome": outcome})
    rows = accumulating.accumulate(node, dataset, batches, token)
    lease.conclude(**outcome, intent=None)
    return rows


def _settle(lease: Lease, dataset: Dataset) -> None:
    """Cleans up after an interrupted write, and records its outcome if it turns out to have been applied."""
    intent = lease.state.get("intent") or {}
    applied = dataset.settle(intent.get("token"))
    if intent:
        lease.intend(dataset.database.url, **{**(intent["outcome"] if applied else {}), "intent": None})


def add(catalog: Catalog, node: Document, batches: Batches, replace: bool) -> int:
    """Adds the records, or swaps them for the whole contents. Returns their number."""
    with writing(catalog, node) as (lease, dataset):
        if not replace and not dataset.is_empty():
            # Where the writer picks the ids, one that lost its lease would pick those of its successor's records.
            token = secrets.token_hex(8) if dataset.writers_pick_ids else None
            if token:
                lease.intend(dataset.database.url, intent={"token": token, "outcome": {}})
            if rows := accumulating.accumulate(node, dataset, batches, token):
                lease.conclude(changed=datetime.now(UTC))
            lease.conclude(intent=None)
            lease.stand()
            return rows

        def still_empty() -> None:
            if not dataset.is_empty():
                raise DataChanged("another program wrote the first records meanwhile. Nothing was added: try again.")

        with staged(dataset.staging()) as staging:
            written = staging.write(accumulating.alone(node, dataset, batches))
            if written.rows or replace:
                version = versions.observe(catalog, node, [dataset.name])[dataset.name]
                publish(lease, dataset, staging, [written], version, _ADDED, True, None if replace else still_empty)
        lease.stand()
        return written.rows


def clear(catalog: Catalog, node: Document, conditions: list[Condition]) -> int:
    """Deletes the records that match. Returns their number."""
    with writing(catalog, node) as (lease, dataset):
        if conditions:
            if rows := dataset.delete(conditions):
                lease.conclude(changed=datetime.now(UTC))
            return rows
        if rows := dataset.snapshot().count([]):
            with staged(dataset.staging()) as staging:
                version = versions.observe(catalog, node, [dataset.name])[dataset.name]
                publish(lease, dataset, staging, [], version, _ADDED)
        return rows

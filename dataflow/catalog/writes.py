"""Writes to data nodes: each holds the node's lease, and is all or nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from pymongo.errors import PyMongoError

from dataflow.catalog import leases, versions
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.catalog.definitions import subject
from dataflow.catalog.leases import Lease
from dataflow.errors import DataChanged, DataflowError
from dataflow.records.where import Condition
from dataflow.stores.dataset import Batches, Dataset, Staging, Written

PUBLISHING = "publishing"


@contextmanager
def writing(catalog: Catalog, node: Document) -> Iterator[tuple[Lease, Dataset]]:
    dataset = open_dataset(catalog, node)
    with leases.hold(catalog, node["_id"], subject(node), dataset.settle) as lease:
        yield lease, dataset


@contextmanager
def staged(dataset: Dataset) -> Iterator[Staging]:
    """A staging dataset that is discarded if the block fails."""
    staging = dataset.staging()
    try:
        yield staging
    except BaseException:
        with suppress(PyMongoError, DataflowError):  # the lease's next holder drops it
            staging.discard()
        raise


def publish(
    lease: Lease,
    staging: Staging,
    written: Sequence[Written],
    version: str,
    producer: Any,
    ordered: bool,
    last_check: Callable[[], None] | None = None,
) -> str:
    """Swaps the staging in, unless the dataset, now at `version`, already holds just that. Returns its version."""
    state = lease.state
    rows = sum(part.rows for part in written)
    total = sum(part.ordered_digest if ordered else part.unordered_digest for part in written)
    digest = f"{rows}:{total:x}"
    ours = state.get("producer") == producer
    if ours and digest == state.get("digest") and version == state.get("output"):
        staging.discard()
        return version
    identity = staging.seal(written)
    if last_check:
        last_check()
    # After a crash from here on, the node reads as stale, and either dataset is known to be the producer's own.
    live = version.partition("/")[0]
    earlier = {known: count for known, count in state.get("published", {}).items() if ours and known == live}
    lease.intend(status=PUBLISHING, producer=producer, published={**earlier, identity: rows}, digest=None)
    version = staging.swap(version)
    lease.conclude(status=None, published={identity: rows}, digest=digest, output=version, changed=datetime.now(UTC))
    return version


def add(catalog: Catalog, node: Document, batches: Batches, replace: bool) -> int:
    """Adds the records, or swaps them for the whole contents. Returns their number."""
    with writing(catalog, node) as (lease, dataset):
        if not replace and not dataset.is_empty():
            if rows := dataset.append(batches):
                lease.conclude(changed=datetime.now(UTC))
            return rows

        def still_empty() -> None:
            if not dataset.is_empty():
                raise DataChanged("another program wrote the first records meanwhile. Nothing was added: try again.")

        with staged(dataset) as staging:
            written = staging.write(batches)
            if written.rows or replace:
                version = versions.observe(catalog, node, [dataset.name])[dataset.name]
                publish(lease, staging, [written], version, None, True, None if replace else still_empty)
        return written.rows


def clear(catalog: Catalog, node: Document, conditions: list[Condition]) -> int:
    """Deletes the records that match. Returns their number."""
    with writing(catalog, node) as (lease, dataset):
        if conditions:
            if rows := dataset.delete(conditions):
                lease.conclude(changed=datetime.now(UTC))
            return rows
        if rows := dataset.snapshot().count([]):
            with staged(dataset) as staging:
                version = versions.observe(catalog, node, [dataset.name])[dataset.name]
                publish(lease, staging, [], version, None, True)
        return rows

"""Versions and snapshots of data nodes. Both first wait for, or finish, a large write that has committed."""

from __future__ import annotations

from collections.abc import Iterable

from bson import ObjectId

from dataflow.catalog import leases, versions
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import database_key, dataset_name, open_dataset
from dataflow.catalog.definitions import subject
from dataflow.stores.dataset import Snapshot, Unsettled


def observe(catalog: Catalog, nodes: Iterable[Document]) -> dict[ObjectId, str]:
    """The current version of each data node, by id."""
    by_database: dict[str, list[Document]] = {}
    for node in nodes:
        by_database.setdefault(database_key(node), []).append(node)
    found: dict[ObjectId, str] = {}
    for group in by_database.values():
        names = list(map(dataset_name, group))
        while True:
            try:
                by_name = versions.observe(catalog, group[0], names)
                break
            except Unsettled as unsettled:
                _settle(catalog, group[names.index(unsettled.names[0])])
        found |= {node["_id"]: by_name[name] for node, name in zip(group, names, strict=True)}
    return found


def snapshot(catalog: Catalog, node: Document) -> Snapshot:
    while True:
        try:
            return open_dataset(catalog, node).snapshot()
        except Unsettled:
            _settle(catalog, node)


def _settle(catalog: Catalog, node: Document) -> None:
    with leases.hold(catalog, node["_id"], subject(node)):
        open_dataset(catalog, node).settle()

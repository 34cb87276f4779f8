"""Versions and snapshots of data nodes. Both first wait for, or finish, a large write that has committed."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import UTC, datetime

from bson import ObjectId

from dataflow.catalog import definitions, versions, writes
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import database_key, dataset_name, open_dataset
from dataflow.errors import DataError
from dataflow.stores.dataset import Unsettled
from dataflow.stores.snapshot import Snapshot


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
        for node in group:
            if node.get("update_expected_within"):
                _note_change(catalog, node, found[node["_id"]])
    return found


def snapshot(catalog: Catalog, node: Document) -> Snapshot:
    while True:
        try:
            dataset = open_dataset(catalog, node | {"_own": _is_own_file(catalog, node)})
            if node.get("_must_exist") and not dataset.exists() and not definitions.producer(catalog, node["_id"]):
                raise DataError(dataset.absence(node["name"]))
            return dataset.snapshot()
        except Unsettled:
            _settle(catalog, node)


def last_change(state: Document) -> datetime | None:
    """When the data last changed, or when a change by another program was first noticed."""
    return max(filter(None, (state.get("changed"), state.get("noticed"))), default=None)


def _is_own_file(catalog: Catalog, node: Document) -> bool:
    """Whether dataflow itself spells the file's records, as it does not those of a program."""
    producer = "path" in node and definitions.producer(catalog, node.get("_template") or node["_id"])
    return bool(producer and "_writes_as" not in producer)


def _note_change(catalog: Catalog, node: Document, version: str) -> None:
    states, now = catalog.collection("states", durable=False), datetime.now(UTC)
    state = states.find_one({"_id": node["_id"]}, ["seen", "looked", "changed"]) or {}
    ours = state.get("changed") and state["changed"] >= state.get("looked", state["changed"])
    news = {"noticed": now} if state.get("seen") != version and not ours else {}
    update = {"$set": {"seen": version, "looked": now, **news}, "$setOnInsert": {"revision": 0}}
    states.update_one({"_id": node["_id"]}, update, upsert=True)


def _settle(catalog: Catalog, node: Document) -> None:
    with writes.writing(catalog, node) as (_, dataset):
        dataset.settle()

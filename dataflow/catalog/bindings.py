"""The parameters that each node last ran with, and the paths that each file's pattern has been filled to.

Both are kept among the states. A state with a derived id names the stored node that it belongs to as its `template`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from bson import ObjectId
from pymongo import UpdateOne

from dataflow.catalog.catalog import Catalog, Document


def remember(catalog: Catalog, nodes: Iterable[Document], derived: Mapping[ObjectId, ObjectId]) -> None:
    """`nodes` are bound documents. `derived` has the templates of further states."""
    changes: dict[ObjectId, Document] = {key: {"template": template} for key, template in derived.items()}
    for node in nodes:
        last = changes[node.get("_template") or node["_id"]] = {"given": node["_given"]}
        if "_dataset" in node:
            last |= {"pattern": node["_was"], "last_path": node["path"]}
            changes[node["_id"]] = {"template": node["_template"], "path": node["path"]}
    updates = [
        UpdateOne({"_id": key}, {"$set": fields, "$setOnInsert": {"revision": 0}}, upsert=True)
        for key, fields in changes.items()
    ]
    catalog.collection("states", durable=False).bulk_write(updates)


def last(catalog: Catalog, keys: Iterable[ObjectId]) -> dict[ObjectId, Document]:
    """For each node that has run: the values that it was `given`, as text, and a file's `pattern` and `last_path`."""
    found = catalog.collection("states").find({"_id": {"$in": list(keys)}, "given": {"$exists": True}})
    return {state["_id"]: state for state in found}


def paths(catalog: Catalog, key: ObjectId) -> list[str]:
    return sorted(catalog.collection("states").distinct("path", {"template": key}))


def forget(catalog: Catalog, key: ObjectId) -> None:
    catalog.collection("states").delete_many({"template": key})

"""The links that a compute node may not have. `old` is its document before this definition, and `new` after."""

from __future__ import annotations

from dataflow.catalog import definitions
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.engine.graph import Graph, accumulates
from dataflow.errors import UsageError
from dataflow.nodes.node import from_document


def refuse_target(catalog: Catalog, old: Document | None, new: Document) -> None:
    if (key := new["data_node_id"]) is None:
        if new["write"] == "append" or new["checks"]:
            raise UsageError("with no target it has nothing to append to or to check. Give it a `data_node_id`.")
        return
    if (other := definitions.producer(catalog, key)) and other["name"] != (old or new)["name"]:
        raise UsageError(f'its target is already written by "{other["name"]}". Give each node its own target.')
    if not (target := catalog.nodes.find_one({"_id": key})):  # its own, which is yet to be made
        return
    if problem := from_document(target)._unwritable(new.get("_writes_as", new["write"])):
        raise UsageError(f'"{target["name"]}" cannot be its target: {problem}')
    was_appending = old and old["write"] == "append" and old["data_node_id"] == key
    if was_appending and not accumulates(new, target) and not open_dataset(catalog, target).is_empty():
        raise UsageError('replacing would lose what it has appended. Keep write="append", or clear its target.')


def refuse_cycle(catalog: Catalog, old: Document | None, new: Document) -> None:
    if old and all(old[link] == new[link] for link in ("_needs", "data_node_id")):
        return
    itself = [new["_id"], new["data_node_id"] or new["_id"]]
    # A node that nothing reads is on no cycle, which spares a long script from loading the graph at each node.
    if set(itself) & set(new["_needs"]) or catalog.nodes.find_one({"_needs": {"$in": itself}}, ["_id"]):
        others = catalog.nodes.find({"_id": {"$ne": new["_id"]}}, {"_code": 0})
        Graph([*others, new]).with_ancestors([new])

"""Deletes a node, with the files that dataflow wrote for it if that is asked."""

from __future__ import annotations

from dataflow.catalog import bindings, definitions
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.engine.binding import every_file
from dataflow.errors import UsageError
from dataflow.nodes import saving


def delete(catalog: Catalog, node: Document, drop_data: bool) -> None:
    data = definitions.with_id(catalog, node["_writes"]) if "_writes" in node else node
    is_file = drop_data and data.get("db_backend") == "file" and (data is node or "_pattern" in data)
    files = every_file(data, bindings.paths(catalog, data["_id"])) if is_file else []
    for file in files:
        state = catalog.collection("states").find_one({"_id": file["_id"]}) or {}
        if open_dataset(catalog, file).holds_others(state.get("published", {})):
            raise UsageError(f"dataflow did not write {file['path']}. Delete the node without `drop_data`.")
    saving.delete(catalog, node, drop_data and not is_file)
    bindings.forget(catalog, node["_id"])
    for file in files:
        open_dataset(catalog, file).drop()

"""Finds nodes by name. None of this loads users' code."""

from __future__ import annotations

from typing import Any

from dataflow.catalog import definitions
from dataflow.catalog.catalog import current
from dataflow.catalog.definitions import COMPUTE, DATA
from dataflow.nodes.compute import ComputeNode
from dataflow.nodes.data import DataNode
from dataflow.nodes.node import from_document
from dataflow.stores.mongodb.client import driver_errors


def data_node(name: str) -> DataNode:
    """The data node with this name, which may be written `db.name`. Raises NodeNotFound."""
    return find(name, DATA)


def compute_node(name: str) -> ComputeNode:
    """The compute node with this name. Raises NodeNotFound."""
    return find(name, COMPUTE)


def find(name: str, kind: str | None = None) -> Any:
    """The node with this name. With no `kind`, a compute node wins."""
    with driver_errors():
        catalog = current()
        compute = None if kind else catalog.nodes.find_one({"name": name, "_kind": COMPUTE})
        return from_document(compute or definitions.named(catalog, name, kind))


def compute_names() -> list[str]:
    with driver_errors():
        return [node["name"] for node in current().nodes.find({"_kind": COMPUTE}, ["name"], batch_size=100_000)]

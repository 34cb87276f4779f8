"""Nodes as plain documents: finding them, and naming them. Nothing here needs a node's class.

A document holds the node's options, and dataflow's own entries, which start with an underscore.
"""

from __future__ import annotations

from typing import Any

from bson import ObjectId

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import NodeNotFound, UsageError, did_you_mean

DATA, COMPUTE = "data", "compute"


def full_name(node: Document) -> str:
    return f"{node['db_name']}.{node['name']}" if node["_kind"] == DATA else node["name"]


def subject(node: Document) -> str:
    """How a message names the node: `join "enriched"`."""
    return f'{node["_type"].removesuffix("Node").lower() or "node"} "{node["name"]}"'


def named(catalog: Catalog, name: str, kind: str | None = None, db_name: str | None = None) -> Document:
    """The one node that `name` means. A bare name means a data node in `db_name`, if that has one."""
    if not isinstance(name, str):
        raise UsageError(f"a node's name is text, not {name!r}.")
    database, _, bare = name.partition(".")
    query: Document = {"$or": [{"name": name}, {"name": bare, "db_name": database, "_kind": DATA}]}
    found = list(catalog.nodes.find({**query, "_kind": kind} if kind else query))
    local = [node for node in found if db_name and node.get("db_name") == db_name and node["_kind"] == DATA]
    targets = {node["data_node_id"] for node in found if node["_kind"] == COMPUTE}
    found = local or [node for node in found if node["_id"] not in targets]
    if not found:
        hint = _where_to_look(list(catalog.nodes.find({}, ["name", "db_name", "_kind"])), name, kind)
        raise NodeNotFound(f'there is no {f"{kind} " if kind else ""}node "{name}" in {catalog.label}.{hint}')
    return only(found, name)


def _where_to_look(nodes: list[Document], name: str, kind: str | None) -> str:
    if other := next((node["_kind"] for node in nodes if node["name"] == name), None):
        return f' It is a {other} node: use dataflow.{other}_node("{name}").'
    if name.endswith(".py"):
        return f" To load definitions from a file, pass -f {name}, and then a node's name or --all."
    names = [full_name(node) if "." in name else node["name"] for node in nodes if kind in (None, node["_kind"])]
    hint = did_you_mean(name, names) or (
        " `dataflow ls` lists those that exist." if nodes else " It has no nodes yet: `create` defines one."
    )
    if (project := settings.project()).folder is None:
        hint += f" {project.working_folder} is in no project. For a project's nodes, work in it or pass -C FOLDER."
    return hint


def only(found: list[Document], name: str) -> Document:
    if len(found) > 1:
        listed = " and ".join(f'the {node["_kind"]} node "{full_name(node)}"' for node in found)
        raise UsageError(f'"{name}" fits {listed}. Write a data node as "db.name", or pass the node itself.')
    return found[0]


def with_id(catalog: Catalog, node_id: Any) -> Document:
    found = catalog.nodes.find_one({"_id": node_id})
    if found is None:
        raise NodeNotFound(f"there is no node with the id {node_id} in {catalog.label}. Create it again.")
    return found


def referenced(catalog: Catalog, reference: ObjectId | str) -> Document:
    """The node with this id, or this name."""
    if isinstance(reference, str) and not (
        ObjectId.is_valid(reference) and not catalog.nodes.find_one({"name": reference})
    ):
        return named(catalog, reference)
    return with_id(catalog, ObjectId(reference))


def producer(catalog: Catalog, data_id: ObjectId) -> Document | None:
    """The compute node whose target this is. `_writes` is unique, so there is one at most."""
    return catalog.nodes.find_one({"_writes": data_id})


def data_of(catalog: Catalog, node: Document) -> Document:
    """A data node itself, or a compute node's target."""
    if node["_kind"] == DATA:
        return node
    if node["data_node_id"] is None:
        raise UsageError(f'"{node["name"]}" has no target, so it holds no records. Give it a `data_node_id`.')
    return with_id(catalog, node["data_node_id"])


def dependents(catalog: Catalog, node: Document) -> list[Document]:
    """The nodes that read this one. Depending on a target and on its producer are the same thing."""
    twin = (producer(catalog, node["_id"]) or {}).get("_id") if node["_kind"] == DATA else node["data_node_id"]
    return list(catalog.nodes.find({"_needs": {"$in": [node["_id"], *([twin] if twin else [])]}}))

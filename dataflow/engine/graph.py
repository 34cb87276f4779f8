"""All of a catalog's nodes, and how they connect."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bson import ObjectId

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import COMPUTE, DATA
from dataflow.errors import NodeNotFound, UsageError


class _Links(NamedTuple):
    dependencies: list[Document]
    inputs: list[Document]
    parents: list[Document]


class Graph:
    def __init__(self, nodes: Iterable[Document]) -> None:
        self.nodes = {node["_id"]: node for node in nodes}
        self._producers = {node["_writes"]: node for node in self.nodes.values() if "_writes" in node}
        self._linked: dict[str, _Links] = {}

    @classmethod
    def load(cls, catalog: Catalog) -> Graph:
        return cls(catalog.nodes.find(batch_size=100_000))

    def node(self, node_id: ObjectId) -> Document:
        if (found := self.nodes.get(node_id)) is None:
            raise NodeNotFound(f"the node with the id {node_id} has been deleted. Create it again.")
        return found

    def producer(self, node: Document) -> Document | None:
        """A compute node itself, or the one that writes a data node."""
        return node if node["_kind"] == COMPUTE else self._producers.get(node["_id"])

    def target(self, node: Document) -> Document | None:
        """A data node itself, or the one that a compute node writes."""
        return node if node["_kind"] == DATA else node["data_node_id"] and self.node(node["data_node_id"])

    def dependencies(self, node: Document) -> list[Document]:
        """Those that the node declares, then those that only its checks read."""
        return self._links(node).dependencies

    def inputs(self, node: Document) -> list[Document]:
        """The data node behind each dependency. A dependency with no target stands for itself."""
        return self._links(node).inputs

    def parents(self, node: Document) -> list[Document]:
        """The compute nodes that must be up to date before this one."""
        return self._links(node).parents

    def _links(self, node: Document) -> _Links:
        if node["name"] not in self._linked:
            found = [self.node(each) for each in node["_needs"]]
            parents = [parent for parent in map(self.producer, found) if parent]
            self._linked[node["name"]] = _Links(found, [self.target(each) or each for each in found], parents)
        return self._linked[node["name"]]

    def with_ancestors(
        self, nodes: Iterable[Document], parents: Callable[[Document], list[Document]] | None = None
    ) -> list[Document]:
        """The compute nodes and all their ancestors, each once and after its parents. Refuses a cycle."""
        done: dict[str, Document] = {}
        path: dict[str, Document] = {}
        stack = [(node, False) for node in reversed(list(nodes))]
        while stack:
            node, expanded = stack.pop()
            key = node["name"]
            if expanded:
                done[key] = path.pop(key)
            elif key in path:
                loop = list(path)[list(path).index(key) :]
                raise UsageError(f"the nodes would form a cycle: {' -> '.join([*loop, loop[0]])}. Drop a dependency.")
            elif key not in done:
                path[key] = node
                stack += [(node, True), *((parent, False) for parent in reversed((parents or self.parents)(node)))]
        return list(done.values())


def state_key(node: Document) -> ObjectId:
    """A compute node's state and lease are those of its target, since they describe what the target holds."""
    return node["data_node_id"] or node["_id"]


def accumulates(node: Document, target: Document | None) -> bool:
    """Whether the compute node adds to its target, rather than replacing its records."""
    return target is not None and (node["write"] == "append" or "_keys" in target)

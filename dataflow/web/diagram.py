"""The graph as boxes and arrows, which pictures, notebooks and the console all draw."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from bson import ObjectId

from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE, DATA, full_name
from dataflow.engine.graph import Graph
from dataflow.nodes.data import DEFAULT_DATABASE

Rows = Callable[[Graph, list[Document]], list[Document]]  # gives each node's state, as a listing does


class Box(NamedTuple):
    id: ObjectId
    name: str  # as commands take it
    label: str
    kind: str
    type: str  # in a word: "join", "postgresql"
    state: str
    reasons: list[str]


class Diagram(NamedTuple):
    """Each box comes after those that point at it. An arrow is a pair of places, in the order of their ends."""

    boxes: list[Box]
    arrows: list[tuple[int, int]]


class Outline:
    """The graph as it is drawn: a target that shares its producer's name is one box with it."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        nodes = sorted(graph.nodes.values(), key=full_name)
        computed = graph.with_ancestors(node for node in nodes if node["_kind"] == COMPUTE)
        self.above: dict[ObjectId, list[ObjectId]] = {node["_id"]: [] for node in nodes if not graph.producer(node)}
        for node in computed:
            self.above[node["_id"]] = list(dict.fromkeys(map(self.box_of, graph.inputs(node))))
            if (target := graph.target(node)) and self.box_of(target) != node["_id"]:
                self.above[target["_id"]] = [node["_id"]]
        self.below: dict[ObjectId, list[ObjectId]] = {key: [] for key in self.above}
        for key, parents in self.above.items():
            for parent in parents:
                self.below[parent].append(key)

    def box_of(self, node: Document) -> ObjectId:
        producer = self.graph.producer(node)
        return (producer if producer and producer["name"] == node["name"] else node)["_id"]

    def lineage(self, node: Document) -> set[ObjectId]:
        """The node, all that it rests on, and all that rests on it."""
        return _reached(self.box_of(node), self.above) | _reached(self.box_of(node), self.below)

    def around(self, node: Document) -> set[ObjectId]:
        """The node and its next neighbours."""
        key = self.box_of(node)
        return {key, *self.above[key], *self.below[key]}

    def diagram(self, rows: Rows, only: Iterable[ObjectId] | None = None) -> Diagram:
        wanted = set(self.above if only is None else only)
        places = {key: place for place, key in enumerate(key for key in self.above if key in wanted)}
        nodes = [self.graph.nodes[key] for key in places]
        arrows = [(places[parent], places[key]) for key in places for parent in self.above[key] if parent in places]
        return Diagram(list(map(box, nodes, rows(self.graph, nodes))), arrows)


def box(node: Document, row: Document) -> Box:
    plain = node["_kind"] == DATA and node["_type"] == "DataNode"
    word = node["db_backend"] if plain else node["_type"].removesuffix("Node").removesuffix("Query").lower()
    return Box(node["_id"], full_name(node), label(node), node["_kind"], word, row["state"], row.get("reasons", []))


def label(node: Document) -> str:
    return node["name"] if node.get("db_name") == DEFAULT_DATABASE else full_name(node)


def _reached(start: ObjectId, links: dict[ObjectId, list[ObjectId]]) -> set[ObjectId]:
    found, waiting = {start}, [start]
    while waiting:
        new = set(links[waiting.pop()]) - found
        found |= new
        waiting += new
    return found

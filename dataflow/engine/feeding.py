"""Nodes that are linked only by a path: one writes a file that another reads through a FileNode of its own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bson import ObjectId

from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import DATA
from dataflow.engine.graph import Graph
from dataflow.errors import DataflowError, UsageError


class Feeding:
    """Such a link orders two nodes of one run, but brings neither into it. One that closes a loop is `refused`."""

    def __init__(self, graph: Graph, nodes: Sequence[Document]) -> None:
        self._graph = graph
        self.feeders: dict[str, list[Document]] = {}  # by the name of the reader
        self.refused: dict[ObjectId, DataflowError] = {}  # by the id of the writer
        for reader, source, writer, path in _links(graph, nodes):
            if self._rests_on(writer, reader):
                self.refused[writer["_id"]] = UsageError(
                    f'it would feed on its own output, since its input "{source["name"]}" reads {source["path"]} '
                    f"and it writes {path}. Write to another folder, or narrow that path."
                )
            else:
                self.feeders.setdefault(reader["name"], []).append(writer)

    def parents(self, node: Document) -> list[Document]:
        return self._graph.parents(node) + self.feeders.get(node["name"], [])

    def _rests_on(self, node: Document, other: Document) -> bool:
        return any(each["name"] == other["name"] for each in self._graph.with_ancestors([node], self.parents))


def _links(graph: Graph, nodes: Sequence[Document]) -> Iterator[tuple[Document, Document, Document, str]]:
    """Each reader and its input, with a writer and its path."""
    written = {target["path"]: node for node in nodes if _is_file(target := graph.target(node) or {})}
    for node in nodes if written else ():
        from dataflow.stores.files.matches import covered

        for source in filter(_is_file, graph.inputs(node)):
            for path in () if graph.producer(source) else covered(source["path"], written):
                yield node, source, written[path], path


def _is_file(node: Document) -> bool:
    return node.get("_kind") == DATA and node["db_backend"] == "file"

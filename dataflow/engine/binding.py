"""Gives a graph the values of its parameters, so that the rest of the engine need not know of them. No I/O.

A compute node's document gains its `_values`, which count like options. A file whose path holds a parameter becomes a
node of its own for each path, and so does its producer: they get derived ids, and so their own state and lease, and
`_template` is the id of the stored node.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash
from bson import ObjectId

from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE, subject
from dataflow.engine import params, placeholders
from dataflow.engine.graph import Graph
from dataflow.engine.plan import chosen
from dataflow.errors import UsageError, about, did_you_mean

Given = Mapping[str, Any]


class Bound(NamedTuple):
    graph: Graph
    wanted: list[Document]
    changed: Sequence[Document] = ()  # the nodes that got values


def has_params(node: Document) -> bool:
    return bool(node.get("params")) or "_pattern" in node


def stored_id(node: Document) -> ObjectId:
    return node.get("_template") or node["_id"]


def derived_id(key: ObjectId, mark: str) -> ObjectId:
    return ObjectId(xxhash.xxh3_128_digest(key.binary + os.fsencode(mark))[:12])


def around(graph: Graph, wanted: Sequence[Document], only: bool = False) -> list[Document]:
    """The nodes that a run on `wanted` computes, reads or writes."""
    linked = (each for node in chosen(graph, wanted, only) for each in (*graph.inputs(node), graph.target(node), node))
    return list({node["_id"]: node for node in (*linked, *wanted) if node}.values())


def refuse_unknown(nodes: Iterable[Document], given: Given) -> None:
    known = {name: None for node in nodes for name in node.get("params") or ()}
    for name in given.keys() - known.keys():
        hint = did_you_mean(str(name), known) or f" Their parameters: {', '.join(known) or 'none'}."
        raise UsageError(f'none of these nodes or their ancestors has a parameter "{name}".{hint}')


def bind(
    graph: Graph, wanted: Sequence[Document], given: Callable[[Document], Given], only: bool, lenient: bool = False
) -> Bound:
    """`given` has the values for each node. If `lenient`, a node whose values are wrong or missing is left as it is."""
    nodes = around(graph, wanted)
    changed: dict[ObjectId, Document] = {}
    for node in filter(has_params, around(graph, wanted, only) if only else nodes):
        try:
            if node["_kind"] == COMPUTE:
                changed[node["_id"]] = _with_values(node, params.declared(node), given(node))
            elif "_pattern" in node:
                changed[node["_id"]] = bind_file(graph, node, nodes, given(node))
        except UsageError:
            if not lenient:
                raise
    bound = {node["_id"]: changed.get(node["_id"], node) for node in nodes}
    for key, node in bound.items():
        if "_template" in (file := changed.get(node.get("_writes", key), {})) and node["_kind"] == COMPUTE:
            own = {"_id": derived_id(key, file["path"]), "_template": key}
            bound[key] = node | own | {"data_node_id": file["_id"], "_writes": file["_id"]}
    for key, node in bound.items():
        if node["_kind"] == COMPUTE:
            bound[key] = node | {"_needs": [bound[each]["_id"] for each in node["_needs"]]}
    return Bound(Graph(bound.values()), [bound[node["_id"]] for node in wanted], [bound[key] for key in changed])


def bind_file(graph: Graph, file: Document, others: Sequence[Document], given: Given) -> Document:
    """Each parameter of the path is as the file declares it, else its producer, else its readers, else the `others`."""
    folder, template = file["_pattern"]
    readers = [node for node in others if file["_id"] in node.get("_needs", ())]
    circles = [file], [graph.producer(file) or file], readers, others
    with about(subject(file)):
        found = {name: _declaration(name, circles, given.get(name)) for name in placeholders.names(template)}
        file = _with_values(file, found, given)
        return at_path(file, os.path.join(folder, placeholders.fill_path(template, file["_values"])))


def at_path(file: Document, path: str) -> Document:
    """The node for one of the paths that a file's pattern gives."""
    from dataflow.stores.files.dataset import name_for

    filled = {name: value for name, value in file.items() if name != "_pattern"} | {"path": path, "_was": file["path"]}
    return filled | {"_id": derived_id(file["_id"], path), "_template": file["_id"], "_dataset": name_for(filled)}


def every_file(file: Document, paths: Iterable[str]) -> list[Document]:
    """The file itself, or its node for each of the `paths` that its pattern has been filled to."""
    return [at_path(file, path) for path in paths] if "_pattern" in file else [file]


def _declaration(name: str, circles: Iterable[Sequence[Document]], given: Any) -> params.Param:
    for circle in circles:
        found = [params.declared(node)[name] for node in circle if name in (node.get("params") or ())]
        if len({repr(each.value(name, given)) for each in found}) > 1:
            raise UsageError(f'the nodes around it disagree on the parameter "{name}". Declare it in its own `params`.')
        if found:
            return found[0]
    raise UsageError(f"its path holds {{{name}}}, which no node declares. Add it to the `params` of a node.")


def _with_values(node: Document, declared: Mapping[str, params.Param], given: Given) -> Document:
    with about(subject(node)):
        values = {name: param.value(name, given.get(name)) for name, param in declared.items()}
        for name in node.get("_fills", ()):
            if values[name] is None:
                raise params.missing(name)
        for name, reader in node.get("_in_code", ()):
            placeholders.require_plain(f'the parameter "{name}"', params.as_text(values[name]), reader)
    chosen_ones = {name: value for name, value in values.items() if given.get(name) is not None}
    return node | {"_values": values, "_given": params.as_texts(chosen_ones)}

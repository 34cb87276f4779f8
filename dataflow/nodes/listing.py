"""Lists and describes nodes, with their states. None of this loads users' code."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import Any

from dataflow.catalog import bindings, leases, reads
from dataflow.catalog.catalog import Document, current
from dataflow.catalog.datasets import open_dataset
from dataflow.catalog.definitions import full_name
from dataflow.engine import binding, staleness
from dataflow.engine.graph import Graph
from dataflow.engine.params import as_texts
from dataflow.engine.plan import chosen, make_plan
from dataflow.engine.survey import Survey
from dataflow.errors import UsageError
from dataflow.nodes.lookup import find
from dataflow.nodes.params import as_read
from dataflow.records import schema
from dataflow.records.batches import cut
from dataflow.stores.mongodb.client import driver_errors

SCHEMA_RECORDS = 10_000


def listing() -> list[dict[str, Any]]:
    """A row with the state of each node: the sources, then each compute node and its target, after its ancestors."""
    with driver_errors():
        graph = Graph.load(current())
        nodes = sorted(graph.nodes.values(), key=full_name)
        computed = [each for node in chosen(graph, nodes, only=False) for each in (node, graph.target(node)) if each]
        return rows_of(graph, [node for node in nodes if not graph.producer(node)] + computed)


def description(name: str) -> dict[str, Any]:
    """The node's row, with its options, the text of its code, the count of its records, and the schema of the first."""
    node = find(name)
    with driver_errors():
        graph = Graph.load(current())
        document = graph.node(node.id)
        [row] = rows_of(graph, [document])
    unlisted = ("name", "db_name", "dependency_ids", "data_node_id")
    row["options"] = {key: value for key, value in document.items() if key[0] != "_" and key not in unlisted}
    row["code"] = {key: code["source"] or code["name"] for key, code in document["_code"].items()}
    row["defined_in"] = document["_defined_in"]
    readable = (target := graph.target(document)) and not target.get("_unlisted")  # as where reading would run code
    if readable and target and "_pattern" in target:
        readable = _has_file(target)
    if not readable:
        return row
    count, first = node.count(), node.stream(limit=SCHEMA_RECORDS)
    return row | {"count": count, "schema": schema.infer(cut(first)), "schema_of": min(count, SCHEMA_RECORDS)}


def _has_file(target: Document) -> bool:
    with suppress(UsageError), driver_errors():
        return open_dataset(current(), as_read(current(), target)).exists()
    return False


def as_last_run(graph: Graph, nodes: list[Document]) -> tuple[Graph, list[Document]]:
    """The graph and the nodes, each with the values that it was last given."""
    keys = [key for key, node in graph.nodes.items() if binding.has_params(node)]
    if not keys:
        return graph, nodes
    last = bindings.last(current(), keys)
    return binding.bind(graph, nodes, lambda node: last.get(node["_id"], {}).get("given", {}), False, lenient=True)[:2]


def _overdue(nodes: list[Document]) -> dict[Any, str]:
    """Why each data node that was expected to change has not, by id."""
    catalog = current()
    reads.observe(catalog, nodes)
    states = catalog.collection("states").find({"_id": {"$in": [node["_id"] for node in nodes]}})
    changed = {state["_id"]: reads.last_change(state) for state in states}
    return {
        node["_id"]: f"it has not changed since {last:%Y-%m-%d %H:%M:%S} UTC"
        for node in nodes
        if (last := changed[node["_id"]]) and time.time() - last.timestamp() > node["update_expected_within"]
    }


def rows_of(graph: Graph, nodes: list[Document], given: binding.Given | None = None) -> list[dict[str, Any]]:
    """The nodes' states with the `given` parameters, or else with those that each last ran with."""
    graph, nodes = binding.bind(graph, nodes, lambda _: given, False)[:2] if given else as_last_run(graph, nodes)
    survey = Survey(current(), graph, chosen(graph, nodes, only=False), loader=None)
    steps = make_plan(survey).steps
    overdue = _overdue([node for node in nodes if node.get("update_expected_within")])

    def row(node: Document) -> dict[str, Any]:
        found = {"name": node["name"], "db_name": node.get("db_name"), "kind": node["_kind"], "type": node["_type"]}
        found |= {"params": as_texts(node["_values"])} if "_values" in node else {}
        producer, target = graph.producer(node), graph.target(node)
        if node["_id"] in overdue:
            return {**found, "state": "overdue", "reasons": [overdue[node["_id"]]], "dependencies": []}
        if producer is None:
            return {**found, "state": "source", "reasons": [], "dependencies": []}
        state, step = survey.state(producer), steps[producer["name"]]
        failed = state.get("status") == staleness.FAILED
        found["state"] = "running" if leases.is_held(state) else "failed" if failed else step.state
        found |= {"reasons": step.reasons, **{key: state.get(key) for key in ("rows", "computed", "run")}}
        if producer is not node:
            return {**found, "dependencies": [producer["name"]]}
        return {**found, "dependencies": step.dependencies, "target": target and full_name(target)}

    return list(map(row, nodes))

"""Nodes' states for a page. A store that is down is when the console is needed most, so that fails no page."""

from __future__ import annotations

from flask import g

from dataflow.catalog import leases
from dataflow.catalog.catalog import Document
from dataflow.engine.graph import Graph, state_key
from dataflow.engine.staleness import FAILED
from dataflow.errors import DataflowError
from dataflow.nodes.listing import rows_of
from dataflow.stores.mongodb.client import driver_errors


def rows(graph: Graph, nodes: list[Document]) -> list[Document]:
    """The nodes' rows of a listing, or else what the catalog alone knows, with the cause in `g.warning`."""
    try:
        with driver_errors():
            return rows_of(graph, nodes)
    except DataflowError as error:
        g.warning = f"Cannot tell which nodes are fresh: {error}"
    states = {state["_id"]: state for state in g.catalog.collection("states").find({}, ["status", "lease"])}

    def state(producer: Document | None) -> str:
        if producer is None:
            return "source"
        known = states.get(state_key(producer), {})
        return "running" if leases.is_held(known) else "failed" if known.get("status") == FAILED else "unknown"

    return [{"state": state(graph.producer(node))} for node in nodes]

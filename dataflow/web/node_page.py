"""A node's page."""

from __future__ import annotations

from textwrap import dedent

from flask import g, request

from dataflow.catalog import history
from dataflow.catalog.catalog import Document
from dataflow.catalog.definitions import COMPUTE, options_of
from dataflow.engine.graph import Graph
from dataflow.engine.results import BLOCKED, FAILED
from dataflow.nodes.lookup import find
from dataflow.nodes.node import from_document
from dataflow.web import launch, states
from dataflow.web.diagram import Outline, box
from dataflow.web.paging import offset
from dataflow.web.query_page import select
from dataflow.web.rendering import render
from dataflow.web.sample import sample

RECORDS = 20
_STEPS = 60
_NEIGHBOURS = 12
_SHOWN_ELSEWHERE = ("name", "dependency_ids", "data_node_id", "checks", "query", "params")


def node() -> str:
    key = find(request.args.get("name", ""), request.args.get("kind")).id
    outline = Outline(Graph.load(g.catalog))
    graph = outline.graph
    node, place = graph.node(key), outline.box_of(graph.node(key))
    producer, target = graph.producer(node), graph.target(node)
    above, below = outline.above[place], outline.below[place]
    near = [node, *map(graph.node, above[:_NEIGHBOURS] + below[:_NEIGHBOURS])]
    rows = states.rows(graph, near)
    boxes = {each["_id"]: box(each, row) for each, row in zip(near, rows, strict=True)}
    steps = history.steps_of(g.catalog, producer["name"], _STEPS) if producer else []
    ran = [step for step in steps if step["state"] != BLOCKED]
    failure = ran[0] if ran and rows[0]["state"] == ran[0]["state"] == FAILED else None
    return render(
        "node.html",
        node=boxes[key],
        document=node,
        computed=rows[0].get("computed"),
        params=rows[0].get("params"),
        target=target and box(target, rows[0]),
        neighbours={
            "Reads" if node["_kind"] == COMPUTE else "Comes from": (list(map(boxes.get, above[:_NEIGHBOURS])), above),
            "Feeds": (list(map(boxes.get, below[:_NEIGHBOURS])), below),
        },
        options=_options(node),
        code=_code(node),
        checks=_checks(producer, rows[0]["state"], failure) if producer else [],
        failure=failure,
        steps=steps,
        ran=ran[::-1],
        data=target and sample(g.catalog, target, offset(), RECORDS),
        select=target and select(target),
        offset=offset(),
        size=RECORDS,
        form=launch.form(graph, node),
    )


def _options(node: Document) -> Document:
    options = options_of(node).items()
    return {name: value for name, value in options if name not in _SHOWN_ELSEWHERE and value not in (None, [], {})}


def _code(node: Document) -> list[tuple[str, str]]:
    """Each text, with its language."""
    stored = [(dedent(code["source"] or f"# {code['name']}"), "python") for code in node["_code"].values()]
    return stored + ([(dedent(query).strip(), "sql")] if isinstance(query := node.get("query"), str) else [])


def _checks(node: Document, state: str, failure: Document | None) -> list[tuple[str, str]]:
    """Each check, with its outcome. A fresh node has passed them all, and a failure names the one that stopped it."""
    checks = [repr(check) for check in from_document(node).checks or ()]
    error = failure["error"] if failure else ""
    return [
        (check, "passed" if state == "fresh" else "failed" if f"the check {check}" in error else "pending")
        for check in checks
    ]

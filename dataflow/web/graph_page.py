"""The first page: the whole graph, or one node's lineage."""

from __future__ import annotations

from collections import Counter

from flask import g, request

from dataflow.catalog import history
from dataflow.catalog.definitions import COMPUTE
from dataflow.engine.graph import Graph
from dataflow.nodes.lookup import find
from dataflow.web import launch, states
from dataflow.web.diagram import Outline
from dataflow.web.layout import lay_out
from dataflow.web.rendering import render

_BY_URGENCY = ("failed", "overdue", "running", "stale", "unknown", "fresh", "source")
_EXPLAINED = 10  # failures, in the list
_LETTERS = 30  # of a name, in a box


def graph() -> str:
    name = request.args.get("name")
    key = name and find(name, request.args.get("kind")).id
    outline = Outline(Graph.load(g.catalog))
    focus = outline.graph.node(outline.box_of(outline.graph.node(key))) if key else None
    diagram = outline.diagram(states.rows, outline.lineage(focus) if focus else None)
    listed = sorted(enumerate(diagram.boxes), key=lambda each: (_BY_URGENCY.index(each[1].state), each[1].label))
    failed = [box.name for _, box in listed if box.state == "failed" and box.kind == COMPUTE][:_EXPLAINED]
    return render(
        "graph.html",
        focus=focus,
        diagram=diagram,
        layout=lay_out(diagram, _LETTERS),
        letters=_LETTERS,
        listed=listed,
        counts=Counter(box.state for _, box in listed),
        errors={name: step["error"] for name in failed for step in history.steps_of(g.catalog, name, 1)},
        form=launch.form(outline.graph, focus),
    )

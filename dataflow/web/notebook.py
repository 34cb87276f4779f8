"""How nodes, plans and runs display in a notebook."""

from __future__ import annotations

from base64 import b64encode
from contextlib import suppress
from typing import Any

from markupsafe import Markup

from dataflow.catalog.catalog import Document, current
from dataflow.catalog.definitions import COMPUTE
from dataflow.engine.graph import Graph
from dataflow.engine.results import Run
from dataflow.errors import DataflowError
from dataflow.nodes.computing import opened
from dataflow.nodes.listing import rows_of
from dataflow.nodes.node import Node
from dataflow.web.diagram import Diagram, Outline, box
from dataflow.web.picture import picture
from dataflow.web.rendering import render
from dataflow.web.sample import sample

_RECORDS = 10
_MOST_BOXES = 100  # more make a picture too small to read in a cell


def html(shown: Any) -> str | None:
    """None leaves the notebook to show the plain text, as for a node that is not in the catalog."""
    is_node = isinstance(shown, Node)
    # Opening a node takes this process's copy of its code again, so that an edit in another cell shows as stale.
    with suppress(DataflowError), opened([shown] if is_node else []) as (_, graph, wanted):
        if is_node:
            return _node(Outline(graph), wanted[0])
        run = shown if isinstance(shown, Run) else None
        return render(
            "notebook_steps.html", run=run, steps=shown.steps, image=_steps_image(Outline(graph), shown.steps)
        )
    return None


def _node(outline: Outline, node: Document) -> str:
    [row], target = rows_of(outline.graph, [node]), outline.graph.target(node)
    near = lineage if len(lineage := outline.lineage(node)) <= _MOST_BOXES else outline.around(node)
    image = _image(outline.diagram(rows_of, near))
    data = target and sample(current(), target, 0, _RECORDS)
    return render("notebook_node.html", node=box(node, row), image=image, data=data)


def _steps_image(outline: Outline, steps: dict[str, Any]) -> Markup | None:
    """The states are those of the steps, whatever has happened since."""

    def rows(graph: Graph, nodes: list[Document]) -> list[Document]:
        names = ((graph.producer(node) or {}).get("name") for node in nodes)
        return [{"state": steps[name].state if name in steps else "source"} for name in names]

    graph = outline.graph
    nodes = [node for node in graph.nodes.values() if node["_kind"] == COMPUTE and node["name"] in steps]
    near = (each for node in nodes for each in (*graph.inputs(node), node, graph.target(node)) if each)
    return _image(outline.diagram(rows, map(outline.box_of, near)))


def _image(diagram: Diagram) -> Markup | None:
    if not 1 < len(diagram.boxes) <= _MOST_BOXES:
        return None
    return Markup(f"data:image/svg+xml;base64,{b64encode(picture(diagram, 'svg')).decode()}")

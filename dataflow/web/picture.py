"""A diagram as DOT, SVG or PNG."""

from __future__ import annotations

from html import escape

from dataflow.catalog.definitions import DATA
from dataflow.web import graphviz
from dataflow.web.diagram import Box, Diagram
from dataflow.web.layout import is_large, lay_out

FORMATS = ("png", "svg", "dot")
_LONGEST_LABEL = 300
_LONGEST_PNG_INCHES = 120  # at 96 pixels each, a picture that viewers still open

# A state shows in its word and its border as well as its colour: fill, line, style, width.
_PLAIN = "#f4f5f7", "#6b7482", "solid", 1
_GOOD = "#e6f6ec", "#17753f", "solid", 1
_WAITING = "#fff5db", "#8f5f00", "dashed", 1.5
_LOOKS = {
    "fresh": _GOOD,
    "computed": _GOOD,
    "stale": _WAITING,
    "blocked": _WAITING,
    "overdue": ("#fdeceb", "#c0271d", "dashed", 1.5),
    "running": ("#e7effe", "#1f5bd0", "dotted", 2.5),
    "failed": ("#fdeceb", "#c0271d", "solid", 3),
}


def picture(diagram: Diagram, format: str) -> bytes:
    if format == "dot":
        return _dot(diagram).encode()
    return graphviz.draw(_dot(diagram, f', size="{_LONGEST_PNG_INCHES}"' * (format == "png")), format)


def _dot(diagram: Diagram, settings: str = "") -> str:
    places = [""] * len(diagram.boxes)
    if is_large(diagram):
        layout = lay_out(diagram, _LONGEST_LABEL)
        places = [f', pos="{x},{layout.height - y}"' for x, y in layout.corners]
        settings += ", layout=nop2, splines=false, outputorder=edgesfirst"
    ids = [f'"{box.kind} {_text(box.name)}"' for box in diagram.boxes]
    lines = [
        f"graph [rankdir=LR, nodesep=0.25, ranksep=0.55, pad=0.2{settings}]",
        'node [fontname="Helvetica", fontsize=12, margin="0.18,0.09"]',
        'edge [color="#8a93a1", arrowsize=0.7]',
        *(f"{key} [{_attributes(box)}{place}]" for key, box, place in zip(ids, diagram.boxes, places, strict=True)),
        *(f"{ids[start]} -> {ids[end]}" for start, end in diagram.arrows),
    ]
    return "digraph dataflow {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _attributes(box: Box) -> str:
    fill, line, style, width = _LOOKS.get(box.state, _PLAIN)
    shape, corners = ("cylinder", "") if box.kind == DATA else ("box", ",rounded")
    label = f'{_text(box.label)}<br/><font point-size="10" color="{line}">{_text(box.type)}, {box.state}</font>'
    look = f'style="filled,{style}{corners}", fillcolor="{fill}", color="{line}", penwidth={width}'
    return f"label=<{label}>, shape={shape}, {look}"


def _text(text: str) -> str:
    """Graphviz reads markup in a label, and then backslashes."""
    return escape(text).replace("\\", "\\\\")

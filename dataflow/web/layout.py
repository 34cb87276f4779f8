"""Where a diagram's boxes and arrows go, in pixels. Graphviz sees only their numbers."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from dataflow.web import graphviz
from dataflow.web.diagram import Diagram

_BOX_HEIGHT, _NARROWEST, _LETTER, _MARGINS = 52, 176, 8, 64
_INCH = 72
_MOST_SPANS = 300
_HASTY = "nslimit=1, nslimit1=1, mclimit=0.1, splines=none"
Arrows = tuple[tuple[int, int], ...]


class Layout(NamedTuple):
    width: int
    height: int
    box_width: int
    corners: list[tuple[int, int]]  # the top left of each box
    paths: list[str]  # of each arrow, for SVG


def lay_out(diagram: Diagram, letters: int) -> Layout:
    """The boxes are alike, with room for labels of up to so many `letters`."""
    letters = min(letters, max((len(box.label) for box in diagram.boxes), default=0))
    width = max(_NARROWEST, letters * _LETTER + _MARGINS)
    return _laid_out(len(diagram.boxes), tuple(diagram.arrows), width, is_large(diagram))


def is_large(diagram: Diagram) -> bool:
    """Graphviz's time grows steeply with the columns that the arrows span, to minutes for a thousand nodes."""
    columns, _ = _backbone(len(diagram.boxes), tuple(diagram.arrows))
    return sum(columns[end] - columns[start] for start, end in diagram.arrows) > _MOST_SPANS


@lru_cache(maxsize=32)
def _laid_out(count: int, arrows: Arrows, box_width: int, large: bool) -> Layout:
    dot = (
        f"digraph {{ graph [rankdir=LR, nodesep=0.3, ranksep=0.7, {_HASTY * large}];"
        f'node [shape=box, label="", width={box_width / _INCH}, height={_BOX_HEIGHT / _INCH}]; edge [dir=none];'
        + "".join(f"{place};" for place in range(count))
        + "".join(f"{start}:e -> {end}:w;" for start, end in (_backbone(count, arrows)[1] if large else arrows))
        + "}"
    )
    lines = [line.split() for line in graphviz.draw(dot, "plain").decode().replace("\\\n", "").splitlines()]
    width, height = (round(float(inches) * _INCH) for inches in lines[0][2:4])

    def points(numbers: list[str]) -> list[tuple[int, int]]:
        pixels = [round(float(number) * _INCH) for number in numbers]
        return [(x, height - y) for x, y in zip(pixels[::2], pixels[1::2], strict=True)]

    centres = {int(line[1]): points(line[2:4])[0] for line in lines if line[0] == "node"}
    edges = (line for line in lines if line[0] == "edge")
    routed = {(int(line[1]), int(line[2])): points(line[4 : 4 + 2 * int(line[3])]) for line in edges}

    def path(start: int, end: int) -> str:
        (x1, y1), (x2, y2) = centres[start], centres[end]
        x1, x2 = x1 + box_width // 2, x2 - box_width // 2
        direct = [(x1, y1), ((x1 + x2) // 2, y1), ((x1 + x2) // 2 - 8, y2), (x2, y2)]
        first, *rest = routed.get((start, end), direct) if x2 - x1 > box_width else direct  # a long one avoids boxes
        return f"M{first[0]} {first[1]}C" + " ".join(f"{x} {y}" for x, y in rest)

    corners = [(centres[place][0] - box_width // 2, centres[place][1] - _BOX_HEIGHT // 2) for place in range(count)]
    return Layout(width, height, box_width, corners, [path(*arrow) for arrow in arrows])


def _backbone(count: int, arrows: Arrows) -> tuple[list[int], Arrows]:
    """Each box's column, and the arrow from its furthest parent. These keep the columns, and are quick to place."""
    columns, parents = [0] * count, {}
    for start, end in arrows:
        if columns[start] >= columns[end]:
            columns[end], parents[end] = columns[start] + 1, start
    return columns, tuple((start, end) for end, start in parents.items())

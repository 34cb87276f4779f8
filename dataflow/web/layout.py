"""Where a diagram's boxes and arrows go, in pixels. Graphviz sees only their numbers."""

from __future__ import annotations

from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from dataflow.web import graphviz
from dataflow.web.diagram import Diagram

_BOX_HEIGHT, _NARROWEST, _LETTER, _MARGINS = 52, 186, 9, 62
_ROW_GAP, _COLUMN_GAP = 22, 50
_INCH = 72
_MOST_SPANS = 300
Point = tuple[int, int]
Routes = dict[tuple[int, int], list[Point]]


class Layout(NamedTuple):
    width: int
    height: int
    box_width: int
    corners: list[Point]  # the top left of each box
    paths: list[str]  # of each arrow, for SVG


def lay_out(diagram: Diagram, letters: int) -> Layout:
    """The boxes are alike, with room for labels of up to so many `letters`."""
    letters = min(letters, max((len(box.label) for box in diagram.boxes), default=0))
    width = max(_NARROWEST, letters * _LETTER + _MARGINS)
    corners, routes = (_in_columns(diagram, width), {}) if is_large(diagram) else _by_graphviz(diagram, width)

    def path(start: int, end: int) -> str:
        (x1, y1), (x2, y2) = corners[start], corners[end]
        x1, y1, y2 = x1 + width, y1 + _BOX_HEIGHT // 2, y2 + _BOX_HEIGHT // 2
        direct = [(x1, y1), ((x1 + x2) // 2, y1), ((x1 + x2) // 2 - 8, y2), (x2, y2)]
        first, *rest = routes.get((start, end), direct) if x2 - x1 > width else direct  # a long one goes round boxes
        return f"M{first[0]} {first[1]}C" + " ".join(f"{x} {y}" for x, y in rest)

    right, bottom = (max((corner[axis] for corner in corners), default=0) for axis in (0, 1))
    return Layout(right + width, bottom + _BOX_HEIGHT, width, corners, [path(*arrow) for arrow in diagram.arrows])


def is_large(diagram: Diagram) -> bool:
    """Graphviz's time grows steeply with the number of columns that the arrows span."""
    columns = _columns(diagram)
    return sum(columns[end] - columns[start] for start, end in diagram.arrows) > _MOST_SPANS


def _by_graphviz(diagram: Diagram, width: int) -> tuple[list[Point], Routes]:
    dot = (
        f"digraph {{ graph [rankdir=LR, nodesep={_ROW_GAP / _INCH}, ranksep={_COLUMN_GAP / _INCH}];"
        f'node [shape=box, label="", width={width / _INCH}, height={_BOX_HEIGHT / _INCH}]; edge [dir=none];'
        + "".join(f"{place};" for place in range(len(diagram.boxes)))
        + "".join(f"{start}:e -> {end}:w;" for start, end in diagram.arrows)
        + "}"
    )
    lines = [line.split() for line in graphviz.draw(dot, "plain").decode().replace("\\\n", "").splitlines()]
    top = round(float(lines[0][3]) * _INCH)

    def points(numbers: list[str]) -> list[Point]:
        pixels = [round(float(number) * _INCH) for number in numbers]
        return [(x, top - y) for x, y in zip(pixels[::2], pixels[1::2], strict=True)]

    centres = sorted((int(line[1]), *points(line[2:4])[0]) for line in lines if line[0] == "node")
    edges = (line for line in lines if line[0] == "edge")
    routes = {(int(line[1]), int(line[2])): points(line[4 : 4 + 2 * int(line[3])]) for line in edges}
    return [(x - width // 2, y - _BOX_HEIGHT // 2) for _, x, y in centres], routes


def _in_columns(diagram: Diagram, width: int) -> list[Point]:
    """Column by column, each box goes as near the height of its parents as the others let it."""
    columns = _columns(diagram)
    parents: list[list[int]] = [[] for _ in columns]
    members: list[list[int]] = [[] for _ in range(max(columns) + 1)]
    for start, end in diagram.arrows:
        parents[end].append(start)
    for place, column in enumerate(columns):
        members[column].append(place)
    heights: dict[int, float] = {}
    for column_members in members:
        wishes = sorted((fmean([heights[each] for each in parents[place]] or [0]), place) for place in column_members)
        wished, places = zip(*wishes, strict=True)
        spread = list(accumulate(wished, lambda above, wish: max(wish, above + _BOX_HEIGHT + _ROW_GAP)))
        drift = fmean(spread) - fmean(wished)
        heights |= {place: height - drift for place, height in zip(places, spread, strict=True)}
    top = min(heights.values())
    return [(column * (width + 2 * _COLUMN_GAP), round(heights[place] - top)) for place, column in enumerate(columns)]


def _columns(diagram: Diagram) -> list[int]:
    columns = [0] * len(diagram.boxes)
    for start, end in diagram.arrows:
        columns[end] = max(columns[end], columns[start] + 1)
    return columns

"""Prints results. A plain table of a thousand rows takes milliseconds, where rich takes a second."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any
from unicodedata import east_asian_width

from dataflow.records.extended_json import to_json
from dataflow.records.schema import field_names
from dataflow.records.values import Record

_COLOURS = {
    "computed": 32,
    "succeeded": 32,
    "fresh": 2,
    "stale": 33,
    "overdue": 31,
    "blocked": 33,
    "running": 36,
    "failed": 31,
}
_NARROWEST = 12


def print_json(value: Any) -> None:
    """For listings, whose times are ISO text. Records go through `to_json`, which keeps every type."""
    print(json.dumps(value, default=lambda other: other.isoformat() if isinstance(other, datetime) else str(other)))


def print_records(records: list[Record]) -> None:
    names = field_names(records)
    print_table(names, [[record.get(name) for name in names] for record in records], coloured=False)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]], coloured: bool = True) -> None:
    """Numbers are set right. On a terminal, wide cells are cut so that a row fits on one line."""
    if not header:
        return
    columns = list(zip(header, *rows, strict=True))
    numeric = [{type(value) for value in column[1:]} <= {int, float, Decimal, type(None)} for column in columns]
    texts = [list(map(cell, column)) for column in columns]
    widths = [max(map(_width, column)) for column in texts]
    terminal = sys.stdout.isatty()
    room = shutil.get_terminal_size().columns - 2 * (len(widths) - 1)
    while terminal and sum(widths) > room:
        widest = max(range(len(widths)), key=lambda at: 0 if numeric[at] else widths[at])
        if numeric[widest] or widths[widest] <= _NARROWEST:
            break
        widths[widest] = min(widths[widest] - 1, max(room, _NARROWEST))
    padded = [[_fit(text, widths[at], numeric[at]) for text in column] for at, column in enumerate(texts)]
    if terminal and not os.environ.get("NO_COLOR"):
        for name, column in zip(header, padded, strict=True):
            if coloured and name == "state":
                column[1:] = [f"\x1b[{_COLOURS.get(text.strip(), 0)}m{text}\x1b[0m" for text in column[1:]]
            column[0] = f"\x1b[1m{column[0]}\x1b[0m"
    print("\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True)))


def cell(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    if value is None:
        return ""
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    return printable(to_json(value) if isinstance(value, dict | list) else str(value))


def printable(text: str) -> str:
    """Users' text stays text: a control character in it must not drive the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.expandtabs(4).splitlines()))


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(2 if east_asian_width(c) in "WF" else 1 for c in text)


def _fit(text: str, width: int, right: bool) -> str:
    if text.isascii() and len(text) <= width:
        return text.rjust(width) if right else text.ljust(width)
    if _width(text) > width:
        text = text[:width]
        while _width(text) >= width:
            text = text[:-1]
        text += "…"
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding

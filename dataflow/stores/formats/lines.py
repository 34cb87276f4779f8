"""Any text, as one record a line."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from dataflow.records.values import Record
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.text import whole_lines


def read(source: Source, encoding: str | None = None) -> Iterator[Record]:
    blocks = whole_lines(source, encoding)
    return chain.from_iterable([{"line": line} for line in block[:-1].split("\n")] for _, block in blocks)

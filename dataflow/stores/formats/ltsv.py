"""Labelled tab-separated values: one record a line, of `label:value` fields. Every value is text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, repeat, starmap

from dataflow.errors import DataError
from dataflow.records.values import Record, show
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.text import MAX_COLUMNS, whole_lines

_MOST_LABELS = 200  # a pattern for more would take longer to compile than it saves
_LONGEST_LABELS = 10_000  # together, likewise


def read(source: Source, encoding: str | None = None) -> Iterator[Record]:
    return chain.from_iterable(starmap(_records, whole_lines(source, encoding)))


def _records(number: int, block: str) -> list[Record]:
    if records := _with_same_labels(number, block):
        return records
    return [record for at, line in enumerate(block.split("\n"), number) if (record := _record(at, line))]


def _with_same_labels(number: int, block: str) -> list[Record] | None:
    """The records, a column at a time, if every line has the labels of the first and in that order."""
    blank = _record(number, block[: block.index("\n")])
    rows = block.count("\n")
    if sum(map(len, blank)) > _LONGEST_LABELS:
        return None
    if not 0 < len(blank) <= _MOST_LABELS or block.count("\t") != rows * (len(blank) - 1):
        return None
    step = len(blank) + 1  # a line's values, after the text between it and the last line that matched
    cells = _line_with(tuple(blank)).split("\n" + block[:-1])
    if len(cells) != rows * step + 1:  # otherwise the counts leave each match one line, and no tab in a value
        return None
    records = list(map(dict.copy, repeat(blank, rows)))
    for at, label in enumerate(blank, 1):
        for record, value in zip(records, cells[at::step], strict=True):
            record[label] = value
    return records


@lru_cache(256)
def _line_with(labels: tuple[str, ...]) -> re.Pattern[str]:
    *others, last = map(re.escape, labels)
    return re.compile("".join(["\n", *(f"{label}:([^\t]*+)\t" for label in others), f"{last}:(.*+)"]))


def _record(number: int, line: str) -> Record:
    if len(line) >= MAX_COLUMNS and line.count("\t") >= MAX_COLUMNS:
        raise DataError(f"line {number} has more than {MAX_COLUMNS:,} fields. Check the line ends.")
    record = {}
    for field in filter(None, line.split("\t")):
        label, colon, value = field.partition(":")
        if not colon:
            raise DataError(f'line {number}: the field {show(field)} has no colon. Write it as "label:value".')
        if label in record:
            raise DataError(f"line {number}: the label {show(label)} is there twice. Rename or remove one.")
        record[label] = value
    return record

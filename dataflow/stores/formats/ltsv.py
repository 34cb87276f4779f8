"""Labelled tab-separated values: one record a line, of `label:value` fields. Every value is text."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, repeat, starmap

from dataflow.errors import DataError
from dataflow.records.values import Record, show
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.text import whole_lines


def read(source: Source, encoding: str | None = None) -> Iterator[Record]:
    return chain.from_iterable(starmap(_records, whole_lines(source, encoding)))


def _records(number: int, block: str) -> list[Record]:
    if records := _with_same_labels(number, block):
        return records
    return [record for at, line in enumerate(block.split("\n"), number) if (record := _record(at, line))]


def _with_same_labels(number: int, block: str) -> list[Record] | None:
    """The records, a column at a time, if every line has the labels of the first and in that order."""
    blank = _record(number, block[: block.index("\n")])
    # Each line's first cell keeps the line end before it, which proves that the lines are equally wide.
    cells = ("\n" + block[:-1].replace("\n", "\t\n")).split("\t")
    rows, width = block.count("\n"), len(blank)
    if len(cells) != rows * width:
        return None
    records = list(map(dict.copy, repeat(blank, rows)))
    for at, label in enumerate(blank):
        values = "\t".join(["", *cells[at::width]]).split(f"\t{label}:" if at else f"\t\n{label}:")
        if len(values) != rows + 1:
            return None
        del values[0]
        for record, value in zip(records, values, strict=True):
            record[label] = value
    return records


def _record(number: int, line: str) -> Record:
    record = {}
    for field in filter(None, line.split("\t")):
        label, colon, value = field.partition(":")
        if not colon:
            raise DataError(f'line {number}: the field {show(field)} has no colon. Write it as "label:value".')
        if label in record:
            raise DataError(f"line {number}: the label {show(label)} is there twice. Rename or remove one.")
        record[label] = value
    return record

"""Reads CSV and TSV in two passes: one decides the columns' types, and one makes the records."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from typing import Any

from dataflow.errors import DataError
from dataflow.records.batches import records_from
from dataflow.records.values import Record
from dataflow.stores.formats.csv.columns import Column
from dataflow.stores.formats.csv.options import Options
from dataflow.stores.formats.csv.table import Table
from dataflow.stores.formats.packing import Source

log = logging.getLogger("dataflow")


def read(usual_separator: str, source: Source, **given: Any) -> Iterator[Record]:
    """The file's records. Every fault in its content is raised before the first of them."""
    options = Options(**given)
    table = Table(source, usual_separator, options)
    for warning in table.warnings:
        log.warning("%s: %s", source.path, warning)
    if not table.names:
        return
    columns = _settled_columns(table, options)
    for warning in filter(None, (column.warning for column in columns)):
        log.warning("%s: %s", source.path, warning)
    if table.short_rows:
        log.warning("%s: %d row(s) have fewer cells than the header. The rest are None.", source.path, table.short_rows)
    # A separator at the end of each line makes a column with neither a name nor a value.
    kept = {at: column for at, column in enumerate(columns) if not (column.empty and column.name in table.unnamed)}
    names = [column.name for column in kept.values()]
    for lines, cells in table.batches():
        try:
            values = [column.convert(cells[at]) for at, column in kept.items()]
        except (ValueError, KeyError, ArithmeticError) as error:
            raise DataError(f"it changed during the read, after line {lines[0]}. Import it again.") from error
        yield from records_from(names, values, len(lines) if names else 0)


def _settled_columns(table: Table, options: Options) -> list[Column]:
    types = options.types_of(table.names)
    columns = [Column(name, declared, options) for name, declared in zip(table.names, types, strict=True)]
    for lines, batch in table.batches():
        for column, cells in zip(columns, batch, strict=True):
            column.see(cells, lines)
    evidence = {choice for column in columns for choice in column.evidence()}
    for column in columns:
        column.settle(evidence, table.separator)
    return columns

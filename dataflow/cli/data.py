"""The commands `head`, `query`, `import`, `export`, `dump`, `restore` and `rm`."""

from __future__ import annotations

import logging
import re
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable
from itertools import chain, islice
from typing import Any

import dataflow
from dataflow.catalog.definitions import DATA
from dataflow.cli.given import given_params
from dataflow.cli.tables import print_records
from dataflow.errors import DataflowError, NodeNotFound, UsageError
from dataflow.nodes.lookup import find
from dataflow.nodes.sql import query_batches
from dataflow.records.extended_json import to_json
from dataflow.records.values import Record

TERMINAL_ROWS = 100
log = logging.getLogger("dataflow")


def head(arguments: Namespace) -> None:
    """Print a node's first records."""
    records = _to_read(arguments).all(limit=arguments.limit)
    _print_as_json(records) if arguments.json else print_records(records)


def query(arguments: Namespace) -> None:
    """Run one SELECT over nodes."""
    batches = query_batches(arguments.sql, arguments.db)
    records = chain.from_iterable(batches)
    if arguments.format == "json":
        _print_as_json(records)
    elif arguments.format == "csv":
        _print_as_csv(batches)
    elif not sys.stdout.isatty():
        print_records(list(records))
    else:
        print_records(list(islice(records, TERMINAL_ROWS)))
        if next(records, None) is not None:
            print(f"Only the first {TERMINAL_ROWS} rows are shown. Pass --format csv for all.")


def import_file(arguments: Namespace) -> None:
    """Add a file's records to a data node, which is created if need be."""
    pairs = [entry.rpartition(":") for entry in arguments.type]
    by_column = {column: kind for column, _, kind in pairs}
    if "" in by_column and len(by_column) > 1:
        raise UsageError(f"--type {by_column['']} is for every column. Give it alone, or name each as COLUMN:TYPE.")
    types = by_column.get("") or by_column
    options = {
        name: getattr(arguments, name) for name in ("date_order", "decimal", "encoding", "separator", "header_line")
    }
    options["separator"] = "\t" if arguments.separator == r"\t" else arguments.separator
    try:
        node, created = find(arguments.node, DATA), False
    except NodeNotFound:
        database, dot, name = arguments.node.partition(".")
        node, created = (
            dataflow.DataNode.create(**{"db_name": database, "name": name} if dot else {"name": database}),
            True,
        )
    try:
        rows = node.import_file(arguments.file, arguments.replace, types=types or None, **options)
    except DataflowError as error:
        if created:
            node.delete()
        raise type(error)(_with_flags(str(error))) from error.__cause__
    log.info('imported %s records into "%s.%s"', f"{rows:,}", node.db_name, node.name)


def _with_flags(message: str) -> str:
    """The readers' remedies name Python's keywords."""
    message = re.sub(r'types=\{"(.*?)": "(\w+)"\}', lambda m: f"--type {shlex.quote(f'{m[1]}:{m[2]}')}", message)
    named = r"\b(date_order|decimal|encoding|separator|header_line)="
    return re.sub(named + r"(?=(\d|[\"']|))", lambda m: f"--{m[1].replace('_', '-')}{' ' * bool(m[2])}", message)


def export_file(arguments: Namespace) -> None:
    """Write a node's records to a file, in the format of its suffix."""
    log.info("exported %s records to %s", f"{_to_read(arguments).export_file(arguments.file):,}", arguments.file)


def dump(arguments: Namespace) -> None:
    """Write a node, its ancestors and their data to one archive."""
    nodes = dataflow.dump(find(arguments.node), arguments.file, data=not arguments.no_data)
    log.info("dumped %d node(s) to %s", nodes, arguments.file)


def restore(arguments: Namespace) -> None:
    """Create an archive's nodes, with their data. It overwrites nothing, and runs none of their code."""
    log.info("restored %d node(s) from %s", len(dataflow.restore(arguments.file)), arguments.file)


def rm(arguments: Namespace) -> None:
    """Delete a node, unless others depend on it."""
    find(arguments.node).delete(drop_data=arguments.drop_data)


def _to_read(arguments: Namespace) -> Any:
    node, params = find(arguments.node), given_params(arguments)
    return node.at(**params) if params else node


def _print_as_json(records: Iterable[Record]) -> None:
    opening = "["
    for record in records:
        print(opening, to_json(record), sep="\n", end="")
        opening = ","
    print("[]" if opening == "[" else "\n]")


def _print_as_csv(batches: Iterable[list[Record]]) -> None:
    from dataflow.stores.formats.csv.writer import write_csv

    write_csv(sys.stdout, lambda: batches)

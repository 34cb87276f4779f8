"""Runs a query in DuckDB, on just the columns that it names."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from dataflow.engine.shapes import Tally
from dataflow.engine.sql import copies, field_map
from dataflow.engine.sql.analysis import Analysis, Table, analyse
from dataflow.engine.sql.hints import implied_types
from dataflow.engine.sql.keywords import with_names_quoted
from dataflow.errors import DataError, UsageError
from dataflow.records import tables
from dataflow.records.batches import Batches, next_size, records_from
from dataflow.records.extended_json import from_json
from dataflow.records.query import Query
from dataflow.records.schema import field_names
from dataflow.records.values import Record, as_read_back
from dataflow.stores.snapshot import Snapshot

Connection = duckdb.DuckDBPyConnection
MEMORY_LIMIT = "1GB"  # past it, DuckDB spills to disk
_NAIVE = re.compile(r"TIMESTAMP(?! WITH TIME ZONE)")
_SAMPLE_RECORDS = 100
_BARE = "_nodes"  # the schema of the tables that the query names without a database
_NO_COLUMNS = "_no_columns"  # DuckDB needs one


class Source(NamedTuple):
    snapshot: Snapshot
    schema: Mapping[str, str]
    types: Mapping[str, str] = {}  # for columns with no values


def execute(query: str, sources: Sequence[Source], folder: Path, tally: Tally) -> Iterator[list[Record]]:
    """The query's records. `sources` follow `analyse(query).tables`, and `folder` is for spilling."""
    analysis = analyse(query)
    query, snapshots = field_map.with_maps(with_names_quoted(query), [source.snapshot for source in sources])
    typed = [
        source._replace(snapshot=snapshot, types=implied_types(query) | dict(source.schema))
        for source, snapshot in zip(sources, snapshots, strict=True)
    ]
    by_table = dict(zip(analysis.tables, typed, strict=True))
    folder.mkdir(0o700, parents=True, exist_ok=True)
    with closing(_connect(folder / token_hex(8))) as connection:
        try:
            _load_all(connection, by_table, analysis, tally, thorough=False)
            try:
                connection.execute(query)
            except duckdb.BinderException:
                # A field may be spelt in another case or like a type, and the message should offer those that exist.
                tally.rows_read = 0
                _load_all(connection, by_table, analysis, tally, thorough=True)
                connection.execute(query)
            yield from _results(connection)
        except duckdb.Error as error:
            wrong_query = isinstance(error, duckdb.ProgrammingError)
            raise (UsageError if wrong_query else DataError)(f"the SQL failed: {str(error).strip()}") from None


def _connect(spill: Path) -> Connection:
    config: dict[str, Any] = {"memory_limit": MEMORY_LIMIT, "temp_directory": str(spill)}
    config |= dict.fromkeys(["autoinstall_known_extensions", "autoload_known_extensions"], False)
    connection = duckdb.connect(config=config)
    connection.execute(
        f"CREATE SCHEMA {_BARE}; SET search_path = '{_BARE}'; SET TimeZone = 'UTC'; SET Calendar = 'gregorian';"
        "SET enable_progress_bar = false; SET python_enable_replacements = false;"
        "SET enable_external_access = false; SET lock_configuration = true"
    )
    return connection


def _load_all(
    connection: Connection, sources: dict[Table, Source], query: Analysis, tally: Tally, thorough: bool
) -> None:
    known: set[str] = set()
    empty = []
    for table, source in sources.items():
        if sample := next(source.snapshot.read(Query(limit=_SAMPLE_RECORDS)), None):
            known |= {name.lower() for name in _load(connection, table, source, sample, query, tally, thorough)}
        else:
            empty.append(table)
    # An empty input has whatever columns the query looks for in it.
    for table in empty:
        names = {name.lower(): name for name in sources[table].schema}
        for owner, name in query.columns:
            if owner == table or (owner is None and name.lower() not in known) or name in query.shared:
                names.setdefault(name.lower(), name)
        if isinstance(sources[table].snapshot, field_map.WithMap):
            names[field_map.NAME] = field_map.NAME
            names |= {} if len(names) > 1 else {_NO_COLUMNS: _NO_COLUMNS}
        known |= set(names)
        _create(connection, table, *_no_rows(list(names.values()), sources[table].types))
    for table, source in sources.items():
        if isinstance(source.snapshot, field_map.WithMap):
            connection.execute(f"ALTER TABLE {_path(table)} {field_map.AS_MAP}")


def _load(
    connection: Connection,
    table: Table,
    source: Source,
    sample: list[Record],
    query: Analysis,
    tally: Tally,
    thorough: bool,
) -> list[str]:
    """Loads the columns that the query could mean, and returns their names."""
    sampled = [*field_names(sample), *source.schema]
    spelt = {name.lower() for name in query.names.intersection(sampled)}
    other_case = ({name.lower() for name in query.names} | (query.words if thorough else set())) - spelt

    def wanted(name: str) -> bool:
        return query.reads_all or name in query.names or name.lower() in other_case

    def read() -> Batches:
        tally.rows_read = before
        return tally.count(source.snapshot.scan(fields))

    def sink(schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> list[str]:
        _create(connection, table, schema, batches)
        return schema.names

    before = tally.rows_read
    fields = None if query.reads_all or thorough else sorted({*query.names, *filter(wanted, sampled)})
    label = repr([query.reads_all or (sorted(query.names), sorted(other_case), thorough), sorted(query.worked_on)])
    reading = copies.Reading(fields, wanted, list(filter(wanted, source.schema)), source.types, query.worked_on, label)
    names: list[str] | None
    try:
        if columns := source.snapshot.columns(wanted):
            first = next(batches := tally.count(columns))
            names = sink(first.schema, chain([first], batches))
        elif (names := copies.load(source.snapshot, reading, sink, tally)) is None:
            names = reading.run(read, lambda schema, batches: sink(schema, tables.enlarged(batches)))
    except DataError as error:
        raise DataError(f'in "{table}", {error}') from None
    for name in {name.lower(): name for name in sampled if name}.values() if thorough else ():
        if name.lower() not in map(str.lower, names):  # never read: it is there for DuckDB to suggest
            connection.execute(f"ALTER TABLE {_path(table)} ADD COLUMN {_quoted(name)} BOOLEAN")
    return names


def _no_rows(names: Sequence[str], declared: Mapping[str, str]) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    return tables.to_table(list, names, declared).schema, iter(())


def _create(connection: Connection, table: Table, schema: pa.Schema, batches: Iterator[pa.RecordBatch]) -> None:
    by_lower: dict[str, str] = {}
    for name in schema.names:
        if (other := by_lower.setdefault(name.lower(), name)) != name or not name:
            problem = f'cannot tell the fields "{other}" and "{name}" apart' if name else "has no empty names"
            raise DataError(f"SQL {problem}. Leave one out of the query, or rename it with a map first.")

    def relation(data: pa.Table | pa.RecordBatch) -> duckdb.DuckDBPyRelation:
        return connection.from_arrow(data if schema.names else pa.table({_NO_COLUMNS: pa.nulls(len(data))}))

    connection.execute(f"CREATE SCHEMA IF NOT EXISTS {_schema(table)}")
    empty = pa.Table.from_batches([], schema)  # `empty_table` would import pandas
    relation(empty).query("_batch", f"CREATE OR REPLACE TABLE {_path(table)} AS FROM _batch")
    for batch in batches:
        relation(batch).query("_batch", f"INSERT INTO {_path(table)} FROM _batch")


def _results(connection: Connection) -> Iterator[list[Record]]:
    names = [column[0] for column in connection.description]
    with_json = {column[0]: column[1] for column in connection.description if "JSON" in str(column[1])}
    naive = [column[0] for column in connection.description if _NAIVE.search(str(column[1]))]
    records_from(names, (), 0)
    size = 16
    while rows := connection.fetchmany(size):
        records = records_from(names, zip(*rows, strict=True), len(rows))
        for name, kind in with_json.items():
            for record in records:
                record[name] = _parsed(record[name], kind)
        for name in naive:
            for record in records:
                record[name] = as_read_back(record[name])
        for record in records if _NO_COLUMNS in names else ():
            del record[_NO_COLUMNS]
        yield records
        size = next_size(records)


def _parsed(value: Any, kind: Any) -> Any:
    """Irregular nested values pass through SQL as JSON."""
    if value is not None and str(kind) == "JSON":
        return from_json(value)
    if isinstance(value, list) and kind.id == "list":
        return [_parsed(item, kind.children[0][1]) for item in value]
    if isinstance(value, dict) and kind.id == "struct":
        return {name: _parsed(value[name], child) for name, child in kind.children}
    return value


def _schema(table: Table) -> str:
    return _quoted(table.db) if table.db else _BARE


def _path(table: Table) -> str:
    return f"{_schema(table)}.{_quoted(table.name)}"


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'

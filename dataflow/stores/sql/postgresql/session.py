"""Tables, transactions and locks in PostgreSQL."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from dataflow.stores.sql.kinds import NULL
from dataflow.stores.sql.postgresql.dialect import PostgresDialect, described_column
from dataflow.stores.sql.session import Row, Session, split_name
from dataflow.stores.sql.tables import ID, MADE_ID, Column, Table

_CREATING = 0x64617461666C6F77  # an advisory lock: two CREATEs of one name clash, even with IF NOT EXISTS
_CHEAPER_IN_BINARY = {*PostgresDialect.types.values(), "integer"} - {"numeric"}
_SCANS = "; ".join(f"SET LOCAL enable_{plan} = {{0}}" for plan in ("seqscan", "hashjoin", "mergejoin"))
_DESCRIBE = """
SELECT t.oid, t.nspname, t.relkind, pg_relation_filenode(t.oid), obj_description(t.oid, 'pg_class'), a.attname,
    format_type(a.atttypid, a.atttypmod), col_description(t.oid, a.attnum), a.attnum = ANY(i.indkey),
    a.attgenerated <> '', a.attnotnull
FROM (
    SELECT c.oid, nspname, relkind FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = {name} AND nspname = ANY({schemas}) AND relkind IN ('r', 'p', 'v', 'm', 'f')
    ORDER BY array_position({schemas}, nspname) LIMIT 1
) t
LEFT JOIN pg_attribute a ON a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
LEFT JOIN pg_index i ON i.indrelid = t.oid AND i.indisprimary ORDER BY a.attnum"""
_ATTACHED = """
SELECT relacl IS NOT NULL OR relrowsecurity OR relhastriggers OR relispartition
    OR pg_get_userbyid(relowner) <> current_user OR obj_description(c.oid, 'pg_class') IS DISTINCT FROM {ours}
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl IS NOT NULL)
    OR EXISTS (SELECT FROM pg_publication_rel WHERE prrelid = c.oid)
    OR EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND deptype = 'n')
FROM pg_class c WHERE oid = {oid}"""
_CASCADES = """
SELECT nspname, relname, attname FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
WHERE confrelid = {oid} AND conrelid <> confrelid AND confdeltype IN ('c', 'n', 'd')"""
# What changes values and writes no row: an enum's labels, a virtual column's rule, a column dropped and added again.
_MEANING = """
SELECT string_agg(fact, ' ' ORDER BY attnum) FROM pg_attribute LEFT JOIN pg_type t ON t.oid = atttypid,
LATERAL (SELECT CASE
    WHEN attisdropped THEN attnum::text
    WHEN attgenerated = 'v' THEN (SELECT adbin::text FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))
    ELSE (SELECT string_agg(enumlabel, ',' ORDER BY oid) FROM pg_enum WHERE enumtypid IN (t.oid, typelem, typbasetype))
END AS fact) facts WHERE attrelid = {oid} AND attnum > 0"""


class PostgresSession(PostgresDialect, Session):
    def has_database(self, name: str) -> bool:
        return self.has_rows("pg_database", f"datname = {self.text(name)}")

    def create_database(self, name: str) -> None:
        self.run(f"CREATE DATABASE {self.quote(name)} ENCODING 'UTF8' TEMPLATE template0")

    def path(self, name: str) -> str:
        return self.quote(*filter(None, split_name(name)))

    def describe(self, name: str) -> Table | None:
        schema, bare = split_name(name)
        rows = self.run(_DESCRIBE.format(name=self.text(bare), schemas=self._schemas(schema))).all()
        if not rows:
            return None
        oid, schema, relkind, file, comment = rows[0][:5]
        made_ids = any((row[5], row[7]) == (ID, MADE_ID) for row in rows)
        columns = {row[5]: described_column(*row[5:7]) for row in rows if row[5] and not (made_ids and row[5] == ID)}
        key, ours = tuple(row[5] for row in rows if row[8]), made_ids or comment == MADE_ID
        table = Table(self.quote(schema, bare), str(oid), columns, made_ids, key, ours, relkind in "rp", file)
        generated, required = (tuple(row[5] for row in rows if row[at]) for at in (9, 10))
        return table._replace(generated=generated, required=required)

    def tables(self, prefix: str) -> list[str]:
        schema, start = split_name(prefix)
        found = f"schemaname = ANY({self._schemas(schema)}) AND starts_with(tablename, {self.text(start)})"
        return list(self.run(f"SELECT schemaname || '.' || tablename FROM pg_tables WHERE {found}").scalars())

    def create(self, name: str, body: str, exists_ok: bool = False) -> None:
        with self._creating(name):
            if not (exists_ok and self.describe(name)):
                self.run(f"CREATE TABLE {self.path(name)} ({body})")
                self._sign(name, body.startswith(self.made_id))

    def create_as(self, name: str, query: str, made_ids: bool, ordered: bool) -> int:
        """Unordered rows get no ids: numbering and indexing them would cost half as much again as the query."""
        with self._creating(name):
            made_ids &= ordered
        numbered = f"SELECT row_number() OVER () AS {ID}, q.* FROM ({query}) q" if made_ids else query
        self.run("BEGIN")
        rows = self.run(f"CREATE TABLE {self.path(name)} AS {numbered}").rowcount
        if made_ids:
            identity = self.made_id.partition(" bigint ")[2]
            self.run(f"ALTER TABLE {self.path(name)} ALTER {ID} SET NOT NULL, ALTER {ID} ADD {identity}")
        self._sign(name, made_ids)
        self.run("COMMIT")
        return rows

    def result_columns(self, query: str) -> list[Column]:
        return [Column(name, "", NULL) for name in self.run(f"SELECT * FROM ({query}) q LIMIT 0").keys()]  # noqa: SIM118

    def sort_terms(self, table: Table, column: Column, descending: bool) -> str:
        name, way = self.exact(column), "DESC NULLS LAST" if descending else "NULLS FIRST"
        return f"{name} <> 'NaN' {way}, " * (column.kind.name in ("float", "decimal")) + f"{name} {way}"

    def load(self, path: str, names: Sequence[str], lines: list[str]) -> None:
        if not names:
            self.run(f"INSERT INTO {path} SELECT FROM generate_series(1, {len(lines)})")
            return
        with self.raw.cursor() as cursor, cursor.copy(f"COPY {path} ({self.listed(names)}) FROM STDIN") as copy:
            copy.write("\n".join(lines).encode() + b"\n")

    @contextmanager
    def stream(self, query: str, columns: Sequence[Column]) -> Iterator[Callable[[int], list[Row]]]:
        self.run(f"DECLARE dataflow_rows NO SCROLL CURSOR FOR {query}")
        binary = all(column.type in _CHEAPER_IN_BINARY for column in columns)
        yield lambda size: self.raw.execute(f"FETCH {size} FROM dataflow_rows", binary=binary).fetchall()
        self.run("CLOSE dataflow_rows")

    def checksum(self, table: Table, names: Iterable[str]) -> str:
        return str(self.value(f"SELECT sum(hashtextextended(ROW({self.listed(names)})::text, 0)) FROM {table.path}"))

    def mark(self, table: Table, made_rows: int | None = None) -> str:
        """Each row names the transaction that wrote it, and those are far cheaper to count than values to hash."""
        if not table.stored:
            return super().mark(table)
        writers = f"SELECT xmin::text || ' ' || count(*) AS writer FROM {table.path} GROUP BY xmin"
        if made_rows is not None:
            writers = f"SELECT xmin::text || ' {made_rows}' AS writer FROM {table.path} LIMIT 1"
        meaning = _MEANING.format(oid=table.identity)
        rows, rest = self.run(f"SELECT sum(hashtextextended(writer, 0)), ({meaning}) FROM ({writers}) q").one()
        return f"{rows}{rest or ''}"

    def share_snapshot(self, table: Table) -> str:
        return self.value("SELECT pg_export_snapshot()")

    def join_snapshot(self, table: Table, token: str) -> bool:
        self.run(f"SET TRANSACTION SNAPSHOT {self.text(token)}")
        return True

    @contextmanager
    def claim(self, key: int) -> Iterator[None]:
        self.run(f"SELECT pg_advisory_lock_shared({key}::bigint)")
        yield
        self.run(f"SELECT pg_advisory_unlock_shared({key}::bigint)")

    def evict(self, key: int) -> None:
        here = "database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        held = f"locktype = 'advisory' AND {here} AND (classid::bigint << 32 | objid::bigint) = {key}"
        self.run(f"SELECT pg_terminate_backend(pid) FROM pg_locks WHERE {held} AND mode = 'ShareLock'")
        self.run(f"SELECT pg_advisory_xact_lock({key}::bigint)")  # waits until they are gone

    def indexes(self, table: Table) -> Iterator[tuple[str, bool, list[str]]]:
        names = "SELECT attname::text FROM unnest(indkey) k JOIN pg_attribute ON attrelid = indrelid AND attnum = k"
        source = f"pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = {table.identity}"
        yield from self.run(
            f"SELECT relname, indisunique, ARRAY({names}) FROM {source} AND NOT indisprimary ORDER BY c.oid"
        )

    def drop_index(self, table: Table, name: str) -> None:
        schema = self.value(f"SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = {table.identity}")
        self.run(f"DROP INDEX {schema}.{self.quote(name)}")

    def finish_ids(self, table: Table) -> None:
        self.run(f"COMMENT ON COLUMN {table.path}.{ID} IS '{MADE_ID}'; ALTER TABLE {table.path} ADD PRIMARY KEY ({ID})")

    @contextmanager
    def by_index(self) -> Iterator[None]:
        self.run(_SCANS.format("off"))
        yield
        self.run(_SCANS.format("DEFAULT"))

    def retype(self, table: Table, column: Column, values: str) -> None:
        self.run(f"ALTER TABLE {table.path} ALTER {self.quote(column.name)} TYPE {column.type} USING {values}")

    def update(self, path: str, source: str, match: str, names: Iterable[str]) -> int:
        """A row that would stay the same is not written, since that would move the table's version."""
        quoted = list(map(self.quote, names))
        old, new = (f"ROW({', '.join(side + name for name in quoted)})" for side in ("t.", "n."))
        change = f"UPDATE {path} t SET ({', '.join(quoted)}) = {new} FROM {source} n WHERE {match}"
        return self.value(
            f"WITH changed AS ({change} AND {old}::record *<> {new}::record) "
            f"SELECT count(*) FROM {path} t, {source} n WHERE {match}"
        )

    def is_attached(self, table: Table) -> bool:
        return self.value(_ATTACHED.format(ours=self.text(MADE_ID), oid=table.identity)) is not False

    def cascades(self, table: Table) -> Iterable[Row]:
        return self.run(_CASCADES.format(oid=table.identity)).all()

    def exclude_writers(self, table: Table) -> None:
        self.run(f"LOCK {table.path} IN EXCLUSIVE MODE")

    def rename(self, staged: str, name: str, replace: bool) -> None:
        if replace:
            self.run(f"DROP TABLE {self.path(name)}")
        self.run(f"ALTER TABLE {self.path(staged)} RENAME TO {self.quote(split_name(name)[1])}")

    def _schemas(self, schema: str) -> str:
        return f"ARRAY[{self.text(schema)}]::name[]" if schema else "current_schemas(false)"

    @contextmanager
    def _creating(self, name: str) -> Iterator[None]:
        self.run(f"BEGIN; SELECT pg_advisory_xact_lock({_CREATING})")
        if (schema := split_name(name)[0]) and not self.has_rows("pg_namespace", f"nspname = {self.text(schema)}"):
            self.run(f"CREATE SCHEMA {self.quote(schema)}")
        yield
        self.run("COMMIT")

    def _sign(self, name: str, made_ids: bool) -> None:
        for what in [f"TABLE {self.path(name)}", *[f"COLUMN {self.path(name)}.{ID}"] * made_ids]:
            self.run(f"COMMENT ON {what} IS '{MADE_ID}'")

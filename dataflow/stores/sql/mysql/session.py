"""Tables, transactions and locks in MySQL and MariaDB. A schema is a database there."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import accumulate, groupby

import pymysql
from pymysql.constants import ER, SERVER_STATUS
from pymysql.cursors import SSCursor

from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.senders import Senders
from dataflow.stores.sql.mysql.dialect import MysqlDialect, described_column
from dataflow.stores.sql.mysql.rows import fetch
from dataflow.stores.sql.session import LOCK_WAIT_SECONDS, Row, Session, split_name
from dataflow.stores.sql.tables import FIRST_ADDED_ID, ID, MADE_ID, Column, Table

_STATEMENT_CHARACTERS = 1_000_000
_SORTED_BYTES = 1000  # the server sorts by only the start of longer text
_CANNOT_UNDO = ("MyISAM", "MRG_MYISAM", "Aria", "MEMORY", "ARCHIVE", "CSV")
_SPARE = f"{RESERVED_PREFIX}spare"


class MysqlSession(MysqlDialect, Session):
    shares_snapshots = False

    @property
    def longest_line(self) -> int:  # type: ignore[override]
        return self.raw.longest_statement - 100_000

    @property
    def mariadb(self) -> bool:
        return "MariaDB" in self.raw.get_server_info()

    def has_database(self, name: str) -> bool:
        return self.has_rows("information_schema.schemata", f"schema_name = {self.text(name)}")

    def create_database(self, name: str) -> None:
        self.run(f"CREATE DATABASE IF NOT EXISTS {self.quote(name)} CHARACTER SET utf8mb4")

    def path(self, name: str) -> str:
        return self.quote(*self._place(name))

    def describe(self, name: str) -> Table | None:
        path = self.path(name)
        with self.raw.cursor() as cursor:
            try:
                cursor.execute(f"SHOW FULL COLUMNS FROM {path}")
            except pymysql.Error as error:
                if error.args[0] in (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR):
                    return None
                raise
            rows = [row for row in cursor if row[0] != _SPARE]
        source = "information_schema.tables WHERE table_schema = {} AND table_name = {}"
        source = source.format(*map(self.text, self._place(name)))
        kind, comment, engine = self.run(f"SELECT table_type, table_comment, engine FROM {source}").first() or [""] * 3
        stored, signed = kind != "VIEW", re.match(rf"{MADE_ID} (\w+)", comment)
        made_ids = any((row[0], row[8]) == (ID, MADE_ID) for row in rows) and stored
        columns = {row[0]: described_column(row, bool(signed)) for row in rows if not (made_ids and row[0] == ID)}
        key = tuple(row[0] for row in rows if row[4] == "PRI" and stored)
        table = Table(path, signed[1] if signed else "other", columns, made_ids, key, bool(signed), stored, name)
        generated = tuple(row[0] for row in rows if re.search("(VIRTUAL|STORED) GEN", row[6]))
        required = tuple(row[0] for row in rows if row[3] == "NO")
        return table._replace(generated=generated, required=required, undoes=engine not in _CANNOT_UNDO)

    def tables(self, prefix: str) -> list[str]:
        schema, start = self._place(prefix)
        found = f"table_schema = {self.text(schema)} AND LEFT(table_name, {len(start)}) = {self.text(start)}"
        names = self.run(f"SELECT table_name FROM information_schema.tables WHERE {found}").scalars()
        return [f"{schema}.{name}" for name in names]

    def create(self, name: str, body: str, exists_ok: bool = False, query: str = "") -> int:
        if not self.has_database(schema := self._place(name)[0]):
            self.create_database(schema)
        exact = "utf8mb4_nopad_bin" if self.mariadb else "utf8mb4_0900_bin"
        options = f"ENGINE InnoDB COLLATE {exact} COMMENT '{MADE_ID} {secrets.token_hex(8)}'"
        rest = f"{options} {query}" if query else f"AUTO_INCREMENT {FIRST_ADDED_ID} {options}"
        head = f"CREATE TABLE {'IF NOT EXISTS ' * exists_ok}{self.path(name)} {body and f'({body})'}"
        return self.run(f"{head} {rest}").rowcount

    def create_as(self, name: str, query: str, made_ids: bool, ordered: bool) -> int:
        self.run("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")  # or it would lock the rows that it reads
        rows = self.create(name, self.made_id * made_ids, query=f"AS {query}")
        self.run(f"ALTER TABLE {self.path(name)} AUTO_INCREMENT {FIRST_ADDED_ID}")
        return rows

    def result_columns(self, query: str) -> list[Column]:
        self.run(f"USE {self.quote(self.database)}")
        self.run(f"CREATE TEMPORARY TABLE {self.quote(_SPARE)} AS SELECT * FROM ({query}) q LIMIT 0")
        rows = self.run(f"SHOW FULL COLUMNS FROM {self.quote(_SPARE)}").all()
        self.run(f"DROP TEMPORARY TABLE {self.quote(_SPARE)}")
        return [described_column(row, True) for row in rows]

    def in_full(self, query: str, columns: Sequence[Column], ordered: bool) -> str:
        """MySQL keeps the order of a lone subquery, and MariaDB does not."""
        if not any(each.type == "float" for each in columns) or (ordered and self.mariadb):
            return query
        return f"SELECT {', '.join(map(self.selected, columns))} FROM ({query}) q"

    def sort_terms(self, table: Table, column: Column, descending: bool) -> str | None:
        name = self.exact(column)
        if column.kind.name in ("string", "binary") and self.has_rows(table.path, f"LENGTH({name}) > {_SORTED_BYTES}"):
            return None
        return name + " DESC" * descending

    def load(self, path: str, names: Sequence[str], lines: list[str]) -> None:
        sizes = accumulate(map(len, lines))
        for _, some in groupby(lines, lambda _: next(sizes) // _STATEMENT_CHARACTERS):
            self.run(f"INSERT INTO {path} ({self.listed(names)}) VALUES ({'),('.join(some)})")

    @contextmanager
    def stream(self, query: str, columns: Sequence[Column]) -> Iterator[Callable[[int], list[Row]]]:
        cursor = self.raw.cursor(SSCursor)
        cursor.execute(query)
        try:
            yield partial(fetch, cursor._result, columns)
        finally:
            with suppress(pymysql.Error):
                if cursor._result.unbuffered_active:  # or closing would read all the rest
                    with self.connection.engine.connect() as other:
                        other.exec_driver_sql(f"KILL QUERY {self.raw.thread_id()}")
                try:
                    cursor.close()
                finally:
                    cursor.connection = None
                    if self.raw._result:
                        self.raw._result.unbuffered_active = False

    def checksum(self, table: Table, names: Iterable[str]) -> str:
        def cell(column: Column) -> str:
            name = self.selected(column)
            if column.kind.name in ("integer", "float", "decimal", "datetime", "date"):  # which hold no comma
                return f", IFNULL({name}, _binary'-')"
            return f", IFNULL(LENGTH({name}), _binary'-'), CAST({name} AS BINARY)"

        values = "".join(cell(table.with_id[name]) for name in names)
        digest = f"CAST(CONV(LEFT(SHA2(CONCAT_WS(_binary',', ''{values}), 256), 15), 16, 10) AS UNSIGNED)"
        query = f"SELECT SUM({digest}) FROM {table.path}"
        if not table.made_ids or self.raw.server_status & SERVER_STATUS.SERVER_STATUS_IN_TRANS:
            return str(self.value(query) or 0)
        # The server gives a query one thread. If a write falls between the halves, the next checksum differs.
        with self.connection.engine.connect() as connection, Senders(1, "dataflow-checksum") as other:
            odd = other.submit(type(self)(connection, self.database).value, f"{query} WHERE {ID} & 1")
            return str(int(self.value(f"{query} WHERE NOT {ID} & 1") or 0) + int(odd.result() or 0))

    def share_snapshot(self, table: Table) -> str:
        self.run("SAVEPOINT sharing")
        mark = self.mark(table)
        self.run("ROLLBACK TO SAVEPOINT sharing")
        return mark

    def join_snapshot(self, table: Table, token: str) -> bool:
        return self.mark(table) == token

    @contextmanager
    def claim(self, key: int) -> Iterator[None]:
        self.run(f"SELECT GET_LOCK('dataflow {key}', {LOCK_WAIT_SECONDS})")
        yield
        self.run(f"SELECT RELEASE_LOCK('dataflow {key}')")

    def filling(self, key: int) -> AbstractContextManager[None]:
        return nullcontext()

    def evict(self, key: int) -> None:
        if holder := self.value(f"SELECT IS_USED_LOCK('dataflow {key}')"):
            with suppress(pymysql.OperationalError), self.raw.cursor() as cursor:  # it may have just ended
                cursor.execute(f"KILL {holder}")
            with self.claim(key):
                pass

    def indexes(self, table: Table) -> Iterator[tuple[str, bool, list[str]]]:
        rows = self.run(f"SHOW INDEX FROM {table.path} WHERE Key_name <> 'PRIMARY'").all()
        for (name, repeats), parts in groupby(rows, lambda row: (row[2], row[1])):
            yield name, not repeats, [part[4] for part in parts]

    def drop_index(self, table: Table, name: str) -> None:
        self.run(f"DROP INDEX {self.quote(name)} ON {table.path}")

    def retype(self, table: Table, column: Column, values: str) -> None:
        """ALTER takes no expression here, so the values go through a spare column, which `describe` leaves out."""
        name, spare, alter = self.quote(column.name), self.quote(_SPARE), f"ALTER TABLE {table.path}"
        if values in (name, "NULL"):
            self.run(f"{alter} MODIFY {self.definition(column)}")
            return
        before = dict(zip(list(table.with_id)[1:], table.with_id, strict=False)).get(column.name)
        self.run(f"LOCK TABLES {table.path} WRITE")
        left = self.value(f"SHOW COLUMNS FROM {table.path} WHERE Field = '{_SPARE}'")
        self.run(f"{alter} {f'DROP {spare}, ' if left else ''}ADD {spare} {column.type}")
        self.run(f"UPDATE {table.path} SET {spare} = {values}")
        place = f"AFTER {self.quote(before)}" if before else "FIRST"
        self.run(f"{alter} DROP {name}, CHANGE {spare} {self.definition(column)} {place}")
        self.run("UNLOCK TABLES")

    def update(self, path: str, source: str, match: str, names: Iterable[str]) -> int:
        changes = ", ".join(f"t.{name} = n.{name}" for name in map(self.quote, names))
        self.run(f"USE {self.quote(self.database)}")  # which aliases need
        return self.run(f"UPDATE {source} n STRAIGHT_JOIN {path} t ON {match} SET {changes}").rowcount

    def is_attached(self, table: Table) -> bool:
        """Views and grants go by name here, so only triggers and constraints count."""
        place = "= ({}, {})".format(*map(self.text, self._place(table.storage)))
        places = {
            "triggers": f"(event_object_schema, event_object_table) {place}",
            "referential_constraints": f"(constraint_schema, table_name) {place} "
            f"OR (unique_constraint_schema, referenced_table_name) {place}",
        }
        return any(self.has_rows(f"information_schema.{view}", found) for view, found in places.items())

    def cascades(self, table: Table) -> Iterable[Row]:
        place = "({}, {})".format(*map(self.text, self._place(table.storage)))
        return self.run(
            "SELECT k.table_schema, k.table_name, k.column_name FROM information_schema.referential_constraints r "
            "JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name, table_name) "
            f"WHERE (unique_constraint_schema, r.referenced_table_name) = {place} AND ordinal_position = 1 "
            f"AND (k.table_schema, k.table_name) <> {place} AND delete_rule NOT IN ('RESTRICT', 'NO ACTION')"
        ).all()

    def rename(self, staged: str, name: str, replace: bool) -> None:
        path, old = self.path(name), self.path(f"{staged}-old")
        self.run(f"RENAME TABLE {f'{path} TO {old}, ' * replace}{self.path(staged)} TO {path}")
        self.run(f"DROP TABLE IF EXISTS {old}")

    def _place(self, name: str) -> tuple[str, str]:
        schema, bare = split_name(name)
        return schema or self.database, bare

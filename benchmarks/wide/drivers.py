"""How a plain script reads and writes each store: with its driver, in batches, by the fastest ordinary call."""

import os
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Any

from benchmarks.harness import DB, database
from tests.support.sql_servers import engine, execute

Record = dict[str, Any]
_BATCH = 10_000


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    records = iter(records)
    return iter(lambda: list(islice(records, _BATCH)), [])


class MongoDB:
    def __init__(self) -> None:
        self.db = database()

    def read(self, name: str, fields: Sequence[str] = (), status: str | None = None, ids: bool = False) -> Any:
        projection = dict.fromkeys(fields, 1) | ({} if ids else {"_id": 0})
        return self.db[name].find({"status": status} if status else {}, projection or None, batch_size=_BATCH)

    def write(self, name: str, records: Iterable[Record]) -> None:
        for batch in _batches(records):
            self.db[name].insert_many(batch, ordered=False)

    def count(self, name: str) -> int:
        return self.db[name].estimated_document_count()

    def drop(self, name: str) -> None:
        self.db.drop_collection(name)


class _Sql:
    setting: str
    types: dict[type, str]

    def __init__(self) -> None:
        self.url = os.environ[self.setting]
        self._held = [engine(self.url, DB, isolation_level=None).raw_connection() for _ in range(3)]
        self.writer, *self.readers = (each.driver_connection for each in self._held)

    def read(self, name: str, fields: Sequence[str] = (), status: str | None = None, ids: bool = False) -> Any:
        self.readers.reverse()  # a join has two reads open
        cursor = self._cursor(connection := self.readers[0], name)
        cursor.execute(f"SELECT {', '.join(fields) or '*'} FROM {name}" + f" WHERE status = '{status}'" * bool(status))
        yield from chain.from_iterable(iter(lambda: cursor.fetchmany(_BATCH) or [], []))
        cursor.close()
        connection.commit()

    def write(self, name: str, records: Iterable[Record]) -> None:
        records = iter(records)
        first = next(records)
        columns = ", ".join(f"{field} {self.types[type(value)]}" for field, value in first.items())
        with self.writer.cursor() as cursor:
            cursor.execute(f"CREATE TABLE {name} ({columns})")
            self._fill(cursor, name, list(first), chain([first], records))
        self.writer.commit()

    def count(self, name: str) -> int:
        return execute(self.url, DB, f"SELECT count(*) FROM {name}")[0][0]

    def drop(self, name: str) -> None:
        execute(self.url, DB, f"DROP TABLE IF EXISTS {name}")

    def _cursor(self, connection: Any, name: str) -> Any:
        raise NotImplementedError

    def _fill(self, cursor: Any, name: str, fields: list[str], records: Iterable[Record]) -> None:
        raise NotImplementedError


class PostgreSQL(_Sql):
    setting = "DATAFLOW_POSTGRESQL_URL"
    types = {int: "bigint", float: "double precision", str: "text", datetime: "timestamptz"}

    def _cursor(self, connection: Any, name: str) -> Any:
        from psycopg.rows import dict_row

        connection.execute("SET TimeZone = 'UTC'")
        return connection.cursor(name, row_factory=dict_row, binary=True)

    def _fill(self, cursor: Any, name: str, fields: list[str], records: Iterable[Record]) -> None:
        cursor.execute("SET TimeZone = 'UTC'")
        with cursor.copy(f"COPY {name} FROM STDIN") as copy:
            for record in records:
                copy.write_row([record[field] for field in fields])


class MySQL(_Sql):
    setting = "DATAFLOW_MYSQL_URL"
    types = {int: "bigint", float: "double", str: "text", datetime: "datetime(6)"}

    def _cursor(self, connection: Any, name: str) -> Any:
        from pymysql.cursors import SSDictCursor

        return connection.cursor(SSDictCursor)

    def _fill(self, cursor: Any, name: str, fields: list[str], records: Iterable[Record]) -> None:
        insert = f"INSERT INTO {name} VALUES ({', '.join(['%s'] * len(fields))})"
        for batch in _batches(records):
            cursor.executemany(insert, [[record[field] for field in fields] for record in batch])


class Parquet:
    def __init__(self) -> None:
        import pyarrow.dataset
        import pyarrow.parquet

        self.pa = pyarrow
        pyarrow.array([])  # which imports pandas

    def read(self, name: str, fields: Sequence[str] = (), status: str | None = None, ids: bool = False) -> Any:
        wanted = self.pa.dataset.field("status") == status if status else None
        file = self.pa.dataset.dataset(f"{name}.parquet")
        batches = file.to_batches(columns=list(fields) or None, filter=wanted, batch_size=_BATCH)
        return chain.from_iterable(batch.to_pylist() for batch in batches)

    def write(self, name: str, records: Iterable[Record]) -> None:
        tables = map(self.pa.Table.from_pylist, _batches(records))
        first = next(tables)
        with self.pa.parquet.ParquetWriter(f"{name}.parquet", first.schema) as writer:
            for table in chain([first], tables):
                writer.write_table(table)

    def count(self, name: str) -> int:
        return self.pa.parquet.read_metadata(f"{name}.parquet").num_rows

    def drop(self, name: str) -> None:
        if os.path.exists(f"{name}.parquet"):
            os.remove(f"{name}.parquet")


DRIVERS: dict[str, Any] = {driver.__name__: driver for driver in (MongoDB, PostgreSQL, MySQL, Parquet)}

"""A file format and a store for dataflow. pyproject.toml offers them as entry points."""

import json
import shlex
import sqlite3
from contextlib import closing, contextmanager

from dataflow import DataError
from dataflow.extending import Format, SimpleStore, whole_lines


def read_logfmt(source, encoding=None):
    """Lines such as: level=info message="signed in" """
    for first, text in whole_lines(source, encoding):
        for number, line in enumerate(text[:-1].split("\n"), first):
            try:
                yield dict(field.split("=", 1) for field in shlex.split(line))
            except ValueError:
                raise DataError(f"line {number}: expected name=value fields.") from None


LOGFMT = Format(read_logfmt, options=["encoding"], by_lines=True)


class SqliteStore(SimpleStore):
    """Keeps each dataset as one JSON text, in the SQLite file that the node's connection names."""

    def read(self, dataset):
        with self._transaction() as db:
            found = db.execute(
                "SELECT records FROM datasets WHERE db = ? AND name = ?", [self.name, dataset]
            ).fetchone()
        return found and json.loads(found[0])

    def replace(self, dataset, records):
        with self._transaction() as db:
            db.execute("REPLACE INTO datasets VALUES (?, ?, ?)", [self.name, dataset, json.dumps(list(records))])

    def drop(self, dataset):
        with self._transaction() as db:
            db.execute("DELETE FROM datasets WHERE db = ? AND name = ?", [self.name, dataset])

    @contextmanager
    def _transaction(self):
        with closing(sqlite3.connect(self.url)) as db, db:
            db.execute("CREATE TABLE IF NOT EXISTS datasets (db, name, records, PRIMARY KEY (db, name))")
            yield db

"""The stores, by the name that a data node's `db_backend` gives. Each is imported when first used."""

from __future__ import annotations

from functools import cache
from pkgutil import resolve_name

from dataflow.stores.dataset import Database

BACKENDS = {
    "file": "dataflow.stores.files.dataset:Files",
    "runtime": "dataflow.nodes.runtime:RuntimeDatabase",
    "mongodb": "dataflow.stores.mongodb.database:MongoDatabase",
    "postgresql": "dataflow.stores.sql.postgresql.database:PostgresDatabase",
    "mysql": "dataflow.stores.sql.mysql.database:MysqlDatabase",
}


@cache
def database_type(backend: str) -> type[Database]:
    return resolve_name(BACKENDS[backend])

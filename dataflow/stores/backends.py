"""The stores, by the name that a data node's `db_backend` gives. Each is imported when first used."""

from __future__ import annotations

from functools import cache
from pkgutil import resolve_name

from dataflow.errors import UsageError
from dataflow.stores import extensions
from dataflow.stores.dataset import Database

_ENTRY_POINTS = "dataflow.stores"
_FOR_DATA_NODES = ("mongodb", "postgresql", "mysql")
BACKENDS = {
    "file": "dataflow.stores.files.dataset:Files",
    "runtime": "dataflow.nodes.runtime:RuntimeDatabase",
    "mongodb": "dataflow.stores.mongodb.database:MongoDatabase",
    "postgresql": "dataflow.stores.sql.postgresql.database:PostgresDatabase",
    "mysql": "dataflow.stores.sql.mysql.database:MysqlDatabase",
}


@cache
def database_type(backend: str) -> type[Database]:
    if backend in BACKENDS:
        return resolve_name(BACKENDS[backend])
    check_backend(backend)
    found = extensions.load(_ENTRY_POINTS, backend)
    if not isinstance(found, type) or not issubclass(found, Database) or found.__abstractmethods__:
        raise UsageError(
            f'the entry point of the store "{backend}" must name a subclass of dataflow.extending.SimpleStore '
            "that defines read, replace and drop."
        )
    return found


def check_backend(backend: str) -> None:
    """Refuses a store that a plain data node cannot have."""
    if backend in _FOR_DATA_NODES:
        return
    names = [*_FOR_DATA_NODES, *(name for name in extensions.offered(_ENTRY_POINTS) if name not in BACKENDS)]
    if backend not in names:
        raise UsageError(
            f'"db_backend" must be one of {", ".join(map(repr, names))}, not {backend!r}. '
            "For another store, install its package."
        )

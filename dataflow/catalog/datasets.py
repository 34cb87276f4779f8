"""From a data node's document to its dataset. The document names a connection, and never holds a URL."""

from __future__ import annotations

from functools import partial
from urllib.parse import unquote

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.errors import UsageError
from dataflow.stores.backends import BACKENDS, database_type
from dataflow.stores.dataset import Database, Dataset, Index

SQL_BACKENDS = ("postgresql", "mysql")
DATABASE_FIELDS = ("db_backend", "connection", "db_name")


def database_key(node: Document) -> str:
    return "/".join(node[name] or "" for name in DATABASE_FIELDS)


def dataset_name(node: Document) -> str:
    """`_dataset` is set by the node types that work the name out, such as a file's absolute path."""
    return node.get("_dataset") or node["dataset_name"] or node["name"]


def location(node: Document) -> str:
    """Text that two data nodes share only if they are the same dataset."""
    return f"{database_key(node)}/{dataset_name(node)}"


def url_of(catalog: Catalog, node: Document) -> str:
    if node["connection"] or node["db_backend"] in SQL_BACKENDS or node["db_backend"] not in BACKENDS:
        return _given_url(node["db_backend"], node["connection"])
    return catalog.url


def _given_url(backend: str, connection: str | None) -> str:
    if connection:
        return settings.named_setting("connections", connection)
    if url := settings.project().get(f"{backend.upper()}_URL"):
        return url
    if backend not in BACKENDS:
        raise UsageError(f"no {backend} server is set. Set DATAFLOW_{backend.upper()}_URL, or pass `connection`.")
    raise UsageError(
        f'no {backend} server is set. Set DATAFLOW_{backend.upper()}_URL, or put {backend}_url = "..." in '
        f"{settings.project().file}."
    )


def database_in_url(backend: str, connection: str | None) -> str | None:
    """The database that a SQL server's URL names, if it does."""
    if backend not in SQL_BACKENDS:
        return None
    address = _given_url(backend, connection).rpartition("@")[2].split("://")[-1]
    return unquote(address.partition("?")[0].partition("/")[2]) or None


def open_database(catalog: Catalog, node: Document) -> Database:
    return database_type(node["db_backend"])(
        url_of(catalog, node), node["db_name"], partial(_recall, catalog, database_key(node))
    )


def _recall(catalog: Catalog, key: str) -> Document:
    return (catalog.collection("watches").find_one({"_id": key}) or {}).get("memory", {})


def open_dataset(catalog: Catalog, node: Document) -> Dataset:
    return open_database(catalog, node).dataset(dataset_name(node), declared_indexes(node), node)


def declared_indexes(node: Document) -> tuple[Index, ...]:
    return tuple(
        Index((index["key"],) if isinstance(index["key"], str) else tuple(index["key"]), bool(index.get("unique")))
        for index in (*(node["indexes"] or ()), *node.get("_indexes", ()))
    )

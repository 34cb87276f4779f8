"""From a data node's document to its dataset. The document names a connection, and never holds a URL."""

from __future__ import annotations

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.stores.dataset import Database, Dataset, Index
from dataflow.stores.mongodb.database import MongoDatabase
from dataflow.stores.mongodb.dataset import MongoDataset

DATABASE_FIELDS = ("db_backend", "connection", "db_name")


def database_key(node: Document) -> str:
    return "/".join(node[name] or "" for name in DATABASE_FIELDS)


def dataset_name(node: Document) -> str:
    return node["dataset_name"] or node["name"]


def location(node: Document) -> str:
    """Text that two data nodes share only if they are the same dataset."""
    return f"{database_key(node)}/{dataset_name(node)}"


def open_database(catalog: Catalog, node: Document) -> Database:
    url = settings.named_setting("connections", node["connection"]) if node["connection"] else catalog.url
    return MongoDatabase(url, node["db_name"])


def open_dataset(catalog: Catalog, node: Document) -> Dataset:
    database = open_database(catalog, node)
    assert isinstance(database, MongoDatabase)
    return MongoDataset(database, dataset_name(node), declared_indexes(node), node["schema"] or {})


def declared_indexes(node: Document) -> tuple[Index, ...]:
    return tuple(
        Index((index["key"],) if isinstance(index["key"], str) else tuple(index["key"]), bool(index.get("unique")))
        for index in node["indexes"] or ()
    )

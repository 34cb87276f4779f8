"""Data nodes that know their records by a key. They always accumulate, and accept any number of writers."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from mongoengine import StringField

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.errors import UsageError
from dataflow.nodes.data import DataNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.records.paths import keys_at
from dataflow.records.values import show

if TYPE_CHECKING:
    from dataflow.nodes import creating


class UpsertNode(DataNode):
    """`add` replaces the record with the same key. The last one wins."""

    index_key: Paths = PathsField(required=True)

    create: ClassVar[creating.CreateUpsertNode]

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        keys = listed(self.index_key)
        prepared = super()._prepare(catalog, old, new) | _keyed_by(keys)
        if old and (old.get("_keys") != keys or "_time" in old):
            seen = set()
            for batch in open_dataset(catalog, old).snapshot().scan(keys):
                for key in keys_at(batch, keys):
                    if key in seen:
                        raise UsageError(
                            f"two of its records have the key {show(key)}. Clear one, or keep the old key."
                        )
                    seen.add(key)
        return prepared


class SnapshotNode(DataNode):
    """`add` keeps a record only if it differs from the newest with the same key, the time aside."""

    index_key: Paths = PathsField(required=True)
    updated_at_key: str = StringField(required=True)

    create: ClassVar[creating.CreateSnapshotNode]

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        return super()._prepare(catalog, old, new) | _keyed_by(listed(self.index_key)) | {"_time": self.updated_at_key}


def _keyed_by(keys: list[str]) -> Document:
    return {"_keys": keys, "_indexes": [{"key": keys}]}

"""Data nodes that know their records by a key. They always accumulate, and accept any number of writers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mongoengine import StringField

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.errors import DataError, UsageError
from dataflow.nodes.data import DataNode
from dataflow.nodes.fields import Paths, PathsField, listed
from dataflow.records.paths import keys_at
from dataflow.records.values import Record, show

if TYPE_CHECKING:
    from dataflow.nodes import creating


class UpsertNode(DataNode):
    """`add` replaces the record with the same key. The last one wins."""

    index_key: Paths = PathsField(required=True)

    create: ClassVar[creating.CreateUpsertNode]

    def _imported(self, path: Path, replace: bool, options: Mapping[str, Any]) -> Iterator[Record]:
        return _with_known_keys(self, path, replace, options)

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

    def _imported(self, path: Path, replace: bool, options: Mapping[str, Any]) -> Iterator[Record]:
        return _with_known_keys(self, path, replace, options)

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        return super()._prepare(catalog, old, new) | _keyed_by(listed(self.index_key)) | {"_time": self.updated_at_key}


def _keyed_by(keys: list[str]) -> Document:
    return {"_keys": keys, "_indexes": [{"key": keys}]}


def _with_known_keys(
    node: UpsertNode | SnapshotNode, path: Path, replace: bool, options: Mapping[str, Any]
) -> Iterator[Record]:
    """A CSV file is typed from its own cells, and its 200 would not replace the "200" that an earlier one gave."""
    from dataflow.stores.files.headers import header
    from dataflow.stores.formats.files import read_records

    guessed = [name for name in listed(node.index_key) if not replace and name in header(path, options)]
    held = {name: value for name, value in ((guessed and node.find(fields=guessed)) or {}).items() if value is not None}
    texts = {name: "string" for name, value in held.items() if isinstance(value, str)}

    def checked(record: Record) -> Record:
        for name in held.keys() - texts.keys():
            if isinstance(record.get(name), str):
                raise DataError(
                    f'{path} gives the key "{name}" as text, such as {show(record[name])}, but the node holds '
                    f'{show(held[name])}. Correct the stray cell, or import every file again with it as "string".'
                )
        return record

    records = read_records(path, texts | dict(node.schema or {}), **options)
    return map(checked, records) if len(texts) < len(held) and not options.get("types") else records

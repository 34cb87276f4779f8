"""How records join those that a data node already holds: appended, upserted, or kept only when they are news.

A data node's document says which: `_keys` are its key's fields, and `_time` makes it a history by that field.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import chain
from typing import Any

from dataflow.catalog.catalog import Document
from dataflow.errors import DataError
from dataflow.records.batches import Batches, Read, enlarged
from dataflow.records.paths import column, get, keys_at, with_value
from dataflow.records.query import Query
from dataflow.records.values import Record, are_alike, digest_of, rank, show
from dataflow.stores.dataset import Dataset
from dataflow.stores.snapshot import Snapshot
from dataflow.stores.spool import spooled


def accumulate(node: Document, dataset: Dataset, batches: Batches, token: str | None = None) -> int:
    """Adds the records as the node's kind demands. Returns how many it took."""
    if "_time" in node:
        return dataset.append(news(node, dataset, dataset.snapshot(), batches), token)
    return (
        dataset.upsert(keyed(node, batches), node["_keys"], token)
        if "_keys" in node
        else dataset.append(batches, token)
    )


def alone(node: Document, dataset: Dataset, batches: Batches) -> Batches:
    """What the node would hold if it were empty and got these records."""
    if "_time" in node:
        yield from news(node, dataset, None, batches)
    elif "_keys" in node:
        with spooled(map(dataset.as_stored, keyed(node, batches))) as read:
            yield from _last_by_key(read, node["_keys"])
    else:
        yield from batches


def resulting(node: Document, dataset: Dataset, new: Read) -> Batches:
    """What the node will hold once it has the `new` records, in no promised order."""
    old = dataset.snapshot()
    if "_time" in node or "_keys" not in node:
        yield from chain(old.scan(), news(node, dataset, old, new()) if "_time" in node else new())
        return
    replaced = {key for batch in new() for key in keys_at(batch, node["_keys"])}
    for batch in old.scan():
        yield [record for key, record in zip(keys_at(batch, node["_keys"]), batch, strict=True) if key not in replaced]
    yield from _last_by_key(new, node["_keys"])


def keyed(node: Document, batches: Batches) -> Batches:
    """Refuses a record with no field of the key: a misspelt key would otherwise fold all the records into one."""
    missing, keys = object(), node["_keys"]
    for batch in batches:
        for record in batch if None in column(batch, keys[0]) else ():
            if all(get(record, path, missing) is missing for path in keys):
                raise DataError(f"the record {show(record)} has no {' or '.join(map(repr, keys))}, which is the key.")
        for path in keys if len(keys) > 1 and batch else ():
            if all(get(record, path, missing) is missing for record in batch):
                for name in (name for name in batch[0].keys() - {*keys} if _letters(name) == _letters(path)):
                    raise DataError(
                        f'no record has "{path}", which is part of the key. Did you mean "{name}"? '
                        "If not, give it as None."
                    )
        yield batch


def _letters(name: Any) -> list[str]:
    """Alike for names that differ in case, in order, in their separators or by a plural."""
    return sorted(filter(str.isalnum, str(name).lower().removesuffix("s")))


def news(node: Document, dataset: Dataset, old: Snapshot | None, batches: Batches) -> Iterator[list[Record]]:
    """The records that differ from their key's newest, the time aside, and that are not there already."""
    keys, time_path = node["_keys"], node["_time"]
    newest: dict[Hashable, tuple[Any, bytes]] = {}

    def facts(records: list[Record]) -> Iterator[tuple[Hashable, Any, bytes]]:
        for key, record in zip(keys_at(records, keys), records, strict=True):
            rest = with_value(record, time_path, None)
            content = {name: value for name, value in rest.items() if value is not None and name != "_id"}
            yield key, rank(get(record, time_path)), digest_of(content)

    def note(key: Hashable, time: Any, content: bytes) -> None:
        known.add((key, time, content))
        if key not in newest or time >= newest[key][0]:
            newest[key] = time, content

    known: set[tuple[Hashable, Any, bytes]] = set()
    for batch in map(dataset.as_stored, keyed(node, enlarged(batches))):
        for record in (record for record, time in zip(batch, column(batch, time_path), strict=True) if time is None):
            raise DataError(f'the record {show(record)} has no "{time_path}", which says which is the newest.')
        if old is not None:
            batch = _without_plain_repeats(batch, old, keys, time_path, newest.keys())
        unseen = set(keys_at(batch, keys)) - newest.keys()
        if old is not None and unseen:
            for stored in _with_keys_of(batch, old, keys):
                for fact in facts(stored):
                    if fact[0] in unseen:
                        note(*fact)
        kept = []
        for record, fact in zip(batch, facts(batch), strict=True):
            if fact not in known and (fact[0] not in newest or newest[fact[0]][1] != fact[2]):
                note(*fact)
                kept.append(record)
        yield kept


def _without_plain_repeats(
    batch: list[Record], old: Snapshot, keys: Sequence[str], time_path: str, noted: Container[Hashable]
) -> list[Record]:
    """Most records repeat their key's newest. Where they do so field for field, that takes no digest to see."""
    found = keys_at(batch, keys)
    single = {key for key, count in Counter(found).items() if count == 1 and key not in noted}
    newest: dict[Hashable, Record] = {}
    for stored in _with_keys_of(batch, old, keys) if single else ():
        for key, record in zip(keys_at(stored, keys), stored, strict=True):
            if key in single and (
                key not in newest or rank(get(record, time_path)) >= rank(get(newest[key], time_path))
            ):
                newest[key] = record
    return [
        record
        for key, record in zip(found, batch, strict=True)
        if key not in newest or not are_alike(record, with_value(newest[key], time_path, get(record, time_path)))
    ]


def _with_keys_of(batch: list[Record], old: Snapshot, keys: Sequence[str]) -> Batches:
    """At least the stored records that share a key with one of the batch."""
    return old.read(Query.of({path: column(batch, path) for path in keys}))


def _last_by_key(read: Read, keys: Sequence[str]) -> Iterator[list[Record]]:
    """The last record of each key, in the place of its first."""
    later: dict[Hashable, Record | None] = {}
    for batch in read():
        for key, record in zip(keys_at(batch, keys), batch, strict=True):
            later[key] = record if key in later else None
    for batch in read():
        pairs = zip(keys_at(batch, keys), batch, strict=True)
        yield [later.pop(key) or record for key, record in pairs if key in later]

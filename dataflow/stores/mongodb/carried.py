"""Records that pass from one collection to another with most of their fields never decoded.

A carried record has the few fields that a node looks at, and under BODY the whole record as `codec.encode` gives it.
Only the body is written. Since BODY and MORE are not text, no user's record can pass for a carried one.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from dataflow.records.paths import field
from dataflow.records.values import Record
from dataflow.stores.mongodb import codec


class _Body: ...


class _More: ...


_ID = b"_id\0"  # after the byte of its type
BODY: Any = _Body
MORE: Any = _More  # the encoded fields that a join adds


def encode(batch: list[Record]) -> list[bytes]:
    """`codec.encode`, for records of which any may be carried."""
    bodies = field(batch, BODY)
    if not any(bodies):
        return codec.encode(batch)
    if not all(bodies):
        others = iter(codec.encode([record for record in batch if BODY not in record]))
        bodies = [body or next(others) for body in bodies]
    if len(largest := max(bodies, key=len)) > codec.MAX_RECORD_BYTES:
        codec.encode([codec.from_body(largest)])  # which says why it is refused
    return bodies


def unopened(body: bytes) -> Record:
    """A carried record, of which a writer only asks whether it has an `_id`."""
    return {"_id": None, BODY: body} if body.startswith(_ID, 1) else {BODY: body}


def opened(record: Record) -> Record:
    """The record with all its fields decoded. Of two with one name, the first stays."""
    if BODY in record:
        return codec.from_body(record[BODY])
    if MORE in record:
        for name, value in codec.from_body(record.pop(MORE)).items():
            record.setdefault(name, value)
    return record


def as_more(batch: list[Record], kept: Collection[str]) -> list[Record]:
    """The records with all but the `kept` fields encoded. It takes them apart."""
    made: list[Record] = [{} for _ in batch]
    for name in sorted(set().union(*batch).intersection(kept)):
        for record, rest in zip(made, batch, strict=True):
            if name in rest:
                record[name] = rest.pop(name)
    for record, body in zip(made, codec.encode(batch), strict=True):
        record[MORE] = body
    return made


def rename_ids(batch: list[Record], name: str) -> None:
    """Gives `_id` that name in each body. The server puts it first, and a record where it is not is opened."""
    spelt = name.encode()
    for at, record in enumerate(batch):
        if (body := record.get(BODY, b"")).startswith(_ID, 1):
            record[BODY] = b"".join([body[:1], spelt, body[len(_ID) :]])
        else:
            batch[at] = opened(record)

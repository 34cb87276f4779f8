"""Indexes on a collection."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pymongo.errors import OperationFailure

from dataflow.stores.dataset import Index
from dataflow.stores.mongodb.client import DURABLE, fails_over, write
from dataflow.stores.mongodb.collections import Db
from dataflow.stores.mongodb.inserts import DUPLICATE_KEY, refusal


def existing(db: Db, name: str) -> list[dict[str, Any]]:
    """The collection's own specification of each index, but for the one on `_id`."""
    return [dict(index) for index in db[name].list_indexes() if list(index["key"]) != ["_id"]]


def as_index(specification: dict[str, Any]) -> Index:
    return Index(tuple(specification["key"]), specification.get("unique", False))


def quorum(db: Db) -> dict[str, Any]:
    """The options that keep a build from waiting for a member that is down."""
    return {"commitQuorum": "majority"} if fails_over(db.client) else {}


def build(db: Db, name: str, declared: Sequence[Index], kept: Sequence[dict[str, Any]] = ()) -> None:
    """Builds the `declared` indexes, and those `kept` from the collection that this one replaces."""
    specifications = [*kept]
    for index in declared:
        if index.keys != ("_id",) and index not in map(as_index, specifications):
            label = "_".join(f"{key}_1" for key in index.keys) + ("_unique" if index.unique else "")
            specifications.append({"key": dict.fromkeys(index.keys, 1), "name": label, "unique": index.unique})
    try:
        if specifications:
            write(db, {"createIndexes": name, "indexes": specifications, **quorum(db)}, DURABLE)
    except OperationFailure as error:
        if error.code == DUPLICATE_KEY and error.details:
            raise refusal(error.details) from None
        raise

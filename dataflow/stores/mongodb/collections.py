"""What dataflow knows of a collection without reading it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import xxhash
from bson.binary import UUID_SUBTYPE, Binary
from pymongo.database import Database

from dataflow.stores.dataset import RESERVED_PREFIX
from dataflow.stores.mongodb.client import hasty, write

Db = Database[dict[str, Any]]
STAGING_PREFIX = f"{RESERVED_PREFIX}staging."

# The name of the clustered index says who made the ids, so that the fact is swapped in with the data.
_MADE_IDS = "dataflow_made_ids"
_GIVEN_IDS = "dataflow_given_ids"
_MOST_NAMES_IN_FILTER = 20


class Collection(NamedTuple):
    uuid: Binary | None  # a view has none
    made_ids: bool
    collated: bool

    @property
    def identity(self) -> str:
        return self.uuid.hex() + "m" * self.made_ids if self.uuid else "view"

    @classmethod
    def ours(cls, identity: str) -> Collection:
        """The collection that dataflow made with this identity."""
        return cls(Binary(bytes.fromhex(identity[:32]), UUID_SUBTYPE), identity.endswith("m"), collated=False)


def describe(db: Db, names: Sequence[str]) -> dict[str, Collection]:
    """Those of the named collections that exist."""
    wanted = set(names)
    query = {"name": {"$in": list(names)}} if len(names) <= _MOST_NAMES_IN_FILTER else {}
    return {
        entry["name"]: Collection(
            entry["info"].get("uuid"),
            _clustered_index(entry["options"]) == _MADE_IDS,
            "collation" in entry["options"],
        )
        for entry in db.list_collections(filter=query, cursor={"batchSize": 100_000})
        if entry["name"] in wanted
    }


def create(db: Db, name: str, made_ids: bool) -> Collection | None:
    """Makes a collection that is stored in the order of its ids, unless another writer just has."""
    index = {"key": {"_id": 1}, "unique": True, "name": _MADE_IDS if made_ids else _GIVEN_IDS}
    write(db, {"create": name, "clusteredIndex": index}, hasty(db.client))
    return describe(db, [name]).get(name)


def last_id(db: Db, name: str, among: dict[str, Any] | None = None) -> Any:
    last = db[name].find_one(among, {"_id": 1}, sort=[("_id", -1)])
    return last and last["_id"]


def next_id(db: Db, name: str, collection: Collection) -> int:
    """The id for the next record, where dataflow makes them. Another program's ids, of other types, are passed over."""
    return int(last_id(db, name, {"_id": {"$lt": 2**62}}) or 0) + 1 if collection.made_ids else 0


def staging_prefix(name: str) -> str:
    return f"{STAGING_PREFIX}{xxhash.xxh3_64_hexdigest(name.encode())}."


def pending_names(name: str) -> tuple[str, str]:
    """Where committed additions to `name`, and the ids of committed deletions, wait to be applied."""
    prefix = staging_prefix(name)
    return f"{prefix}add", f"{prefix}delete"


def _clustered_index(options: dict[str, Any]) -> str | None:
    index = options.get("clusteredIndex")
    return index.get("name") if isinstance(index, dict) else None

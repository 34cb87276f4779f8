"""Which tasks of a session have finished, and what they stored. It is kept as long as the history of runs."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from datetime import UTC, datetime

import xxhash

from dataflow.catalog.catalog import HISTORY_SECONDS, Catalog
from dataflow.records.values import Record
from dataflow.stores.mongodb import codec


class Session:
    """`identity` is any text that tells it from other sessions. Its user must hold the workflow's lease."""

    def __init__(self, catalog: Catalog, identity: str) -> None:
        self._all, self._mine = catalog.collection("sessions"), {"_id": _digest(identity)}
        self._all.create_index("time", expireAfterSeconds=HISTORY_SECONDS)
        new = {"$setOnInsert": {"finished": {}, "salt": secrets.token_hex(8)}, "$set": {"time": datetime.now(UTC)}}
        self._state = self._all.find_one_and_update(self._mine, new, upsert=True, return_document=True) or {}

    def has_finished(self, task: str) -> bool:
        return _digest(task) in self._state["finished"]

    def results(self, task: str | None) -> Record:
        stored = task and self._state["finished"].get(_digest(task))
        return codec.decode(stored)["row"] if stored else {}

    def token(self, task: str) -> str:
        """The same for each attempt at the task, until it is to be done again."""
        return _digest(self._state.get("salts", {}).get(_digest(task), self._state["salt"]) + task)

    def finish(self, task: str, results: Record | None) -> None:
        stored = codec.document({"row": results}) if results else None
        self._all.update_one(self._mine, {"$set": {f"finished.{_digest(task)}": stored}})
        self._state["finished"][_digest(task)] = stored

    def forget(self, tasks: Iterable[str]) -> None:
        gone = set(map(_digest, tasks))
        kept = {key: stored for key, stored in self._state["finished"].items() if key not in gone}
        changes = {"finished": kept, "salts": self._state.get("salts", {}) | dict.fromkeys(gone, secrets.token_hex(8))}
        self._all.update_one(self._mine, {"$set": changes})
        self._state |= changes


def _digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode(errors="backslashreplace"))[:24]

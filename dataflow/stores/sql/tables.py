"""A table, as the server describes it."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any, NamedTuple

from dataflow.errors import DataError
from dataflow.records.extended_json import from_json
from dataflow.stores.sql.kinds import Kind

ID = "_id"
MADE_ID = "made by dataflow"  # the comment on a hidden `_id`, and the start of that on a table of ours
FIRST_ADDED_ID = 2**50  # the server numbers later rows from here, so they follow those that were published


class Column(NamedTuple):
    name: str
    type: str  # in SQL
    kind: Kind
    comparable: bool = True  # the server compares its values as Python does


class Table(NamedTuple):
    path: str  # quoted, ready for a statement
    identity: str
    columns: dict[str, Column]  # without a hidden `_id`
    made_ids: bool
    primary_key: tuple[str, ...] = ()
    ours: bool = False  # dataflow created it, and so may change its columns
    stored: bool = True  # it is no view
    storage: Any = None  # what else changes when older transactions can no longer read the rows
    generated: tuple[str, ...] = ()  # the columns that the server works out from others
    required: tuple[str, ...] = ()  # those that hold no null
    undoes: bool = True  # whether its engine has transactions

    @property
    def with_id(self) -> dict[str, Column]:
        return {ID: Column(ID, "bigint", Kind("integer")), **self.columns} if self.made_ids else self.columns


def json_value(text: str) -> Any:
    """Another program's JSON may only look like Extended JSON."""
    if "$" in text or "\\u0024" in text:  # as every wrapper has
        with suppress(DataError):
            return from_json(text)
    return json.loads(text)

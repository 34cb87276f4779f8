"""Indexes on a table. The name of one of ours says which declaration it stands for."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any

import xxhash

from dataflow.errors import DataError, UsageError
from dataflow.stores.dataset import RESERVED_PREFIX, Index
from dataflow.stores.sql.session import Session
from dataflow.stores.sql.tables import ID, Table

GIVEN_IDS = Index((ID,), unique=True)


def build(session: Session, table: Table, declared: Sequence[Index]) -> None:
    """Builds those that are missing. One on a field that no record has yet waits for its column."""
    present = [name for name, _, _ in session.indexes(table)]
    for index in dict.fromkeys([*declared, *[GIVEN_IDS] * table.ours]):
        if all(key in table.columns for key in index.keys):
            if not any(name.startswith(_prefix(index)) for name in present):
                name = session.quote(_prefix(index) + secrets.token_hex(4))  # the table that this replaces has its own
                terms = session.index_terms([table.columns[key] for key in index.keys])
                session.run(f"CREATE {'UNIQUE ' * index.unique}INDEX {name} ON {table.path} ({terms})")
        elif index.unique:
            for key in index.keys:
                if key not in table.columns and key.partition(".")[0] in table.columns:
                    raise UsageError(f'a unique index cannot reach "{key}" inside a JSON column. Make it a field.')


def refuse_null_ids(session: Session, table: Table) -> None:
    """A unique index lets nulls repeat."""
    repeated = f"SELECT 1 FROM {table.path} WHERE {ID} IS NULL LIMIT 1 OFFSET 1"
    if table.ours and ID in table.columns and session.value(repeated):
        raise DataError("two records have a null `_id`, which must be unique. Nothing was changed: remove one.")


def drop(session: Session, table: Table, unwanted: Iterable[Index]) -> None:
    prefixes = tuple(map(_prefix, unwanted))
    for name, _, _ in list(session.indexes(table)):
        if name.startswith(prefixes):
            session.drop_index(table, name)


def has_others(session: Session, table: Table) -> bool:
    return any(not name.startswith(RESERVED_PREFIX) for name, _, _ in session.indexes(table))


def described(session: Session, table: Table, declared: Sequence[Index]) -> list[dict[str, Any]]:
    found = []
    for name, unique, keys in session.indexes(table):
        keys = next((list(index.keys) for index in (*declared, GIVEN_IDS) if name.startswith(_prefix(index))), keys)
        if keys != [ID]:
            found.append({"key": keys[0] if len(keys) == 1 else keys, "unique": unique})
    return found


def _prefix(index: Index) -> str:
    readable = re.sub(r"[^\w]", "_", "_".join(index.keys), flags=re.ASCII)[:30]
    return f"{RESERVED_PREFIX}{readable}.{xxhash.xxh32_hexdigest(repr(tuple(index)).encode())}"

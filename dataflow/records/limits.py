"""How deep and how large a record may be, in any store. Whatever walks a record later counts on this."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator
from typing import Any

from dataflow.errors import DataError
from dataflow.records.values import Record, show

MAX_DEPTH = 200  # above MongoDB's own limit
MAX_VALUES = 4_000_000  # twice what fits in a MongoDB document
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"holds more than {MAX_VALUES:,} values"
_NESTING = (dict, list, tuple)


def within_limits(batches: Iterable[list[Record]]) -> Iterator[list[Record]]:
    """The same batches, up to one with a record that is past a limit."""
    for batch in batches:
        check_limits(batch)
        yield batch


def check_limits(records: list[Record]) -> None:
    for record in () if _look_ordinary(records) else records:
        if problem := excess(record):
            field = next((f' in the field "{name}"' for name, value in record.items() if excess([value])), "")
            raise DataError(f"the record {show(record)} {problem}{field}, or contains itself. Flatten or split it.")


def excess(value: Any) -> str:
    """What is past a limit, as the end of a sentence about the value; else empty. A shared part counts each time."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        if not (level := [item for item in level if isinstance(item, _NESTING)]):
            return ""
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            return TOO_MANY
        level = gc.get_referents(*level)  # the items of them all, in one call
    return TOO_DEEP


def _look_ordinary(level: list[Any]) -> bool:
    """The same walk, several times as fast: it passes over all that the collector leaves untracked.

    That is plain values and dicts of them, which can neither nest nor multiply.
    """
    count = 0
    for _ in range(MAX_DEPTH // 2):
        if not (level := [item for item in filter(gc.is_tracked, level) if isinstance(item, _NESTING)]):
            return True
        if (count := count + sum(map(len, level))) > MAX_VALUES:
            break
        level = gc.get_referents(*level)
    return False

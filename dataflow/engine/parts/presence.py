"""Refuses a field that no record of an input has, since its name is most likely misspelt."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from dataflow.errors import DataError, did_you_mean
from dataflow.records.paths import locate
from dataflow.records.query import Query
from dataflow.records.values import Record, show
from dataflow.stores.snapshot import Snapshot

_SAMPLE = 20


def require(source: Snapshot, name: str, paths: Sequence[str], picked: bool) -> None:
    """Reads only until it has met every path. An empty input passes."""
    sample = list(chain.from_iterable(source.read(Query(limit=_SAMPLE)))) if paths else []
    missing = absent(sample, paths) if sample else []
    if "_id" in missing and not (picked or source.shows_ids):
        raise DataError(
            f'the records of "{name}" have no `_id` but the hidden one that dataflow makes. '
            'Use another field, or name "_id" among the fields that a SelectKeysNode keeps first.'
        )
    for batch in source.scan(missing) if missing else ():
        if not (missing := absent(batch, missing)):
            break
    for path in missing:
        hint = did_you_mean(path, set().union(*sample)) or " Check its spelling."
        raise DataError(f'no record of "{name}" has the field "{path}".{hint} The first is {show(sample[0])}.')


def absent(records: list[Record], paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not any(locate(record, path) for record in records)]

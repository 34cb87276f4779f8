"""Records to bytes and back, for a spill. Records with the same fields go by column, in half the time of a pickle."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import chain, repeat
from typing import Any

from dataflow.records.batches import records_from
from dataflow.records.values import Record

_ARROW = b"arrow\0\0\0"  # no pickle starts so, and it keeps what follows aligned
_from_state: Any = datetime  # as pickle calls it, which its declared signature leaves out


def pack(records: list[Record], *beside: Any) -> bytes:
    names = list(records[0])
    if list(chain.from_iterable(records)) != names * len(records):
        return pickle.dumps((None, records, len(records), beside), pickle.HIGHEST_PROTOCOL)
    columns = list(map(_packed, zip(*map(dict.values, records), strict=True)))
    return pickle.dumps((names, columns, len(records), beside), pickle.HIGHEST_PROTOCOL)


def pack_for_arrow(records: list[Record]) -> bytes:
    """For `unpack` too, which gives a missing field as None. Where the records allow, `arrow_in` can take it."""
    from dataflow.records.tables import flat

    return pack(records) if (batch := flat(records)) is None else pack_arrow(batch)


def pack_arrow(batch: Any) -> bytes:
    return _ARROW + batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes()


def arrow_in(data: bytes) -> Any:
    """The reader of an Arrow stream, or None."""
    if not data.startswith(_ARROW):
        return None
    import pyarrow as pa

    return pa.ipc.open_stream(memoryview(data)[len(_ARROW) :])


def unpack(data: bytes) -> tuple[Any, ...]:
    """The records, and whatever was packed beside them."""
    if stream := arrow_in(data):
        from dataflow.records.tables import table_batches

        return (list(chain.from_iterable(table_batches(stream))),)
    names, content, rows, beside = pickle.loads(data)
    if names is None:
        return content, *beside
    columns = (map(_from_state, values, repeat(UTC)) if are_times else values for are_times, values in content)
    return records_from(names, columns, rows), *beside


def _packed(values: tuple[Any, ...]) -> tuple[bool, Sequence[Any]]:
    """A datetime is slow to pickle. Its own pickled state is ten bytes, which `datetime` takes back with a zone."""
    if type(values[0]) is datetime:
        states = [value.__reduce__()[1][0] for value in values if type(value) is datetime and value.tzinfo is UTC]
        if len(states) == len(values):
            return True, states
    return False, values

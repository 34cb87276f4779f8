"""Posts events to data nodes, without waiting for the server."""

from __future__ import annotations

import gc
import math
import os
import time
from collections.abc import Mapping
from typing import Any, Self
from weakref import WeakSet

import bson

from dataflow.code.loader import is_loading
from dataflow.errors import UsageError, about
from dataflow.records.batches import as_record
from dataflow.records.limits import check_limits
from dataflow.records.schema import check_records
from dataflow.records.values import show
from dataflow.stores.mongodb import codec
from dataflow.workflows.event_outbox import Limits, Outbox
from dataflow.workflows.event_tables import Tables

_loggers: WeakSet[EventLogger] = WeakSet()


class EventLogger:
    """Buffers events, and stores each once in the data node that it names, in the database `db_name`.

    A thread stores them when `flush_size` are waiting, every `flush_interval` seconds, and as the program ends. Whoever
    has to wait for it gives up when it has stored nothing for `timeout` seconds.
    """

    def __init__(
        self,
        db_name: str,
        auto_create_table: bool = True,
        *,
        flush_size: int = 10_000,
        flush_interval: float = 1.0,
        max_buffer_bytes: int = 64_000_000,
        timeout: float = 30.0,
    ) -> None:
        self._limits = Limits(flush_size, flush_interval, max_buffer_bytes, timeout)
        for name, value in self._limits._asdict().items():
            if type(value) not in (int, float) or not 0 < value < math.inf:
                raise UsageError(f"`{name}` must be a number above zero, not {show(value)}.")
        if not isinstance(db_name, str) or not db_name:
            raise UsageError(f"`db_name` must name a database, not {show(db_name)}.")
        self._tables = Tables(db_name, auto_create_table)
        self._outbox = Outbox(self._tables, self._limits, self._tables.saved.batches())
        self._schemas: dict[str, Mapping[str, str]] = {}
        self._closed = False
        _loggers.add(self)

    def post(self, table: str, record: Mapping[str, Any]) -> None:
        """Takes a copy of the record, with `time` in epoch seconds unless it has one. If this raises, it took none."""
        if is_loading():
            return
        if self._closed:
            raise UsageError("this EventLogger is closed. Make another.")
        schema = self._schemas.get(table) if isinstance(table, str) else None
        if schema is None:
            schema = self._schemas[table] = self._tables.schema_of(table)
        try:
            event = as_record(record)
            if event.get("time") is None:
                event["time"] = int(time.time())
            if gc.is_tracked(event):  # it is not flat. One that is too deep would fail its whole batch, for ever.
                check_limits([event])
            if schema:
                check_records([event], schema)
            self._outbox.put(table, _encoded(event))
        except Exception:
            with about(self._tables.subject(table)):  # entered only now, as it costs more than a post
                raise

    def flush(self) -> None:
        """Returns once all that was posted before is stored. After a ServerError, the events are still buffered."""
        with about(self._tables.subject()):
            self._outbox.flush()

    def close(self) -> None:
        """Flushes. After a ServerError, the events are on disk, and the database's next logger stores them."""
        self._closed = True
        with about(self._tables.subject()):
            self._outbox.drain()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _encoded(event: dict[str, Any]) -> bytes:
    try:
        data = bson.encode(event, codec_options=codec.OPTIONS)
        if len(data) <= codec.MAX_RECORD_BYTES:
            return data
    except Exception:
        pass  # the store's own encoder says which field is at fault
    return codec.document(event)


def _leave_events_to_parent() -> None:
    for logger in _loggers:
        logger._outbox = Outbox(logger._tables, logger._limits)


os.register_at_fork(after_in_child=_leave_events_to_parent)

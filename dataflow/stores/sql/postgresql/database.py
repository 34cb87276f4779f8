"""Connections to PostgreSQL."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any

import psycopg
from psycopg.adapt import Loader
from psycopg.types.json import set_json_loads
from psycopg.types.string import TextLoader
from sqlalchemy import URL

from dataflow.stores.sql.database import SqlDatabase
from dataflow.stores.sql.driver import CONNECT_SECONDS, Driver
from dataflow.stores.sql.postgresql.session import PostgresSession
from dataflow.stores.sql.session import LOCK_WAIT_SECONDS
from dataflow.stores.sql.tables import json_value

_READ_AS_TEXT = re.compile(r"time|timetz|interval|inet|cidr|.*range")  # records have no such values
_FAULTS = {"42P01": "gone", "42703": "gone", "57P01": "evicted", "42P07": "exists", "42P04": "exists"}
_FAULTS |= {"23505": "repeat", "2BP01": "depended on", "42701": "refused"}


class _UtcLoader(Loader):
    def load(self, data: Any) -> datetime:
        try:
            return datetime.fromisoformat(str(data, "ascii")).replace(tzinfo=UTC)
        except ValueError:
            raise psycopg.DataError(f"Python has no time like {str(data, 'ascii')}") from None


class PostgresDriver(Driver):
    schemes, name = ("postgresql", "postgres"), "postgresql+psycopg"
    options = {"connect_timeout": CONNECT_SECONDS, "prepare_threshold": None, "client_encoding": "utf8"}
    error = psycopg.Error

    @staticmethod
    def address(url: URL, database: str) -> URL:
        return url.set(database=database or url.database or "postgres")

    @staticmethod
    def connect(**options: Any) -> Any:
        return psycopg.connect(**options)

    @staticmethod
    def prepare(raw: Any) -> None:
        raw.autocommit = True
        raw.execute(
            "SET TimeZone = 'UTC'; SET DateStyle = ISO; SET extra_float_digits = 3; SET cursor_tuple_fraction = 1;"
            f"SET standard_conforming_strings = on; SET lock_timeout = '{LOCK_WAIT_SECONDS}s'; SET jit = off"
        )
        set_json_loads(lambda data: json_value(data.decode() if isinstance(data, bytes) else data), raw)
        raw.adapters.register_loader("timestamp", _UtcLoader)
        for known in raw.adapters.types:
            if _READ_AS_TEXT.fullmatch(known.name):
                raw.adapters.register_loader(known.oid, TextLoader)

    @staticmethod
    def diagnose(error: Any) -> tuple[str | None, str]:
        words = ": ".join(filter(None, (error.diag.message_primary, error.diag.message_detail))) or str(error)
        if "used by a view" in words or "snapshot" in words:
            return "gone" if "snapshot" in words else "depended on", words
        if isinstance(error, psycopg.errors.ConnectionTimeout):
            return "silent", words
        refused = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
        unreachable = isinstance(error, psycopg.OperationalError) and not error.sqlstate
        return _FAULTS.get(error.sqlstate, "refused" if refused else "unreachable" if unreachable else None), words


class PostgresDatabase(SqlDatabase):
    driver, session_type = PostgresDriver, PostgresSession

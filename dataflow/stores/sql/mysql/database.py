"""Connections to MySQL and MariaDB."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from typing import Any

import pymysql
from pymysql.constants import FIELD_TYPE
from pymysql.converters import conversions
from sqlalchemy import URL

from dataflow.stores.sql.database import SqlDatabase
from dataflow.stores.sql.driver import CONNECT_SECONDS, Driver
from dataflow.stores.sql.mysql.session import MysqlSession
from dataflow.stores.sql.session import LOCK_WAIT_SECONDS

_FAULTS = {1146: "gone", 1049: "gone", 1412: "gone", 1054: "gone", 1051: "gone", 1017: "gone", 1927: "evicted"}
_FAULTS |= {1050: "exists", 1007: "exists", 1062: "repeat"} | dict.fromkeys([1060, 1117, 1118, 1364, 3157], "refused")
_FAULTS |= dict.fromkeys([1045, 2002, 2003, 2006, 2013], "unreachable")


def _moment(text: str) -> datetime | str:
    return text if "-00" in text else datetime.fromisoformat(text + "+00:00")  # a zero date is no date


class MysqlDriver(Driver):
    schemes, name = ("mysql", "mariadb"), "mysql+pymysql"
    _readers = {FIELD_TYPE.DATETIME: _moment, FIELD_TYPE.TIMESTAMP: _moment, FIELD_TYPE.TIME: str}
    options = {"connect_timeout": CONNECT_SECONDS, "charset": "utf8mb4", "conv": conversions | _readers}
    error = pymysql.Error

    @staticmethod
    def address(url: URL, database: str) -> URL:
        return url._replace(database=None)

    @staticmethod
    def connect(password: str = "", read_timeout: int | None = None, **options: Any) -> Any:
        # The driver would spell the password in Latin-1, and wait for the server's greeting for ever.
        raw = pymysql.connect(password=password.encode(), read_timeout=options["connect_timeout"], **options)
        raw._read_timeout = read_timeout
        return raw

    @staticmethod
    def prepare(raw: Any) -> None:
        with raw.cursor() as cursor:
            cursor.execute(
                "SET time_zone = '+00:00', "
                "sql_mode = 'STRICT_ALL_TABLES,ONLY_FULL_GROUP_BY,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO', "
                f"lock_wait_timeout = {LOCK_WAIT_SECONDS}, group_concat_max_len = {2**30}, sort_buffer_size = {2**25}"
            )
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            with suppress(pymysql.OperationalError):  # it takes a privilege, and allows over 196 columns of text
                cursor.execute("SET innodb_strict_mode = OFF")
            cursor.execute("SELECT @@max_allowed_packet")
            [raw.longest_statement] = cursor.fetchone()

    @staticmethod
    def diagnose(error: Any) -> tuple[str | None, str]:
        if isinstance(error.__context__, TimeoutError):
            return "silent", "the server does not answer"
        refused = isinstance(error, pymysql.DataError | pymysql.IntegrityError)
        return _FAULTS.get(error.args[0], "refused" if refused else None), str(error.args[-1])


class MysqlDatabase(SqlDatabase):
    driver, session_type = MysqlDriver, MysqlSession

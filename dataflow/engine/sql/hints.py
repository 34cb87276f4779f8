"""Types for columns that have no value to show one, as in an empty input."""

from __future__ import annotations

import re
from functools import lru_cache

import sqlglot
from sqlglot import exp

from dataflow.engine.sql.keywords import with_names_quoted

_ON_TIMES = re.compile(r"date|time|extract|year|quarter|month|week|day|hour|minute|second|epoch")
_MAKES_TIMES = re.compile(r"^(strto|unixto|make|timestampfrom|datefrom|timefrom)")


@lru_cache(maxsize=256)
def implied_types(query: str) -> dict[str, str]:
    """DuckDB binds an untyped null to most functions, but cannot choose among those on times."""
    found = {}
    for column in sqlglot.parse_one(with_names_quoted(query), "duckdb").find_all(exp.Column):
        user = column.parent
        if isinstance(user, exp.Func):
            name = (user.name if isinstance(user, exp.Anonymous) else user.key).lower()
            on_times = bool(_ON_TIMES.search(name) and not _MAKES_TIMES.search(name))
        else:
            on_times = isinstance(user, exp.Add | exp.Sub) and isinstance(user.expression, exp.Interval)
        if on_times:
            found[column.name] = "datetime"
    return found

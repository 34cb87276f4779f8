"""Puts the values of parameters in the place of `:day` in a query.

DuckDB, PostgreSQL and MySQL are all sent plain text, in which sqlglot has quoted each value for that dialect.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from typing import Any

from sqlglot import TokenType, exp
from sqlglot.errors import TokenError

from dataflow.engine.sql.text import edited, tokens_of
from dataflow.errors import UsageError, did_you_mean

_USE = re.compile(r"""(?<![\w'"`\])]):([A-Za-z_]\w*)""")
_NESTING = {TokenType.L_BRACKET: 1, TokenType.L_BRACE: 1, TokenType.R_BRACKET: -1, TokenType.R_BRACE: -1}
_TYPES = {int: "BIGINT", float: "DOUBLE PRECISION", date: "DATE", datetime: "TIMESTAMPTZ"}


def with_values(query: str, engine: str, values: Mapping[str, Any]) -> str:
    dialect = "postgres" if engine == "postgresql" else engine
    return edited(query, ((*use.span(), _literal(values[use[1]], dialect)) for use in _uses(query, dialect, values)))


def _uses(query: str, dialect: str, values: Mapping[str, Any]) -> Iterator[re.Match[str]]:
    """Leaves out strings, comments and casts, and the colons of a slice or a struct."""
    try:
        tokens = tokens_of(query, dialect) if ":" in query else []
    except TokenError:  # parsing will say what is wrong
        return
    depth = 0
    for token in tokens:
        depth += _NESTING.get(token.token_type, 0)
        if token.token_type == TokenType.COLON and (use := _USE.match(query, token.start)):
            if use[1] in values:
                yield use
            elif not depth:
                hint = did_you_mean(use[1], values) or " Add it to the node's `params`."
                raise UsageError(f"the SQL uses {use[0]}, which is not one of its parameters.{hint}")


def _literal(value: Any, dialect: str) -> str:
    """In brackets, so that text cannot be taken for a table's name, nor join the text before it."""
    if value is None or isinstance(value, str | bool):
        return f"({exp.convert(value).sql(dialect)})"
    if dialect != "mysql":
        return f"(CAST('{value}' AS {_TYPES[type(value)]}))"
    if isinstance(value, datetime):
        return f"(TIMESTAMP '{value.replace(tzinfo=None)}')"
    return f"(DATE '{value}')" if isinstance(value, date) else f" {value} "  # LIMIT takes only a bare number

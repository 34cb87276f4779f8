"""Lets a query name the fields `from` and `to` without quotes, in the places where they can be nothing else."""

from __future__ import annotations

from contextlib import suppress

from sqlglot.errors import SqlglotError

from dataflow.engine.sql.text import edited, tokens_of

_EITHER_SIDE = {"COMMA", "AND", "OR", "NOT", "EQ", "NEQ", "LT", "LTE", "GT", "GTE", "DPIPE", "WHERE", "HAVING"}
_EITHER_SIDE |= {"GROUP_BY", "ORDER_BY", "THEN", "ELSE", "WHEN"}
_BEFORE = _EITHER_SIDE | {"SELECT", "DISTINCT", "L_PAREN", "ON", "PARTITION_BY"}
_AFTER = _EITHER_SIDE | {"FROM", "R_PAREN", "ALIAS", "IS", "IN", "LIKE", "ILIKE", "BETWEEN", "ASC", "DESC", "LIMIT"}
_AFTER |= {"DCOLON", "END", "UNION", "SEMICOLON"}


def with_names_quoted(query: str) -> str:
    edits = []
    with suppress(SqlglotError):  # the parser says what is wrong
        tokens = tokens_of(query, "duckdb")
        kinds = [*(token.token_type.name for token in tokens), "SEMICOLON"]
        for at, token in enumerate(tokens):
            word = query[token.start : token.end + 1]
            is_operator = kinds[max(0, at - 2) : at] in (["IS", "DISTINCT"], ["NOT", "DISTINCT"])
            if (
                word.lower() in ("from", "to")
                and kinds[at - 1] in _BEFORE
                and kinds[at + 1] in _AFTER
                and not is_operator
            ):
                edits.append((token.start, token.end + 1, f'"{word}"'))
    return edited(query, edits)

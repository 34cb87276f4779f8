"""A template of Presto SQL becomes a query for DuckDB."""

from __future__ import annotations

import re
from datetime import datetime
from secrets import token_hex
from typing import Any

from sqlglot import TokenType, exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from dataflow.engine.sql.analysis import analyse
from dataflow.engine.sql.text import MAX_CHARACTERS, TOO_DEEP, fault_of, statements_of, tokens_of
from dataflow.errors import UsageError
from dataflow.workflows.dig.differences import mend_for
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.td_functions import Functions
from dataflow.workflows.dig.templates import Filled, Variables, as_text, public

_NODE_WEIGHT = 50  # the characters that cost as much to copy
_NAME = re.compile(r"\w+(\.\w+)*")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]?\d+)?")


def translate(template: Text, variables: Variables, session_time: datetime) -> str:
    with template.blamed():
        try:
            sql = Text.of(_filled(template, variables), template.file, template.line)
            statements = statements_of(sql, "presto")
            if len(statements) != 1 or not isinstance(statements[0], exp.Query):
                raise UsageError("the SQL must be one SELECT. To store its result, give create_table or insert_into.")
            query = _rewritten(statements[0], sql, Functions(session_time))
        except ParseError as error:
            line, near, cause = fault_of(error)
            with Text.of("", template.file, template.line + line - 1).blamed():
                raise UsageError(f'the SQL is wrong near "{near}": {cause}.') from None
        except RecursionError:
            raise UsageError(TOO_DEEP) from None
        except SqlglotError as error:
            raise UsageError(f"cannot translate the SQL: {error}") from None
        analyse(query)
    return query


def _filled(template: Text, variables: Variables) -> str:
    """The tokenizer sees a marker for each template, and so says whether it stands in quotes, in a comment or bare."""
    stem, pieces = f"v{token_hex(8)}", variables.pieces(template)
    marker = re.compile(rf"{stem}_(\d+)_")
    marked = "".join(f"{stem}_{at}_" if isinstance(piece, Filled) else piece for at, piece in enumerate(pieces))
    tokens = {number: token for token in tokens_of(marked, "presto") for number in marker.findall(token.text)}

    def fill(match: re.Match[str]) -> str:
        piece, token = pieces[int(match[1])], tokens.get(match[1])
        if token is None or not isinstance(piece, Filled):
            return "_"
        with template.blamed(piece.offset):
            value = public(piece.value)
            if quote := {TokenType.STRING: "'", TokenType.IDENTIFIER: '"'}.get(token.token_type):
                return as_text(value).replace(quote, quote * 2)
            return _bare(value, alone=token.text == match[0])

    return marker.sub(fill, marked)


def _bare(value: Any, alone: bool) -> str:
    text = "NULL" if value is None and alone else as_text(value)
    if _NAME.fullmatch(text) or not (text or alone):
        return text
    if alone and _NUMBER.fullmatch(text):
        return f"({text})"  # two minus signs would start a comment
    raise UsageError(
        f"outside quotes, a template's value must be a number or a name, and {text!r} is neither. "
        "Put the template in single quotes to make it text."
    )


def _rewritten(tree: exp.Query, sql: Text, functions: Functions) -> str:
    for unit in tree.find_all(exp.Var):  # sqlglot takes the quotes off a unit, as in date_add('day', ...)
        if not re.fullmatch(r"[\w ]*", unit.name) or (" " in unit.name and isinstance(unit.parent, exp.TimeUnit)):
            raise UsageError(f"{unit.name.lower()!r} is not a unit, such as 'day'.")
    for select in tree.find_all(exp.Select):
        _name_columns(select)
    room = MAX_CHARACTERS + 20 * len(sql)  # a rewriting may repeat its argument, and so double with each level
    for node in reversed(list(tree.walk(bfs=False))):  # arguments before their function
        if mend := mend_for(node):
            room -= sum(_NODE_WEIGHT + len(each.name) for each in node.walk())
            node.replace(mend(node.copy()))
        elif isinstance(node, exp.Anonymous) and node.name.upper().startswith("TD_"):
            with sql.blamed(node.meta.get("start", 0)):
                call = functions.call(node.name.upper(), node.expressions)
            room -= len(call)
            node.replace(exp.Var(this=call))
        if room < 0:
            raise UsageError(TOO_DEEP)
    return tree.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE)


def _name_columns(select: exp.Select) -> None:
    """As Presto does, except that a truncated `time` is still `time`, which Treasure Data's users count on."""
    columns, is_free = list(select.expressions), "time" not in map(str.lower, select.named_selects)
    for at, column in enumerate(columns):
        if isinstance(column, exp.Alias | exp.Column | exp.Dot | exp.Star):
            continue
        truncated = isinstance(column, exp.Anonymous) and column.name.upper() == "TD_DATE_TRUNC"
        of_time = truncated and any(each.name.lower() == "time" for each in column.expressions[1:2])
        columns[at] = exp.alias_(column, "time" if of_time and is_free else f"_col{at}", quoted=True, copy=False)
        is_free &= not of_time
    select.set("expressions", columns)

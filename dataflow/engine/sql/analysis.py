"""What a query reads, found without running it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from dataflow.engine.sql.keywords import with_names_quoted
from dataflow.engine.sql.nesting import worked_on
from dataflow.engine.sql.text import DIALECTS, TOO_DEEP, edited, fault_of, statements_of, tokens_of
from dataflow.errors import UsageError

_CLOCK = re.compile(
    r"(?i)\b(?:(?:now|today|age|ago|get_current_time\w*|transaction_timestamp|current_local\w+)\s*\("
    r"|(?:current_(?:date|time|timestamp)|localtime|localtimestamp)\b)"
)
_SERVER_CLOCK = re.compile(  # in the query as written. PostgreSQL reads 'now' and 'today' as times.
    r"(?i)\b(?:(?:(?:clock|statement)_timestamp|timeofday|sysdate|curdate|curtime)\s*\(|unix_timestamp\s*\(\s*\)"
    r"|utc_(?:date|time|timestamp)\b)|'(?:now|today|tomorrow|yesterday)'"
)
_UNLESS_A_COLUMN = re.compile(r"current_\w+|session_user|localtime(stamp)?")  # else they are functions
_NOT_COLUMNS = (exp.Table, exp.TableAlias, exp.Alias)
_GENERATORS = {"range", "generate_series", "unnest", "repeat", "json_each", "json_tree"}
_UNPACKS = re.compile("json|regexp_|string_to_table|generate_subscripts|xmltable")


class Table(NamedTuple):
    db: str  # empty when the query gives none
    name: str

    def __str__(self) -> str:
        return f"{self.db}.{self.name}" if self.db else self.name


class Mention(NamedTuple):
    """Where the query's text names a table."""

    start: int
    stop: int
    table: Table
    alias: str  # what to add, so that whatever takes its place is known by the same name


class Analysis(NamedTuple):
    tables: list[Table]
    names: frozenset[str]  # every name that looks like a column's
    words: frozenset[str]  # in lower case. sqlglot takes some columns for types, units or functions.
    worked_on: frozenset[str]
    columns: list[tuple[Table | None, str]]  # those that surely are, with their table where that is sure too
    shared: frozenset[str]  # those in a USING
    reads_all: bool  # it has a `*`, or something like it
    ordered: bool
    reads_clock: bool
    mentions: list[Mention]


@lru_cache(maxsize=256)
def analyse(query: str, engine: str = "duckdb") -> Analysis:
    """`engine` is "duckdb", or the back end whose dialect the query is in."""
    try:
        return _analysed(query, engine)
    except RecursionError:
        raise UsageError(TOO_DEEP) from None
    except SqlglotError as error:
        raise UsageError(f"cannot read the SQL: {error}") from None


def _analysed(query: str, engine: str) -> Analysis:
    query = with_names_quoted(query) if engine == "duckdb" else query
    tree = _parse(query, DIALECTS[engine])
    mentions = set()
    tables: dict[tuple[str, str], Table] = {}
    columns: list[tuple[Table | None, str]] = []
    aliases = {alias.alias.lower() for alias in tree.find_all(exp.Alias)}
    for scope in traverse_scope(tree):
        defined = {name.lower() for name in scope.cte_sources}
        local = {}
        for source in scope.tables:
            if not isinstance(source.this, exp.Identifier):
                _check_generator(source, engine)
            elif source.db or source.name.lower() not in defined:
                table = Table(source.db, source.name)
                local[source.alias_or_name.lower()] = tables.setdefault((table.db.lower(), table.name.lower()), table)
                mentions.add(_mention(query, source, local[source.alias_or_name.lower()]))
        for column in scope.columns:
            first, *rest = (part.name for part in column.parts)
            if rest and first.lower() in local:
                columns.append((local[first.lower()], rest[0]))
            elif local and (first.lower() not in aliases or column.find_ancestor(exp.Alias)):
                columns.append((next(iter(local.values())) if len(scope.selected_sources) == 1 else None, first))
    shared = frozenset(name.name for join in tree.find_all(exp.Join) for name in join.args.get("using") or ())
    columns += [(None, name) for name in shared]
    named = (name for name in tree.find_all(exp.Identifier) if not isinstance(name.parent, _NOT_COLUMNS))
    words = frozenset(token.text.lower() for token in tokens_of(query, DIALECTS[engine]))
    names = frozenset(name.name for name in named) | frozenset(filter(_UNLESS_A_COLUMN.fullmatch, words))
    code = tree.transform(lambda node: exp.Null() if isinstance(node, exp.Literal | exp.Identifier) else node)
    reads_clock = bool(_CLOCK.search(code.sql("duckdb", comments=False, unsupported_level=ErrorLevel.IGNORE)))
    reads_clock |= any(_CLOCK.fullmatch(f"{each.name}(") for each in tree.find_all(exp.Anonymous))  # in quotes
    reads_clock |= engine != "duckdb" and bool(_SERVER_CLOCK.search(query))
    facts = _reads_all(tree), _is_ordered(tree), reads_clock
    return Analysis(list(tables.values()), names, words, worked_on(tree), columns, shared, *facts, sorted(mentions))


def with_sources(query: str, engine: str, sources: Sequence[str]) -> str:
    """The query as written, with one of `sources` in the place of each of its tables, ready to put in brackets."""
    query = with_names_quoted(query) if engine == "duckdb" else query
    analysis = analyse(query, engine)
    tokens = tokens_of(query, DIALECTS[engine])
    text = query[: max(token.end for token in tokens if token.token_type.name != "SEMICOLON") + 1]
    source_of = dict(zip(analysis.tables, sources, strict=True))
    edits = ((start, stop, f" {source_of[table]}{alias}") for start, stop, table, alias in analysis.mentions)
    return edited(text, edits).lstrip("; \t\r\n")


def _mention(query: str, source: exp.Table, table: Table) -> Mention:
    start, stop = source.parts[0].meta["start"], source.this.meta["end"] + 1
    return Mention(start, stop, table, "" if source.alias else f" AS {query[source.this.meta['start'] : stop]}")


def _parse(query: str, dialect: str) -> exp.Query:
    try:
        statements = statements_of(query, dialect)
    except ParseError as error:
        line, near, cause = fault_of(error)
        raise UsageError(f'the SQL is wrong near "{near}" on line {line}: {cause}.') from None
    if len(statements) != 1 or not isinstance(statements[0], exp.Query) or statements[0].find(exp.Into, exp.DML):
        pivots = len(statements) == 1 and isinstance(statements[0], exp.Pivot)
        raise UsageError("the SQL must be one SELECT." + " Write SELECT * FROM (PIVOT ...)." * pivots)
    return statements[0]


def _check_generator(source: exp.Table, engine: str) -> None:
    function = source.this.sql(DIALECTS[engine]).partition("(")[0].lower()
    if (
        isinstance(source.this, exp.Func)
        and function not in _GENERATORS
        and not (engine != "duckdb" and _UNPACKS.match(function))
    ):
        raise UsageError(f"the SQL reads {function}(), whose changes dataflow cannot see. Its tables must be nodes.")


def _reads_all(tree: exp.Query) -> bool:
    if any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star)):
        return True
    if tree.find(exp.Columns, exp.Pivot, exp.PositionalColumn, exp.Describe, exp.Summarize):
        return True
    if any(join.method.upper() == "NATURAL" for join in tree.find_all(exp.Join)):
        return True
    tables = list(tree.find_all(exp.Table))
    whole_rows = {table.alias_or_name.lower() for table in tables}
    renames_by_place = any(table.alias_column_names for table in tables if isinstance(table.this, exp.Identifier))
    return renames_by_place or any(not c.table and c.name.lower() in whole_rows for c in tree.find_all(exp.Column))


def _is_ordered(tree: exp.Expression | exp.Query) -> bool:
    return bool(tree.args.get("order")) or (isinstance(tree, exp.Subquery) and _is_ordered(tree.this))

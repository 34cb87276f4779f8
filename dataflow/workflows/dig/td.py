"""The operators `td>` and `td_ddl>`."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context
from functools import partial
from itertools import chain
from typing import Any

from dataflow.errors import UsageError
from dataflow.nodes.sql import query_batches
from dataflow.workflows.dig import presto
from dataflow.workflows.dig.calls import Action, Call, Means, Result
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.tables import Tables
from dataflow.workflows.dig.templates import as_text, public

OPTIONS = ("query", "create_table", "insert_into", "database", "store_last_results", "engine")
DDL = [f"{verb}_databases" for verb in ("drop", "create", "empty")]
DDL += [f"{verb}_tables" for verb in ("drop", "create", "empty", "rename")]


def td(call: Call) -> Action:
    inline, database = call.task.options.get("query"), _td_option(call, "database")
    create, insert = (as_text(call.option(name)) for name in ("create_table", "insert_into"))
    store = call.task.options.get("store_last_results", False)
    if (inline is None) == (call.task.command is None) or not isinstance(inline, Text | None):
        raise UsageError("td> takes either a file of SQL, or the SQL itself under `query`.")
    if len(call.task.options.keys() & {"create_table", "insert_into"}) > bool(create or insert):
        raise UsageError("name one table, in either create_table or insert_into.")
    if _td_option(call, "engine") not in (None, "presto", "trino"):
        raise UsageError("only `engine: presto` is supported.")
    if not isinstance(store, bool):
        raise UsageError("store_last_results is true or false.")
    template = call.files.text(call.task.folder / call.message()) if inline is None else inline
    sql = presto.translate(template, call.variables, call.session)

    def run(means: Means) -> Result:
        made, tables = filter(None, query_batches(sql, database)), means.tables(database)
        head = next(made, [])  # before any table is made, so that a query that fails leaves no empty one
        first, batches = dict(head[0]) if head else {}, chain([head] if head else [], made)
        if create:
            rows = tables.replace(create, batches)
        else:
            rows = tables.insert(insert, batches, means.token) if insert else sum(map(len, batches))
        return Result(rows, first if store else None)

    return _unscoped(run)


def td_ddl(call: Call) -> Action:
    changes: list[Callable[[Tables], object]] = []
    methods: dict[str, Any] = {"drop_tables": Tables.drop, "create_tables": Tables.create, "empty_tables": Tables.empty}
    methods |= dict.fromkeys(["empty_databases", "drop_databases"], Tables.drop_database)
    if call.task.command is not None:
        raise UsageError(f"td_ddl> takes no value, but options below it: {', '.join(DDL)}.")
    for name in DDL:
        items = call.option(name) or []
        if name == "rename_tables":
            if not isinstance(items, list) or not all(isinstance(i, dict) and set(i) == {"from", "to"} for i in items):
                raise UsageError("rename_tables is a list such as [{from: old, to: new}].")
            changes += [partial(Tables.rename, old=as_text(item["from"]), new=as_text(item["to"])) for item in items]
        elif not isinstance(items, list) or not all(isinstance(item, str) and item for item in items):
            raise UsageError(f"{name} is a list of names.")
        elif name in methods:  # a database needs no creating
            changes += [partial(methods[name], name=item) for item in items]
    database = _td_option(call, "database")

    def run(means: Means) -> None:
        for change in changes:
            change(means.tables(database))

    return _unscoped(run)


def _unscoped(action: Action) -> Action:
    """A node's code may read only its dependencies, or it could be fresh by mistake. A task is never fresh."""
    return lambda means: Context().run(action, means)


def _td_option(call: Call, name: str) -> str | None:
    """The task's own, or else an exported one."""
    shared = call.variables.values.get("td")
    exported = shared.get(name) if isinstance(shared, dict) else None
    return as_text(call.option(name) or public(exported or call.variables.values.get(name))) or None

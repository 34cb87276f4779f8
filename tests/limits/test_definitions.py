"""SQL and workflows at and past each limit of docs/limits.md."""

from datetime import UTC, datetime
from pathlib import Path

import pytest

import dataflow
from dataflow import UsageError
from dataflow.workflows.dig.workflow import Workflow
from tests.support.capped import capped

pytestmark = pytest.mark.usefixtures("project")
TASK = "+task:\n  echo>: done\n"


def nest(before, after, levels, inner="1"):
    return before * levels + inner + after * levels


def tasks_of(text):
    Path("flow.dig").write_text(text)
    return Workflow("project", Path.cwd(), "flow.dig").tasks(datetime(2016, 5, 2, tzinfo=UTC), {}, str)


def exporting(first, following, count):
    """Variables that each use the one before, as `v{0}`."""
    lines = [f"v0: {first}", *(f"v{at + 1}: {following.format(at, at + 1)}" for at in range(count))]
    return "_export:\n" + "".join(f"  {line}\n" for line in lines) + TASK


def querying(expression):
    return f"+task:\n  td>:\n  database: main\n  query: SELECT {expression}\n"


@capped
def test_sql_below_the_limits_runs():
    assert dataflow.query(f"SELECT length('{'x' * 999_000}') AS n") == [{"n": 999_000}]
    assert dataflow.query(f"SELECT {nest('abs(', ')', 20)} AS n") == [{"n": 1}]
    assert len(dataflow.query(" UNION ALL ".join(["SELECT 1 AS n"] * 300))) == 300


SQL = {
    "long": (f"'{'x' * 1_000_000}'", "1,000,000 characters"),
    "brackets": (nest("(", ")", 5000), "nested too deeply"),
    "arrays": (nest("ARRAY[", "]", 25), "nested too deeply"),
    "dates": (nest("date(", ")", 25), "nested too deeply"),
    "joins": ("1 FROM t" + " JOIN t" * 40, "nested too deeply"),
    "unions": ("1" + " UNION SELECT 1" * 1001, "1,000 UNIONs"),
}


@pytest.mark.parametrize("case", SQL)
@capped
def test_sql_past_a_limit_is_refused(case):
    text, match = SQL[case]
    with pytest.raises(UsageError, match=match):
        dataflow.query(f"SELECT {text}")


BOMBS = {
    "aliases": (exporting("&v0 [a, b]", "&v{1} [*v{0}, *v{0}, *v{0}]", 40), "100,000 values"),
    "aliases of long text": (exporting("&v0 " + "x" * 50_000, "&v{1} [*v{0}, *v{0}]", 40), "too long"),
    "aliases in a key": ("? [&v0 a" + "".join(f", &v{n + 1} [*v{n}, *v{n}]" for n in range(40)) + "]\n: 1", "text"),
    "an alias of itself": ("_export: &all\n  again: *all\n" + TASK, "nested 60 deep"),
    "nesting": (f"_export: {nest('[', ']', 70)}\n" + TASK, "nested 60 deep"),
    "endless nesting": ("- " * 100_000, "not YAML"),
    "size": ("#" * 1_000_001, "1,000,000 bytes"),
    "doubling templates": (exporting("ab", "${{v{0}}}${{v{0}}}", 40), "1,000,000 characters"),
    "repeated templates": (exporting("x" * 50_000, "${{v{0}}}" * 20_000, 1), "10,000,000 characters"),
    "nesting templates": (exporting("a", "['${{v{0}}}']", 300), "200 levels"),
    "tasks": ("+a:\n  loop>: 999\n  _do:\n    loop>: 999\n    _do:\n      echo>: a\n", "1,000"),
    "functions": (querying(nest("TD_DATE_TRUNC('hour', ", ")", 25)), "nested too deeply"),
    "rewritings": (querying(nest("regexp_extract(", ", 'a')", 25)), "nested too deeply"),
}


@pytest.mark.parametrize("case", BOMBS)
@capped
def test_a_workflow_past_a_limit_is_refused(case):
    text, match = BOMBS[case]
    with pytest.raises(UsageError, match=match):
        tasks_of(text)


@capped
def test_a_workflow_below_the_limits_is_read():
    assert len(tasks_of(exporting("&v0 [a, b]", "&v{1} [*v{0}, *v{0}]", 10))) == 1
    assert len(tasks_of(exporting("ab", "${{v{0}}}${{v{0}}}", 18))) == 1
    assert len(tasks_of(f"_export:\n  a: {nest('[', ']', 55)}\n" + TASK)) == 1
    assert len(tasks_of("+a:\n  loop>: 990\n  _do:\n    echo>: a\n")) == 990
    assert len(tasks_of(querying(nest("TD_DATE_TRUNC('hour', ", ")", 3)))) == 1

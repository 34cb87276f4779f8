import re
from pathlib import Path

import pytest

from dataflow import UsageError
from tests.support.processes import write

FIRST = "+first:\n  sh>: echo ran >> notes\n"
LAUGHS = "".join(f"  v{n + 1}: &v{n + 1} [{f'*v{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("rest", "where", "message"),
    [
        ("+a:\n  if>: true\n  _do: {}", 4, "if> is not supported"),
        ("+a:\n  echo>: ${moment(session_time).format()}", 4, "is JavaScript"),
        ("+a:\n  sh>: |\n    true\n    echo ${1 + 1}", 6, "is JavaScript"),
        ("+a:\n  echo>: ${session_dat}", 4, 'Did you mean "session_date"'),
        ("+a:\n  echo>: ${open", 4, "never closed"),
        ("+a:\n  echo>: ${td.last_results.n}", 4, '"td" is not set'),
        ("+a:\n  echo>: x\n  +b: {}", 4, "either one operator or children"),
        ("+a:\n  echo>: x\n  _check: {}", 5, '"_check" is not supported'),
        ("sla:\n  time: 02:00", 3, '"sla" is not supported'),
        ("+first: {}", 3, "given twice"),
        ("+a: [", 3, "not YAML"),
        ("+a: !!python/name:os.getcwd ''", 3, "is not supported"),
        ("+a: echo", 3, "must be a mapping"),
        ("+a:\n  td>:\n  query: SELECT 1\n  create_tabel: x", 6, 'Did you mean "create_table"'),
        ("+a:\n  td>:\n  query: SELECT 1\n  create_table: x\n  insert_into: y", 4, "name one table"),
        ("+a:\n  td>:\n  query: SELECT 1\n  engine: hive", 4, "engine: presto"),
        ("+a:\n  td>:\n  query: DELETE FROM x", 5, "one SELECT"),
        ("+a:\n  td>: wrong.sql", "wrong.sql, line 3", "the SQL is wrong"),
        ("+a:\n  td>: session.sql", "session.sql, line 2", "TD_SESSIONIZE is not supported"),
        ("+a:\n  td>: absent.sql", 4, "no file absent.sql"),
        ("+a:\n  td>: ../dataflow.toml", 4, "outside the project"),
        ("+a:\n  td>: link.sql", 4, "outside the project"),
        ("!include : ../dataflow.toml", 3, "outside the project"),
        ("!include : main.dig", 3, "includes itself"),
        ("!include : part.dig", "part.dig, line 2", "mail> is not supported"),
        ("+a:\n  call>: main", "main.dig", "at most 1,000 tasks"),
        ("+a:\n  loop>: 999\n  _do:\n    loop>: 999\n    _do: {}", "main.dig", "at most 1,000 tasks"),
        ("_export:\n  v0: &v0 x\n" + LAUGHS, "main.dig", "at most 100,000 values"),
        ("+a:\n  loop>: 2", 4, "_do goes with"),
        ("+a:\n  for_each>: {x: 1}\n  _do: {}", 4, "to a list"),
        ("+a:\n  _retry: {limit: 1, max_interval: 2}", 4, "_retry is a number"),
        ("+a:\n  _parallel: yes", 4, "_parallel is true"),
        ("+a:\n  py>: absent.run", 4, "no module"),
        ("+a:\n  py>: uses.run", "uses.py, line 2", "digdag is not supported"),
        ("+a:\n  _export:\n    docker: {image: x}\n  sh>: ls", 5, '"docker" is not supported'),
        ("+a:\n  sh>: echo ${secret:absent}", 4, "DATAFLOW_SECRET_ABSENT"),
        ("+a:\n  _export: {a: 'x${secret:key}'}\n  echo>: ${a}", 5, "a secret can go only to"),
        ("+a:\n  td>:\n  query: SELECT '${secret:key}'", 5, "a secret can go only to"),
        ("+a:\n  td>:\n  query: SELECT ${session_date}", 5, "must be a number or a name"),
        ("+a:\n  v: it's\n  sh>: psql -c \"SELECT '${v}'\"", 5, "psql would run this template as code"),
        ("_error:\n  mail>: x", 4, "mail> is not supported"),
        ("timezone: Mars/Olympus", 3, "not a time zone"),
        ("schedule:\n  daily>: 25:00:00", 4, "does not fit daily>"),
        ("schedule:\n  daily>: 07:00:00\n  skip_on_overtime: true", 5, "and nothing else"),
        (
            "+a:\n  td>:\n  query: SELECT 1 AS n\n  store_last_results: true\n"
            "+b:\n  loop>: ${td.last_results.n}\n  _do: {}",
            8,
            "needed before the workflow runs",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_is_not_supported_is_refused_by_file_and_line_before_anything_runs(
    dig, notes, monkeypatch, rest, where, message
):
    monkeypatch.setenv("DATAFLOW_SECRET_KEY", "hunter2hunter2")
    write("flow/wrong.sql", "SELECT 1\nFROM x\nWHERE (")
    write("flow/session.sql", "SELECT 1,\n  TD_SESSIONIZE(time, 60, id) FROM x")
    write("flow/part.dig", "+b:\n  mail>: x")
    write("flow/uses.py", "import os\nimport digdag\n")
    Path("flow/link.sql").symlink_to("../dataflow.toml")
    with pytest.raises(UsageError, match=re.escape(message)) as raised:
        dig(FIRST + rest)
    assert str(raised.value).startswith(f"main.dig, line {where}:" if isinstance(where, int) else where)
    assert notes() == []

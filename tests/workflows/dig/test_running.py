import os
import signal
from datetime import UTC, datetime

import psutil
import pytest

import dataflow
from dataflow import ComputeError
from dataflow.catalog import runs
from dataflow.catalog.catalog import current
from dataflow.workflows.dig import running
from dataflow.workflows.dig.sessions import Session
from tests.support.nodes import holding
from tests.support.processes import wait_for, write


def test_variables_includes_calls_and_loops(dig, notes):
    write("flow/config/all.dig", "!include : more.dig\nmap: {a: 1, b: 2}")
    write("flow/config/more.dig", "plain: [10:00:00, 2016-05-02, no, 007, 1.10]")
    write("flow/sub/other.dig", "+a:\n  sh>: echo called ${map.a} in $(basename $PWD) >> ../notes")
    dig(
        """
        _export:
          !include : config/all.dig
          !include : config/more.dig
          who: default
          greeting: hi ${who}
        +z:
          _export: {map: {b: 3}}
          _env: {PLACE: "${map['a']}-${map.b}"}
          sh>: echo $PLACE ${plain} ${plain[0]} $greeting $${PLACE} >> notes
        +y:
          for_each>: {fruit: [apple, pear], n: [1, 2]}
          _do:
            sh>: echo ${fruit}${n}${map.b} >> notes
        +x:
          loop>: ${map.b}
          _do:
            +inner:
              sh>: echo ${i} ${session_date} >> notes
        +w:
          call>: sub/other
        """,
        params={"who": "${you}"},
    )
    assert notes() == [
        '1-3 ["10:00:00", "2016-05-02", "no", "007", "1.10"] 10:00:00 hi ${you} 1-3',
        *["apple12", "apple22", "pear12", "pear22", "0 2016-05-02", "1 2016-05-02", "called 1 in sub"],
    ]


@pytest.mark.parametrize("value", ["a  b *", "$(touch x); `touch x` ' \" \\ $HOME", ""])
def test_a_value_never_becomes_shell_syntax(dig, notes, value):
    dig(
        """
        +a:
          sh>: |
            exec >> notes  # it's ${v}
            printf '<%s>\\n' ${v} "${v}" '${v}' "$(printf %s ${v})" "it's"${v}
            cat <<END
            it's ${v}
            END
            printf '<%s>\\n' ${v} $((${n} + 1))
        """,
        params={"v": value, "n": "1"},
    )
    assert notes() == [*[f"<{value}>"] * 4, f"<it's{value}>", f"it's {value}", f"<{value}>", "<2>"]
    assert sorted(os.listdir("flow")) == ["main.dig", "notes"]


def test_a_variable_may_use_a_plain_one_beside_it(dig, notes):
    dig(
        """
        _export:
          path: ${folder}/${td.database}
          folder: out
          td: {table: "${td.database}.t", database: db}
        +a:
          _export: {path: "${path}.csv"}
          sh>: sh -c 'echo ${path} ${td.table} ${session_local_time}' >> notes
        """
    )
    assert notes() == ["out/db.csv db.t 2016-05-02 00:00:00"]


def test_python_takes_variables_by_name_and_shares_the_project(dig):
    write(
        "flow/tasks/__init__.py",
        """
        import os, dataflow

        class Load:
            def __init__(self, table):
                self.node = dataflow.DataNode.create(table)

            def run(self, rows, session_date, absent=1):
                self.node.add([{**row, "day": session_date, "env": os.environ["A"]} for row in rows])
        """,
    )
    dig("_export: {table: t}\n+a:\n  py>: tasks.Load.run\n  rows: [{n: 1}]\n  _env: {A: b}")
    assert dataflow.data_node("t").all() == [{"n": 1, "day": "2016-05-02", "env": "b"}]


@pytest.mark.parametrize(("start", "end"), [("async def", "return"), ("def", "yield")])
def test_a_coroutine_or_a_generator_is_run(dig, project, start, end):
    write("flow/tasks.py", f"{start} run():\n    open({str(project / 'ran')!r}, 'w').close()\n    {end}")
    dig("+a:\n  py>: tasks.run")
    assert (project / "ran").exists()


def test_parallel_tasks_overlap_up_to_their_limit(dig, notes):
    run = dig(
        """
        +all:
          _parallel: {limit: 3}
          loop>: 5
          _do:
            sh>: echo ${i} >> notes; for n in $(seq 600); do [ $(wc -l < notes) -ge 3 ] && exit; sleep .05; done; exit 1
        +last:
          sh>: echo last >> notes
        """
    )
    assert sorted(notes()) == ["0", "1", "2", "3", "4", "last"] and notes()[-1] == "last"
    waits = [[name[-1] for name in step.dependencies] for step in run.steps.values()]
    assert waits == [[], [], [], ["0"], ["1"], ["3", "4", "2"]]


def test_retries_then_error_handlers_and_the_failure_stands(dig, notes, monkeypatch):
    pauses = []
    monkeypatch.setattr(running, "sleep", pauses.append)
    with pytest.raises(ComputeError, match="gave up") as raised:
        dig(
            """
            _error:
              sh>: echo outer ${error.message} >> notes
            +before:
              sh>: echo before >> notes
            +flaky:
              _retry: {limit: 1, interval: 7}
              sh>: echo flaky >> notes; [ $(grep -c flaky notes) = 2 ]
            +group:
              _retry: {limit: 2, interval: 5, interval_type: exponential}
              _error:
                sh>: echo inner >> notes
              +a:
                sh>: echo a >> notes
              +b:
                fail>: gave up
            +after:
              sh>: echo after >> notes
            """
        )
    assert notes()[:-1] == ["before", "flaky", "flaky", "a", "a", "a", "inner"]
    assert notes()[-1].startswith("outer") and notes()[-1].endswith("main.dig, line 15: gave up")
    assert [pause for pause in pauses if pause] == [7, 5, 10]
    assert [step.state for step in raised.value.run.steps.values()][:5] == [*["computed"] * 3, "failed", "blocked"]


def test_a_session_run_again_skips_what_finished_and_keeps_its_results(dig, notes):
    text = """
        +count:
          td>:
          query: SELECT 'it''s' AS word, 2 AS n
          store_last_results: true
          insert_into: log
        +check:
          sh>: test -e ready
        +use:
          td>:
          query: SELECT '${td.last_results.word}' AS word, ${td.last_results.n} + 1 AS n
          insert_into: log
        """
    with pytest.raises(ComputeError):
        dig(text)
    write("flow/ready", "")
    assert [step.state for step in dig(text).steps.values()] == ["fresh", "computed", "computed"]
    assert [step.state for step in dig(text).steps.values()] == ["fresh"] * 3
    assert dataflow.data_node("log").all() == [{"word": "it's", "n": 2}, {"word": "it's", "n": 3}]
    dig(text, force=True)
    dig(text, session=datetime(2016, 5, 3, tzinfo=UTC))
    assert dataflow.data_node("log").count() == 6


def test_an_insert_is_not_repeated_when_its_process_ended_before_saying_so(dig, monkeypatch):
    text = "+a:\n  td>:\n  query: SELECT 1 AS n\n  insert_into: log"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Session, "finish", lambda *_: signal.raise_signal(signal.SIGINT))
        dig(text)
    assert dataflow.data_node("log").count() == 1
    assert dig(text).steps["main+a"].state == "computed"
    assert dataflow.data_node("log").count() == 1


def test_an_error_handler_does_not_make_an_insert_repeat(dig, monkeypatch):
    text = "_error:\n  echo>: oh\n+a:\n  td>:\n  query: SELECT 1 AS n\n  insert_into: log"
    with monkeypatch.context() as patch, pytest.raises(ComputeError):
        patch.setattr(Session, "finish", lambda *_: 1 / 0)
        dig(text)
    dig(text)
    assert dataflow.data_node("log").count() == 1


def test_tasks_keep_their_order_around_one_that_has_finished(dig):
    dig("+b:\n  echo>: b")
    with pytest.raises(ComputeError) as raised:
        dig("+a:\n  fail>: a\n+b:\n  echo>: b\n+c:\n  echo>: c")
    assert raised.value.run.steps["main+c"].state == "blocked"


def test_ddl_and_several_writers_of_one_table(dig):
    holding("emptied", [{"n": 0}], db_name="db")
    holding("dropped", [{"n": 0}], db_name="db")
    holding("gone", [{"n": 0}], db_name="old")
    dig(
        """
        _export: {td: {database: db}}
        +prepare:
          td_ddl>:
          create_tables: [parts]
          empty_tables: [emptied]
          drop_tables: [dropped, absent]
          drop_databases: [old]
        +fill:
          loop>: 3
          _parallel: true
          _do:
            td>:
            query: SELECT ${i} * ${factor} AS n
            factor: 10
            insert_into: parts
        +double:
          td>:
          query: SELECT n * 2 AS n FROM parts ORDER BY n
          create_table: parts
        +publish:
          td_ddl>:
          rename_tables: [{from: parts, to: whole}]
        """
    )
    tables = {f"{node['db_name']}.{node['name']}" for node in current().nodes.find()}
    assert {name: dataflow.data_node(name).all() for name in tables} == {
        "db.emptied": [],
        "db.whole": [{"n": 0}, {"n": 20}, {"n": 40}],
    }


def test_create_table_spares_records_that_no_workflow_wrote(dig):
    orders, text = holding("orders", [{"id": 1}]), "+a:\n  td>:\n  query: SELECT 2 AS id\n  create_table: orders"
    with pytest.raises(ComputeError, match="--adopt"):
        dig(text)
    assert orders.all() == [{"id": 1}]
    dig(text, adopt=True)
    dig(text, force=True)
    assert orders.all() == [{"id": 2}]


def test_a_query_that_fails_leaves_no_table_and_one_with_no_rows_an_empty_one(dig):
    with pytest.raises(ComputeError, match='line 2: there is no node "absent"'):
        dig("+a:\n  td>:\n  query: SELECT * FROM absent\n  create_table: made")
    assert dataflow.DataNode.find_by(name="made") is None
    for option in ("create_table", "insert_into"):
        dig(f"+a:\n  td>:\n  query: SELECT 1 WHERE false\n  {option}: {option}", force=True)
        assert dataflow.data_node(option).all() == []


def test_a_secret_reaches_its_program_but_neither_the_log_nor_the_catalog(dig, notes, mongo, monkeypatch):
    monkeypatch.setenv("DATAFLOW_SECRET_API_KEY", "hunter2hunter2")
    with pytest.raises(ComputeError) as raised:
        dig("+a:\n  _env: {KEY: '${secret:api.key}'}\n  sh>: echo got $KEY ${secret:api.key} | tee notes; exit 3")
    assert notes() == ["got hunter2hunter2 hunter2hunter2"]
    assert any("got *** ***" in line["message"] for line in runs.log_of(current(), "last"))
    stored = [list(mongo.dataflow[name].find()) for name in mongo.dataflow.list_collection_names()]
    assert "hunter2" not in repr(stored) + str(raised.value)


def test_an_interrupt_ends_the_programs_of_parallel_tasks(start, notes):
    write("flow/main.dig", "_parallel: true\nloop>: 2\n_do:\n  sh>: echo $$ >> notes; exec sleep 600")
    process = start("run", "flow/main.dig")
    wait_for(lambda: len(notes()) == 2)
    programs = [psutil.Process(int(pid)) for pid in notes()]
    process.terminate()
    assert process.wait(60) == 130
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in programs), 10)

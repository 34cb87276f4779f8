import json
import threading
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import dataflow
from dataflow import (
    ComputeError,
    DataNode,
    FileNode,
    FunctionNode,
    MapNode,
    Param,
    RecordNode,
    SqlQueryNode,
    UpsertNode,
    UsageError,
    WhereNode,
)
from dataflow.catalog import runs
from dataflow.catalog.catalog import current
from tests.support.nodes import holding
from tests.support.processes import wait_for, write

pytestmark = pytest.mark.usefixtures("project")
DAY = {"day": Param(date, required=True)}
MAY_2, MAY_3 = {"day": "2016-05-02"}, {"day": date(2016, 5, 3)}


def shown(**values):
    return [{name: repr(value) for name, value in values.items()}]


def of_the_day(day):
    if day.day == 13:
        raise ValueError("unlucky")
    return [{"n": day.day}]


def times(record, factor):
    return {"n": record["n"] * factor}


class Plus(RecordNode):
    def compute_record(self, record, more):
        return {"n": record["n"] + more}


def daily(path="in/{day:%Y/%m%d}.jsonl", **options):
    target = FileNode.create("raw", path=path) if path else DataNode.create("raw")
    return FunctionNode.create("fetch", function=of_the_day, params=DAY, data_node_id=target, **options)


def copy(name, source, path=None, **options):
    options |= {"data_node_id": FileNode.create(name, path=path)} if path else {}
    return WhereNode.create(name, dependency_ids=[source], where={"n": {">": 0}}, **options)


def states(run):
    return [step.state for step in run.steps.values()]


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (str, "a:b..c", "a:b..c"),
        (str, "", ""),
        (int, "-7", -7),
        (float, 2, 2.0),
        (bool, "False", False),
        (date, "2016-05-02", date(2016, 5, 2)),
        (datetime, "2016-05-02T09:00+09:00", datetime(2016, 5, 2, tzinfo=UTC)),
        (datetime, datetime(2016, 5, 2), datetime(2016, 5, 2, tzinfo=UTC)),
        (int, None, None),
    ],
)
def test_a_value_arrives_in_its_type(kind, given, value):
    assert FunctionNode.create("f", function=shown, params={"x": Param(kind)}).preview(params={"x": given}) == [
        {"x": repr(value)}
    ]


def test_a_default_of_yesterday_is_read_at_each_run():
    before = date.today()
    FunctionNode.create("f", function=of_the_day, params={"day": Param(date, default="yesterday")})
    param = dataflow.compute_node("f").params["day"]
    assert param == Param(date, default="yesterday")
    assert before <= param.value("day", None) + timedelta(1) <= date.today()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({}, 'parameter "day" is missing'),
        ({"day": "2016-13-01"}, '"day" must be a date'),
        ({"day": datetime(2016, 5, 2, 7)}, "must be a date"),
        ({**MAY_2, "dya": 1}, 'Did you mean "day"'),
        ({"day": "2016-05-02..2016-05-01"}, "forwards"),
        ({"day": "0001-01-01..9999-01-01"}, "10,000"),
        ({"day": "open sesame"}, "secret"),
        ("day:2016-05-02", "must be a dict"),
    ],
)
def test_a_wrong_value_fails_before_anything_runs(params, message, monkeypatch):
    monkeypatch.setenv("DATAFLOW_SECRET_DOOR", "open sesame")
    with pytest.raises(UsageError, match=message):
        dataflow.compute(FunctionNode.create("first", function=shown), daily(), params=params)
    assert runs.recent(current(), 1) == []


@pytest.mark.parametrize(
    ("params", "message"),
    [
        (lambda: {"day": date}, "must look like"),
        (lambda: {"state": Param(int)}, "cannot name"),
        (lambda: {"day": Param(list)}, "type is one of"),
        (lambda: {"day": Param(date, default="soon")}, "default must be a date"),
        (lambda: {"day": Param(date, required=True, default="today")}, "no default"),
        (lambda: {"dya": Param(date)}, "missing a required argument: 'day'"),
    ],
)
def test_a_wrong_declaration_fails_at_create(params, message):
    with pytest.raises(UsageError, match=message):
        FunctionNode.create("f", function=of_the_day, params=params())


def test_a_value_reaches_the_ancestors_that_declare_it_and_makes_only_them_stale():
    plain = copy("plain", holding("numbers", [{"n": 1}]))
    factor = {"factor": Param(int, default=2)}
    scaled = MapNode.create("scaled", dependency_ids=[plain], function=times, params=factor, timeout=60)
    last = Plus.create("last", dependency_ids=[scaled], params={"more": Param(int, default=1)})
    last.compute()
    assert not last.is_stale({"factor": "2"})
    run = last.compute(False, False, {"factor": 10}, 1)
    assert (states(run), last.all()) == (["fresh", "computed", "computed"], [{"n": 11}])
    assert run.steps["scaled"].reasons == ["its parameter factor changed"]
    assert [step.params for step in run.steps.values()] == [{}, {"factor": "10"}, {"more": "1"}]


def test_each_path_is_fresh_on_its_own():
    last = copy("last", copy("out", daily(), "out/{day}.csv"))
    assert [states(last.compute(params=day)) for day in (MAY_2, MAY_3)] == [["computed"] * 3] * 2
    run = last.compute(params=MAY_2)
    assert (states(run), run.steps["last"].reasons) == (["fresh", "fresh", "computed"], ['its input "out" changed'])
    out = dataflow.compute_node("out")
    assert (last.all(), out.all(), out.at(**MAY_3).all()) == ([{"n": 2}], [{"n": 2}], [{"n": 3}])
    assert dataflow.query("FROM out") == [{"n": 2}]
    Path("in/2016/0503.jsonl").unlink()
    assert (out.is_stale(MAY_2), out.is_stale(MAY_3)) == (False, True)
    assert states(out.at(**MAY_3).compute()) == ["computed", "fresh"]
    with pytest.raises(UsageError, match="one value"):
        out.at(**MAY_3).compute(params=MAY_2)
    with pytest.raises(UsageError, match="Edit the node itself"):
        out.at(**MAY_3).save()
    with pytest.raises(UsageError, match="only a file"):
        last.at(**MAY_3)


def test_code_reads_the_file_of_its_own_run():
    write("2.jsonl", '{"n": 2}')
    source = FileNode.create("source", path="{n}.jsonl")

    @dataflow.node(source, params={"n": Param(int, required=True)})
    def both(file):
        return [{"name": Path(file.path).name, "n": file.find()["n"] + dataflow.data_node("source").find()["n"]}]

    with pytest.raises(UsageError, match="Say which file"):
        source.all()
    assert both.preview(params={"n": 2}) == [{"name": "2.jsonl", "n": 4}]
    with pytest.raises(ComputeError, match=r"3\.jsonl, which matches no file"):
        both.compute(params={"n": 3})


def test_only_and_accept_work_on_one_value():
    out = copy("out", daily(), "out/{day}.csv")
    out.compute(params={"day": "2016-05-02..2016-05-03"})
    out.where = {"n": {">": 1}}
    out.save().accept(MAY_2)
    assert [states(out.compute(only=True, params=day)) for day in (MAY_2, MAY_3)] == [["fresh"], ["computed"]]


@pytest.mark.parametrize("value", ["../up", "/etc/x", "..", ".", "", "*", "a?", "[ab]", "a\0b"])
def test_a_value_stays_one_name_in_a_path(value):
    source = FileNode.create("source", path="in/{name}/a.csv", params={"name": Param(str)})
    with pytest.raises(UsageError, match="parameter"):
        copy("out", source).compute(params={"name": value})


def test_a_path_with_an_undeclared_name_is_refused_unless_it_exists_as_spelt():
    write("{draft}/a.csv", "n\n1\n")
    assert states(copy("a", FileNode.create("source", path="{draft}/a.csv")).compute()) == ["computed"]
    with pytest.raises(UsageError, match=r"holds \{dya\}, which no node declares"):
        daily("{dya}.csv").compute(params=MAY_2)


def test_a_backfill_goes_past_a_failure_and_repeats_only_that_day():
    fetch, week = daily(), {"day": "2016-05-12..2016-05-14"}
    assert list(fetch.plan(params=week).steps) == [f"fetch[day:2016-05-{day}]" for day in (12, 13, 14)]
    for good in ("computed", "fresh"):
        with pytest.raises(ComputeError, match=r"day:2016-05-13: .*unlucky") as raised:
            fetch.compute(params=week)
        assert states(raised.value.run) == [good, "failed", good]


def test_a_backfill_may_pass_through_a_replaced_target_into_one_that_accumulates():
    out = copy("out", daily(None), data_node_id=UpsertNode.create("days", index_key="n"))
    out.compute(params={"day": "2016-04-30..2016-05-02"})
    assert out.all() == [{"n": 30}, {"n": 1}, {"n": 2}]


@pytest.mark.parametrize("path", [None, "out.csv", "{day:%Y-%m}.csv"])
def test_a_backfill_is_refused_where_a_day_would_replace_the_last(path):
    with pytest.raises(UsageError, match=r'"out".*day:2016-05-02 would replace that for day:2016-05-01'):
        copy("out", daily(), path).compute(params={"day": "2016-05-01..2016-05-07"})
    assert not Path("in").exists()


def test_a_backfill_looks_past_a_node_that_only_prints():
    days = {"day": "2016-05-01..2016-05-02"}
    out = copy("out", daily(), "{day}.csv")
    printing = dataflow.CommandNode.create("print", command=["cat", "{input}"], dependency_ids=[out])
    assert len(printing.plan(params=days).steps) == 6
    copy("out", "fetch", "out.csv")
    with pytest.raises(UsageError, match=r'"out".*would replace'):
        printing.compute(params=days)


def test_a_run_for_another_day_waits_until_a_shared_target_has_been_read(caplog):
    out = copy("out", daily(None), "{day}.csv")
    other = threading.Thread(target=out.compute, kwargs={"params": MAY_3})

    def interrupt(event):
        if not other.ident:
            other.start()
            wait_for(lambda: "waiting for" in caplog.text or not other.is_alive())

    remove = dataflow.on("finished", interrupt)
    with caplog.at_level("INFO", "dataflow"):
        out.compute(params=MAY_2)
        assert "waiting for" in caplog.text
        other.join()
    remove()
    assert [out.at(**day).all() for day in (MAY_2, MAY_3)] == [[{"n": 2}], [{"n": 3}]]


def test_sql_takes_values_and_leaves_other_colons_alone():
    holding("orders", [{"at": datetime(2016, 5, day, 7), "l": [1, 2], "n": 1} for day in (2, 3)])
    query = """SELECT ':day' AS a, l[1:n] AS b, l[:n] AS c, {'k':n} AS d, 1-:limit AS e, :day::text AS f -- :none
               FROM orders WHERE "at"::date=:day LIMIT -:limit"""
    node = SqlQueryNode.create("q", query=query, params={**DAY, "limit": Param(int, default=-5)})
    node.compute(params=MAY_2)
    assert node.all() == [{"a": ":day", "b": [1], "c": [1], "d": {"k": 1}, "e": 6, "f": "2016-05-02"}]
    with pytest.raises(UsageError, match=r':dya, which is not one of its parameters. Did you mean "day"'):
        SqlQueryNode.create("q", query="SELECT :dya", params=DAY)


def test_the_command_line_takes_and_shows_parameters(run):
    write(
        "flow.py",
        """
        from datetime import date
        import dataflow

        @dataflow.node(params={"day": dataflow.Param(date, required=True)},
                       data_node_id=dataflow.FileNode.create("file", path="{day}.csv"))
        def fetch(day):
            return [{"n": 1 / (day.day - 1)}]
        """,
    )
    done = run("compute", "-f", "flow.py", "fetch", "-p", "day:2016-05-01", status=1)
    [last] = runs.recent(current(), 1)
    assert "created" in done.stderr
    assert all(last["id"] in line for line in (done.stderr + run("logs", "last").stdout).splitlines())
    table = run("compute", "fetch", "-p", "day:2016-05-02..2016-05-03").stdout.splitlines()
    assert [line.split()[:3] for line in table[1:]] == [["fetch", f"day:2016-05-0{n}", "computed"] for n in (2, 3)]
    shown = json.loads(run("show", "fetch", "--json").stdout)
    assert (shown["state"], shown["params"], shown["count"]) == ("fresh", {"day": "2016-05-03"}, 1)
    assert json.loads(run("head", "fetch", "-p", "day:2016-05-02", "--json").stdout) == [{"n": 1}]
    assert "NAME:VALUE" in run("plan", "fetch", "-p", "day=2016-05-02", status=2).stderr


def test_a_node_that_declares_the_day_appends_each_even_if_two_give_the_same_records():
    orders = holding("orders", [{"day": day, "item": "tea"} for day in (2, 3)])
    daily = SqlQueryNode.create("daily", query=f"SELECT item FROM {orders.name} WHERE day = day(:day)", params=DAY)
    sold = MapNode.create("sold", dependency_ids=[daily], function=lambda sale: sale, write="append", params=DAY)
    sold.compute(params={"day": "2016-05-02..2016-05-03"})
    assert sold.count() == 2
    assert not sold.is_stale(MAY_3)

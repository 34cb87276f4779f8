import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from mongoengine import IntField

from dataflow import CodeError, DataNode, JoinNode, MapNode, RuntimeQueryNode, SqlQueryNode, UsageError

pytestmark = pytest.mark.usefixtures("project")


class Numbers(RuntimeQueryNode):
    up_to = IntField(default=3)

    def records(self):
        with open("calls", "a") as calls:
            calls.write(".")
        return ({"n": n} for n in range(self.up_to))


def doubled(record):
    return {"n": record["n"] * 2}


def calls():
    return len(Path("calls").read_text())


def test_each_read_makes_the_records_once():
    node = Numbers.create("numbers", up_to=5)
    assert node.all({"n": {">": 1}}, sort={"n": -1}, limit=2) == [{"n": 4}, {"n": 3}]
    assert (node.count(), node.to_arrow().num_rows, calls()) == (5, 5, 3)
    assert node.page(size=3, cursor=node.page(size=3).cursor) == ([{"n": 3}, {"n": 4}], None)


def test_it_feeds_every_shape_with_one_call_each():
    node = Numbers.create("numbers", up_to=500)
    shapes = [
        MapNode.create("map", dependency_ids=[node], function=doubled),
        JoinNode.create("join", dependency_ids=[node, node], key1="n", key2="n"),
        SqlQueryNode.create("sql", query="SELECT n FROM numbers WHERE n < 2 ORDER BY n"),
    ]
    for shape in shapes:
        shape.compute(jobs=2)
    assert [[each["n"] for each in shape] for shape in shapes] == [list(range(0, 1000, 2)), list(range(500)), [0, 1]]
    assert calls() == 3
    assert all(shape.is_stale() for shape in shapes)


def test_the_defining_process_runs_the_live_class_which_may_read_any_node():
    other, extra = DataNode.create("other"), []
    other.add([{"n": 1}])

    class Both(RuntimeQueryNode):
        def records(self):
            return other.all() + extra

    node = Both.create("both")
    extra.append({"n": 2, "at": datetime(2024, 1, 1)})
    assert node.all() == [{"n": 1}, {"n": 2, "at": datetime(2024, 1, 1, tzinfo=UTC)}]
    extra.clear()  # or the exit would store a new copy, on a server that has stopped


def test_a_class_from_a_script_works_from_cron_and_listing_never_runs_it(run, project):
    script = """
import dataflow
class Rates(dataflow.RuntimeQueryNode):
    def records(self):
        open("calls", "a").write(".")
        return [{"rate": RATE}]
dataflow.WhereNode.create("kept", dependency_ids=[Rates.create("rates")], where={"rate": 2})
RATE = 2
"""
    Path("define.py").write_text(script)
    subprocess.run([sys.executable, "define.py"], check=True)
    assert "Rates" in run("ls").stdout
    assert "def records" in run("show", "rates").stdout
    assert not Path("calls").exists()
    Path("elsewhere").mkdir()
    run("compute", "kept", cwd="elsewhere")
    assert (DataNode.find_by(name="kept").all(), calls()) == ([{"rate": 2}], 1)


def test_mistakes_are_named():
    class Broken(RuntimeQueryNode):
        def records(self):
            yield {"n": 1 / 0}

    with pytest.raises(CodeError, match=r'"broken": its records\(\) raised ZeroDivisionError'):
        Broken.create("broken").all()
    with pytest.raises(UsageError, match="must define records"):
        RuntimeQueryNode.create("bare")
    with pytest.raises(UsageError, match="none can be written"):
        Numbers.create("numbers").add([{"n": 1}])

import json
import os
import pty
import re
import subprocess
from importlib.metadata import version

import pytest

from dataflow import DataNode
from dataflow.cli.arguments import parser
from tests.support.processes import COMMAND, write

PIPELINE = """
import time, dataflow

@dataflow.map("orders")
def dollars(order):
    return {**order, "dollars": 100 / order["cents"]}

dataflow.SqlQueryNode.create("total", query="SELECT sum(dollars) AS dollars FROM dollars")
"""


@pytest.fixture
def pipeline(run):
    write("orders.csv", "id,cents,zip\n1,50,00742\n2,25,01000\n")
    write("pipeline.py", PIPELINE)
    assert "imported 2 records" in run("import", "shop.orders", "orders.csv").stderr


def words(text):
    return [line.split() for line in text.splitlines()]


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    process = subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=environment)
    with process, open(ours, "rb", 0) as screen:
        os.close(theirs)
        try:
            while data := screen.read(65536):
                shown += data
        except OSError:  # how Linux says that the other end has closed
            pass
    return shown.decode()


def test_a_pipeline_from_import_to_export(pipeline, run, project, chosen_server):
    assert " ".join(words(run("plan", "-f", "pipeline.py", "total").stdout)[1]) == "dollars stale it has never run full"
    done = run("compute", "total")
    assert ("uses mongodb://" if chosen_server else "uses the embedded server") in done.stderr
    assert [row[:4] for row in words(done.stdout)[1:]] == [
        ["dollars", "orders", "computed", "2"],
        ["total", "dollars", "computed", "1"],
    ]
    quiet = run("-q", "compute", "--all")
    assert quiet.stdout == quiet.stderr == ""
    assert {node["name"]: node["state"] for node in json.loads(run("ls", "--json").stdout)} == {
        "orders": "source",
        "dollars": "fresh",
        "total": "fresh",
    }
    assert json.loads(run("head", "orders", "-n", "1", "--json").stdout) == [{"id": 1, "cents": 50, "zip": "00742"}]
    assert words(run("query", "FROM total").stdout) == [["dollars"], ["6.0"]]
    assert json.loads(run("query", "FROM total WHERE false", "--format", "json").stdout) == []
    shown = run("show", "dollars").stdout
    assert "def dollars(order):" in shown
    assert ["zip", "string", "0%"] in words(shown)
    run("export", "total", "total.jsonl")
    assert json.loads((project / "total.jsonl").read_text()) == {"dollars": 6}
    assert 'needed by "total"' in run("rm", "dollars", status=2).stderr
    run("rm", "total", "--drop-data")
    assert DataNode.find_by(name="total").count() == 0


def test_a_failure_gives_status_1_and_can_be_found_in_the_history(pipeline, run):
    DataNode.find_by(name="orders").add([{"id": 3, "cents": 0}])
    done = run("compute", "-q", "-f", "pipeline.py", "total", status=1)
    assert done.stdout == ""
    assert re.search(
        r"""(?s)^\S+ error: map "dollars": ZeroDivisionError.*'id': 3.*pipeline\.py", line 6""", done.stderr
    )
    [last] = json.loads(run("runs", "--json").stdout)
    assert (last["state"], [step["state"] for step in last["steps"]]) == ("failed", ["failed", "blocked"])
    assert "ZeroDivisionError" in run("logs", last["id"]).stdout
    assert words(run("ls").stdout)[2][:3] == ["dollars", "MapNode", "failed"]
    lines = [json.loads(line) for line in run("compute", "total", "--log-format", "json", status=1).stderr.splitlines()]
    assert len({line["run"] for line in lines}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compute", "ordres"], 'Did you mean "orders"'),
        (["compute"], "pass --all"),
        (["compute", "orders", "-j", "0"], "whole number"),
        (["compute", "-f", "nothing.py", "--all"], "no file"),
        (["import", "other", "nothing.csv"], "nothing.csv"),
        (["query", "SELECT nothing FROM orders"], "nothing"),
        (["logs", "nothing"], "fits no run"),
        (["-C", "nowhere", "ls"], "cannot work in"),
    ],
)
def test_a_wrong_call_gives_status_2(project, run, arguments, message):
    DataNode.create("orders").add([{"id": 1}])
    done = run(*arguments, status=2)
    assert (message in done.stderr, "Traceback" in done.stderr, done.stdout) == (True, False, "")
    assert [node.name for node in DataNode.objects] == ["orders"]


def test_listing_runs_no_code_but_notices_an_edit(pipeline, run, project):
    run("compute", "-f", "pipeline.py", "dollars")
    write("pipeline.py", f"open('ran', 'w')\n# a comment\n{PIPELINE}")
    assert "dollars: MapNode, fresh" in run("show", "dollars").stdout
    write("pipeline.py", f"open('ran', 'w')\n{PIPELINE.replace('100', '200')}")
    assert "because: its code changed" in run("show", "dollars").stdout
    assert not (project / "ran").exists()


def test_a_terminal_gets_progress_bars_and_a_hundred_rows_as_text(project):
    DataNode.create("numbers").add({"n": n, "text": "\x1b[2J"} for n in range(150))
    write("slow.py", "import time, dataflow\n@dataflow.node()\ndef slow():\n    time.sleep(0.5)\n    return []")
    assert "━" in on_terminal("compute", "-f", "slow.py", "slow")
    shown = on_terminal("query", "FROM numbers")
    assert (shown.count("\\x1b[2J"), "\x1b[2J" in shown, "first 100 rows" in shown) == (100, False, True)


def test_every_command_is_documented(request):
    page = (request.config.rootpath / "docs" / "commands.md").read_text()
    commands = re.findall(r"^    (\w+)", parser().format_help(), re.MULTILINE)
    assert len(commands) >= 14
    assert [name for name in commands if f"`{name}" not in page] == []


def test_the_version_is_that_of_the_installed_package(run):
    assert run("--version").stdout == f"dataflow {version('dataflow-graph')}\n"


def test_a_type_for_every_column_cannot_stand_beside_a_columns_own(run, project):
    (project / "a.csv").write_text("n,zip\n1,2\n")
    assert "Give it alone" in run("import", "a", "a.csv", "--type", "string", "--type", "n:integer", status=2).stderr
    run("import", "a", "a.csv", "--type", "string")
    assert json.loads(run("head", "a", "--json").stdout) == [{"n": "1", "zip": "2"}]


def test_an_import_names_the_flags_that_would_settle_it(run, project):
    (project / "a.csv").write_text("the day\tn\n01/02/2024\t1\n")
    said = run("import", "a", "a.csv", status=1).stderr
    assert '--date-order "dmy" if' in said
    assert "--type 'the day:string' to" in said
    run("import", "a", "a.csv", "--date-order", "dmy", "--separator", "\\t")

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import dataflow
from dataflow import UsageError
from dataflow.workflows import schedules
from dataflow.workflows.dig import packing, projects
from tests.support.processes import wait_for, write

EXAMPLES = Path(__file__).parents[3] / "examples"
DAILY = "schedule:\n  daily>: 07:00:00\n+a:\n  echo>: hi\n"


def counts():
    return [dataflow.data_node(name).count() for name in ("daily_open", "monthly_open")]


def test_nasdaq_runs_now_and_once_pushed_fires_at_0700_without_its_folder(call, at, public_data):
    shutil.copytree(EXAMPLES / "stocks", "stocks")
    dataflow.DataNode.create("nasdaq", db_name="market").import_file(public_data / "stocks" / "nasdaq.csv")
    assert [
        step["rows_written"] for step in json.loads(call("run", "stocks/nasdaq.dig", "--json").stdout)["steps"]
    ] == [
        504,
        24,
    ]
    shown = call("show", "daily_open").stdout
    assert "records: 504" in shown and "the workflow stocks/nasdaq" in shown and "\ntime " in shown
    for name in ("daily_open", "monthly_open"):
        dataflow.data_node(name).clear()
    at("2016-05-02T06:59:59Z")
    assert "no scheduler is running" in call("push", "stocks").stderr
    shutil.rmtree("stocks")
    assert "daily>: 07:00:00  2016-05-02 07:00:00 UTC" in call("workflows").stdout
    assert call("workflows", "stocks", "nasdaq").stdout == (EXAMPLES / "stocks" / "nasdaq.dig").read_text()
    call("scheduler", "--once")
    assert counts() == [0, 0]
    at("2016-05-02T07:00:00Z")
    assert "the session is 2016-05-02T00:00:00+00:00" in call("scheduler", "--once").stderr
    assert counts() == [504, 24]


def test_the_example_runs(project):
    shutil.copytree(EXAMPLES, "examples", ignore=shutil.ignore_patterns(".dataflow"))
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert "succeeded" in subprocess.check_output(["bash", "examples/stocks.sh"], env=environment, text=True)
    assert counts() == [522, 24]


def test_a_pushed_workflow_runs_by_name_with_its_scripts_and_parameters(call, project):
    write("p/bin/note", f'#!/bin/sh\necho "$1" > {project}/note')
    Path("p/bin/note").chmod(0o755)
    write("p/main.dig", "+a:\n  call>: part")
    write("p/part.dig", "+b:\n  sh>: bin/note ${word}")
    assert '"word" is not set' in call("push", "p", status=2).stderr
    projects.push(Path("p"), params={"word": "hi"})
    shutil.rmtree("p")
    call("run", "p/main")
    assert Path("note").read_text() == "hi\n"


def test_a_pushed_workflow_goes_on_where_its_stopped_scheduler_left_it(start, call, at, project):
    tasks = "+a:\n  sh>: echo a | tee kept >> ${home}/notes\n+b:\n  sh>: cat kept >> ${home}/notes; "
    write("p/a.dig", DAILY.split("+")[0] + tasks + "[ -e ${home}/go ] || sleep 600")
    write("notes", "")
    at("2016-05-02")
    projects.push(Path("p"), params={"home": str(project)})
    at("2016-05-02T07:00")
    first = start("scheduler")
    wait_for(lambda: Path("notes").read_text() == "a\na\n")
    first.terminate()
    assert first.wait(60) == 0
    write("go", "")
    assert "1 of its tasks have finished before" in call("scheduler", "--once").stderr
    assert Path("notes").read_text() == "a\na\na\n"


def test_a_new_revision_replaces_the_schedules_and_a_wrong_one_changes_nothing(project):
    write("p/a.dig", DAILY)
    write("p/b.dig", DAILY + "_export:\n  !include : config.dig")
    write("p/config.dig", "colour: red")
    projects.push(Path("p"))
    write("p/a.dig", DAILY + "+b:\n  mail>: x")
    with pytest.raises(UsageError, match=r"a\.dig, line 6"):
        projects.push(Path("p"))
    assert [each["name"] for each in schedules.listed()] == ["p/a", "p/b"]
    Path("p/a.dig").unlink()
    projects.push(Path("p"))
    assert [(each["name"], each["revision"]) for each in projects.listed()] == [("b", 2)]
    assert [each["name"] for each in schedules.listed()] == ["p/b"]
    write("other/p/c.dig", DAILY)
    with pytest.raises(UsageError, match="was pushed from"):
        projects.push(Path("other/p"))
    projects.remove("p")
    assert projects.listed() == schedules.listed() == []


def test_files_that_hold_secrets_stay_behind(project):
    for name in ["a.dig", "q/a.sql", "dataflow.toml", ".env", ".git/config", "q/id_rsa", "secrets.yml", "v/pyvenv.cfg"]:
        write(f"p/{name}", "")
    Path("p/settings").symlink_to(".env")
    assert zipfile.ZipFile(io.BytesIO(packing.pack(project / "p"))).namelist() == ["a.dig", "q/a.sql"]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda file: file.write_text("\nkey = 'hunter2hunter2'"), "file, line 2: it holds the secret"),
        (lambda file: file.write_text("mysql://me:hunter3@db/x"), "a URL's password"),
        (lambda file: file.symlink_to("../outside"), "outside the project"),
        (lambda file: file.write_bytes(bytes(packing.MOST_BYTES)), "Keep data out"),
    ],
)
def test_a_secret_a_link_to_the_outside_and_bulk_are_refused(project, monkeypatch, make, message):
    monkeypatch.setenv("DATAFLOW_SECRET_KEY", "hunter2hunter2")
    write("outside", "private")
    write("p/a.dig", DAILY)
    make(Path("p/file"))
    with pytest.raises(UsageError, match=message) as raised:
        projects.push(Path("p"))
    assert "hunter" not in str(raised.value) and projects.listed() == []

"""The example package, laid out on the path as an installer leaves it."""

import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import pytest

from dataflow import DataNode, FileNode, UsageError
from tests.support.processes import python, write

PACKAGE = Path(__file__).parents[1] / "examples" / "plugin"
NODES = """
    import dataflow
    log = dataflow.FileNode.create("log", path="app.logfmt")
    out = dataflow.DataNode.create("out", db_backend="sqlite", connection="local")
    dataflow.MapReduceNode.create(
        "levels", dependency_ids=[log], data_node_id=out, map=lambda r: [(r["level"], 1)], reduce=lambda _, ns: sum(ns)
    )
"""


def install(name, groups):
    write(f"site/{name}-1.0.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    sections = (f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups.items())
    write(f"site/{name}-1.0.dist-info/entry_points.txt", "".join(sections))


@pytest.fixture
def installed(project, monkeypatch):
    install("dataflow_extras", tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["entry-points"])
    shutil.copy(PACKAGE / "dataflow_extras.py", "site")
    monkeypatch.setenv("PYTHONPATH", str(project / "site"), prepend=":")
    monkeypatch.setenv("DATAFLOW_CONNECTION_LOCAL", str(project / "local.db"))


def test_a_package_adds_a_format_and_a_store(installed, run):
    write("app.logfmt", 'level=info message="signed in"\nlevel=error\n' * 100)
    write("nodes.py", NODES)
    assert "computed" in run("compute", "-f", "nodes.py", "levels", "-j", 2).stdout
    assert "fresh" in run("compute", "levels").stdout
    assert json.loads(run("query", "SELECT sum(value) AS n FROM out", "--format", "json").stdout) == [{"n": 200}]
    with closing(sqlite3.connect("local.db")) as db, db:
        [(text,)] = db.execute("SELECT records FROM datasets")
        assert {record["_id"]: record["value"] for record in json.loads(text)} == {"info": 100, "error": 100}
        db.execute("""UPDATE datasets SET records = '[{"mine": 1}]'""")
    assert "did not write" in run("compute", "levels", status=1).stderr
    run("compute", "levels", "--adopt")
    with open("app.logfmt", "a") as file:
        file.write("broken\n")
    assert "app.logfmt: line 201: expected name=value" in run("compute", "levels", status=1).stderr


def test_faults_of_a_package_are_named(installed):
    groups = {"dataflow.formats": {"gone": "absent:X", "odd": "json:loads"}}
    install("faulty", groups | {"dataflow.stores": {"odd": "json:loads", "lossy": "lossy:Lossy"}})
    write(
        "site/lossy.py",
        """
        from dataflow_extras import SqliteStore
        class Lossy(SqliteStore):
            def replace(self, dataset, records):
                super().replace(dataset, [{"n": round(record["n"])} for record in records])
        """,
    )
    write(
        "program.py",
        """
        from dataflow import *
        local = DataNode.create("local", db_backend="sqlite", connection="local")
        for call in [
            lambda: FileNode.create("f", path="a.log", format="gone"),
            lambda: FileNode.create("f", path="a.odd"),
            lambda: DataNode.create("d", db_backend="odd"),
            lambda: DataNode.create("d", db_backend="sqlite").all(),
            lambda: DataNode.create("i", db_backend="sqlite", connection="local", indexes=[{"key": "a"}]),
            lambda: DataNode.create("l", db_backend="lossy", connection="local").add([{"n": 1.5}]),
            lambda: local.add([{"n": b""}]),
            lambda: local.add([{"n": 1}]) and local.add([{"n": 2}]),
        ]:
            try:
                call()
            except DataflowError as error:
                print(error)
        print(local.all(), local.clear(), local.all())
        """,
    )
    expected = [
        "absent:X, which cannot be loaded",
        "must name a dataflow.extending.Format",
        "must name a subclass",
        "Set DATAFLOW_SQLITE_URL",
        "has no `indexes`",
        "Lossy does not give back",
        "SqliteStore failed: TypeError",
        "cannot be changed in place",
        "[{'n': 1}] 1 []",
    ]
    for line, words in zip(python("program.py").stdout.splitlines(), expected, strict=True):
        assert words in line


def test_without_the_package_its_names_are_refused(project):
    with pytest.raises(UsageError, match="install its package"):
        DataNode.create("out", db_backend="sqlite")
    with pytest.raises(UsageError, match="Install the package"):
        FileNode.create("log", path="a.log", format="logfmt")

"""A catalog or an archive of a newer format is refused, and nothing is written."""

import re
import shutil
import zipfile
from pathlib import Path

import pytest

import dataflow
from dataflow import DataNode, EventLogger, ServerError, WhereNode
from dataflow.catalog import catalog
from dataflow.cli.arguments import parser
from dataflow.nodes import archive_layout
from tests.stored.commands import commands
from tests.support.processes import write

ARCHIVE = Path(__file__).with_name("format_1") / "archive.zip"
REFUSAL = f"has format {catalog.FORMAT + 1}, and this dataflow reads format {catalog.FORMAT}. Upgrade dataflow."
CALLS = [
    *(f"{name} paid" for name in ("compute", "plan", "accept", "verify", "show", "head", "queue", "graph")),
    *("compute -f nodes.py paid", "ls", "rm paid --drop-data", "query FROM/**/orders", "import orders orders.csv"),
    *("export orders out.csv", "dump paid out.zip", "restore archive.zip", "run flows/a.dig", "push flows"),
    *("workflows", "schedule", "schedule paid @daily", "queue", "scheduler --once", "scheduler", "runs", "logs last"),
    *("gc", "ui"),
]


@pytest.fixture
def newer(project, mongo, monkeypatch):
    """Nodes of a catalog that a later dataflow has since upgraded. Afterwards, checks that nothing was written."""
    monkeypatch.setenv("DATAFLOW_URL", catalog.current().url.replace("/?", "/newer?"))
    monkeypatch.setattr(catalog, "_opened", {})
    orders = DataNode.create("orders")
    orders.add([{"id": 1}])
    paid = WhereNode.create("paid", dependency_ids=[orders], where={"id": 1})
    write("orders.csv", "id\n2\n")
    write("nodes.py", "import dataflow\ndataflow.DataNode.create('more')\n")
    write("flows/a.dig", "+a:\n  sh>: touch ran\n")
    shutil.copy(ARCHIVE, project)
    catalog._opened.clear()  # as in a new process
    mongo.newer["dataflow.meta"].update_one({"_id": "format"}, {"$inc": {"version": 1}})

    def everything():
        # The oplog has each write to any database. `config` is the server's own.
        last = mongo.local["oplog.rs"].find_one(
            {"op": {"$ne": "n"}, "ns": {"$not": re.compile(r"^config\.")}}, sort=[("$natural", -1)]
        )
        return last, {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    before = everything()
    assert before[0]["ns"] == "newer.dataflow.meta"
    yield orders, paid
    assert everything() == before


@pytest.mark.usefixtures("newer")
def test_every_command_refuses_a_newer_catalog():
    listed = re.findall(r"^    (\w+)", parser().format_help(), re.MULTILINE)
    assert set(listed) - {"console", "server"} == {call.split()[0] for call in CALLS}
    done = commands(*map(str.split, CALLS))
    assert [each for each in done if each["status"] != 1 or REFUSAL not in each["err"] or each["out"]] == []


def test_the_library_refuses_a_newer_catalog(newer):
    orders, paid = newer
    events = EventLogger("events", timeout=0.2)
    for call in [
        *(orders.all, orders.count, orders.clear, orders.info, orders.save, orders.reload, orders.delete),
        *(paid.compute, paid.plan, paid.is_stale, paid.preview, paid.accept, paid.verify),
        lambda: orders.add([{"id": 2}]),
        lambda: orders.import_file("orders.csv"),
        lambda: orders.export_file("out.csv"),
        lambda: DataNode.create("more"),
        lambda: DataNode.find_by(name="orders"),
        lambda: dataflow.data_node("orders"),
        lambda: dataflow.compute_node("paid"),
        lambda: dataflow.query("FROM orders"),
        lambda: dataflow.dump(paid, "out.zip"),
        lambda: dataflow.restore("archive.zip"),
    ]:
        with pytest.raises(ServerError, match=REFUSAL):
            call()
    events.post("login", {})  # kept on disk, as in an outage
    with pytest.raises(ServerError, match="1 event is kept"):
        events.close()


def test_a_newer_archive_is_refused(project):
    with zipfile.ZipFile("newer.zip", "w") as archive:
        archive.writestr("manifest.json", f'{{"format": {archive_layout.FORMAT + 1}}}')
    with pytest.raises(dataflow.DataError, match="Upgrade dataflow"):
        dataflow.restore("newer.zip")

import os
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from uuid import UUID

import bson
import pytest
from bson import ObjectId

import dataflow
from dataflow import (
    DataError,
    DataflowError,
    DataNode,
    FileNode,
    FunctionNode,
    MapNode,
    ReadOnlyDataNode,
    SqlQueryNode,
    UpsertNode,
    UsageError,
)
from dataflow.catalog.catalog import current
from dataflow.checks import References
from dataflow.nodes import archive_layout as archive
from dataflow.records.extended_json import from_json, to_json
from dataflow.stores.formats import packing

VALUES = [
    {"_id": "a", "id": 2**53 + 1, "f": 1.0, "nan": float("nan"), "d": Decimal("1.10"), "b": b"\0\xff", "t": "é\n"},
    {"_id": "b", "id": 2, "at": datetime(2024, 1, 1, tzinfo=UTC), "u": UUID(int=1), "o": ObjectId(bytes(12))},
    {"_id": "c", "id": 3, "nested": [{}, {"$oid": "text"}], "none": None},
]


def same(record):
    return record


def counted(orders, state):
    state["runs"] = state.get("runs", 0) + 1
    return [{"run": state["runs"]}]


def wipe(mongo):
    mongo.drop_database("main")
    current().nodes.delete_many({})


@pytest.fixture
def move(mongo, tmp_path_factory, monkeypatch):
    """Dumps a node, then goes to an empty project. Gives the archive."""

    def move(node, **options):
        file = tmp_path_factory.mktemp("archive") / "dump.zip"
        dataflow.dump(node, file, **options)
        wipe(mongo)
        monkeypatch.chdir(tmp_path_factory.mktemp("other"))
        Path("dataflow.toml").touch()
        return file

    return move


@pytest.fixture
def report(project):
    Path("in").mkdir()
    Path("in/names.csv").write_text("id,name\n2,Ann\n")
    FileNode.create("names", path="in/*.csv")
    orders = DataNode.create("orders", indexes=[{"key": "id", "unique": True}])
    orders.add(VALUES)
    MapNode.create("copy", dependency_ids=[orders], function=same, checks=[References("id", orders, "id")])
    target = FileNode.create("out", path="out/report.csv")
    query = "SELECT id, name FROM copy JOIN names USING (id)"
    node = SqlQueryNode.create("report", query=query, data_node_id=target)
    node.compute()
    return node


def edit(file, change, **members):
    """Rewrites an archive with a changed manifest, and other members."""
    with zipfile.ZipFile(file) as source:
        contents = {name: source.read(name) for name in source.namelist()}
    manifest = from_json(contents[archive.MANIFEST].decode())
    change(manifest, {entry["node"]["name"]: entry for entry in manifest["nodes"]})
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target:
        for name, data in (contents | members | {archive.MANIFEST: to_json(manifest)}).items():
            target.writestr(name, data)


def nothing_is_left(mongo):
    assert (current().nodes.count_documents({}), mongo.main.list_collection_names()) == (0, [])
    assert os.listdir() == ["dataflow.toml"]


def test_a_graph_comes_back_exact_stale_and_computable(report, move):
    DataNode.create("unrelated")
    assert len(dataflow.restore(move(report))) == 6
    orders, restored = dataflow.data_node("orders"), dataflow.compute_node("report")
    assert repr(orders.all()) == repr(dataflow.data_node("copy").all()) == repr(VALUES)
    assert {"key": "id", "unique": True} in orders.info()["indexes"]
    assert (Path("out/report.csv").read_text(), restored.is_stale()) == ("id,name\n2,Ann\n", True)
    Path("in/more.csv").write_text("id,name\n3,Bo\n")
    restored.compute()
    assert (restored.count(), restored.is_stale()) == (2, False)


def test_records_come_back_in_every_store(store):
    node = UpsertNode.create("prices", index_key="id", **store)
    node.add([{"id": 2, "day": date(2024, 1, 31), "price": Decimal("0.125")}, {"id": 1, "day": None, "price": None}])
    before = node.all()
    dataflow.dump(node, "prices.zip")
    node.delete(drop_data=True)
    [restored] = dataflow.restore("prices.zip")
    assert (type(restored), repr(restored.all())) == (UpsertNode, repr(before))


def test_a_date_stays_a_date():
    record = {"day": date(2024, 1, 31), "at": datetime(2024, 1, 31, 0, 0, 0, 1, UTC)}
    assert list(archive.read_records(BytesIO(archive.record_lines([record])))) == [record]


def test_state_comes_back_with_its_output_and_read_only_data_stays_out(move, mongo):
    mongo.main.theirs.insert_one({"private": 1})
    node = FunctionNode.create(
        "log", dependency_ids=[ReadOnlyDataNode.create("theirs")], function=counted, write="append"
    )
    node.compute()
    dataflow.restore(move(node))
    assert mongo.main.list_collection_names() == ["log"]
    mongo.main.theirs.insert_one({"private": 2})
    dataflow.compute("log")
    assert dataflow.data_node("log").all() == [{"run": 1}, {"run": 2}]


def test_the_commands_can_leave_the_data_out(report, run, mongo):
    run("dump", "copy", "copy.dump", "--no-data")
    wipe(mongo)
    run("restore", "copy.dump")
    assert (dataflow.compute_node("copy").dependencies[0].name, mongo.main.list_collection_names()) == ("orders", [])
    assert "overwrites none" in run("restore", "copy.dump", status=2).stderr


def test_a_file_from_outside_the_project_is_restored_inside(move, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside") / "a.csv"
    outside.write_text("id\n1\n")
    [node] = dataflow.restore(move(FileNode.create("far", path=outside)))
    assert (Path(node.path).is_relative_to(Path.cwd()), node.all()) == (True, [{"id": 1}])


def test_nothing_is_overwritten(report, move, mongo):
    file = move(report)
    mongo.main.copy.insert_one({"theirs": 1})
    with pytest.raises(UsageError, match="exists already"):
        dataflow.restore(file)
    assert mongo.main.copy.find_one({}, {"_id": 0}) == {"theirs": 1}
    mongo.main.copy.drop()
    nothing_is_left(mongo)
    Path("out").mkdir()
    Path("out/report.csv").write_text("mine")
    with pytest.raises(UsageError, match="exists already"):
        dataflow.restore(file)
    assert Path("out/report.csv").read_text() == "mine"


def test_restoring_and_listing_load_no_code(report, move, run):
    def plant(_, entries):
        stored = {"copy": b"cos\nmkdir\n(Vran\ntR.", "python": "", "sources": [], "imports": [], "missing": []}
        codes = entries["copy"]["node"]["_code"]
        codes["_class"] = codes["function"] = codes["function"] | stored

    edit(file := move(report), plant)
    dataflow.restore(file)
    run("show", "copy")
    assert not Path("ran").exists()


def test_a_bad_archive_is_refused_and_leaves_nothing(report, move, mongo, monkeypatch):
    def setting(name, **changes):
        return lambda _, entries: entries[name]["node"].update(changes)

    def writing(path):
        return lambda _, entries: entries["names"].update(files=[path])

    file = move(report)
    good = file.read_bytes()
    changes = [
        *map(writing, ["../a.csv", str(file.parent / "a.csv"), ".git/config", "in/dataflow.toml", "random.py"]),
        lambda manifest, _: manifest.update(format=archive.FORMAT + 1),
        lambda _, entries: entries["out"].update(files=["out/report.csv", "absent.csv"]),
        lambda _, entries: entries["copy"]["node"]["_code"]["function"].update(roots=1),
        setting("out", path="../report.csv"),
        setting("report", query="DROP TABLE names"),
        setting("report", data_node_id=ObjectId()),
        setting("orders", surprise=1),
        setting("orders", _cls="Node"),
        setting("orders", dataset_name="dataflow.nodes"),
    ]
    for change in changes:
        file.write_bytes(good)
        edit(file, change)
        with pytest.raises(DataflowError):
            dataflow.restore(file)
        nothing_is_left(mongo)
    member = next(name for name in zipfile.ZipFile(BytesIO(good)).namelist() if name.endswith(archive.DOCUMENTS))
    whole = bson.encode({"a": 1})
    for documents in (
        whole[:-2],
        bytes(4),
        b"\xff" * 9,
        whole.replace(b"\x10", b"\x42"),
        whole + bson.encode({"_id": 1}),
    ):
        file.write_bytes(good)
        edit(file, lambda *_: None, **{member: documents})
        with pytest.raises(DataflowError):
            dataflow.restore(file)
        nothing_is_left(mongo)
    file.write_bytes(good[:-30])
    with pytest.raises(DataError, match="damaged"):
        dataflow.restore(file)
    file.write_bytes(good)
    edit(file, lambda *_: None, padding=bytes(5_000_000))
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1_000_000)
    monkeypatch.setattr(packing, "MAX_PACKING_RATIO", 100)
    with pytest.raises(DataError, match="unpacks to more than"):
        dataflow.restore(file)


def test_a_secret_never_reaches_an_archive(project, monkeypatch):
    node = dataflow.WhereNode.create("kept", dependency_ids=[DataNode.create("a")], where={"key": "hunter2-hunter2"})
    monkeypatch.setenv("DATAFLOW_SECRET_KEY", "hunter2-hunter2")
    with pytest.raises(UsageError, match=r"hold the secret in .* DATAFLOW_SECRET_KEY"):
        dataflow.dump(node, "a.zip")
    assert os.listdir() == ["dataflow.toml"]


def test_a_dump_replaces_only_an_archive(project):
    node = DataNode.create("kept")
    (project / "kept.csv").write_text("n\n1\n")
    with pytest.raises(UsageError, match="is no archive"):
        dataflow.dump(node, "kept.csv")
    assert (project / "kept.csv").read_text() == "n\n1\n"
    assert dataflow.dump(node, "kept.zip") == dataflow.dump(node, "kept.zip") == 1

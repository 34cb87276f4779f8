import os
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

import dataflow
from dataflow import (
    ComputeError,
    DataChanged,
    DataError,
    DataNode,
    FileNode,
    FunctionNode,
    JoinNode,
    MapNode,
    NewestNode,
    UsageError,
)
from dataflow.checks import Unique

pytestmark = pytest.mark.usefixtures("project")
RECORDS = [{"id": n, "name": f"né {n}", "at": datetime(2024, 1, n + 1, 12, tzinfo=UTC)} for n in range(3)]


def same(record):
    return record


def with_process(record):
    return {**record, "process": os.getpid()}


def size_of(file):
    return [{"bytes": len(Path(file.path).read_bytes())}]


def source(text, path="in.csv", **options):
    Path(path).write_text(text)
    return FileNode.create("source", path=path, **options)


def copy(node, target=None, function=same, **options):
    into = {"data_node_id": FileNode.create("target", path=target)} if target else {}
    return MapNode.create("copy", dependency_ids=[node], function=function, **into, **options)


def stored(records=RECORDS):
    node = DataNode.create("stored")
    node.add(records, replace=True)
    return node


@pytest.mark.parametrize("name", ["a.csv", "a.tsv.gz", "a.json", "a.jsonl.zip", "a.parquet"])
def test_a_target_holds_the_records_and_then_none(name):
    node = copy(stored(), f"out/{name}")
    assert node.all() == []
    node.compute()
    assert (node.all(), node.is_stale(), os.listdir("out")) == (RECORDS, False, [name])
    stored([])
    node.compute()
    assert (node.all(), node.is_stale()) == ([], False)


def test_every_reading_method_works():
    node = source("id,team\n1,b\n2,a\n3,b\n4,\n")
    assert node.all({"team": "b"}, ["id"], {"id": -1}) == [{"id": 3}, {"id": 1}]
    assert (node.count(), node.count({"team": None}), node.find(offset=1)) == (4, 1, {"id": 2, "team": "a"})
    first, cursor = node.page(sort={"team": 1}, size=3)
    assert [record["id"] for record in first] == [4, 2, 1]
    assert node.page(sort={"team": 1}, size=3, cursor=cursor) == ([{"id": 3, "team": "b"}], None)
    assert node.to_arrow()["id"].to_pylist() == [1, 2, 3, 4]
    assert (node.info()["size"], node.infer_schema()["team"]["null_share"]) == (23, 0.25)
    assert dataflow.query("SELECT sum(id) AS total FROM source") == [{"total": 10}]
    Path("in.csv").write_text("id,team\n9,z\n")
    with pytest.raises(DataChanged):
        node.page(size=3, cursor=cursor)


def test_a_glob_reads_in_the_order_of_names_and_can_tag_records(project, monkeypatch):
    folder = project / "logs [old]"
    (folder / "2024").mkdir(parents=True)
    (folder / "b.jsonl").write_text('{"n": 2}')
    (folder / "2024" / "a.jsonl").write_text('{"n": 1}')
    monkeypatch.chdir(folder)
    node = copy(FileNode.create("logs", path="**/*.jsonl", path_key="file"))
    monkeypatch.chdir(project)
    node.compute()
    assert node.all() == [{"n": 1, "file": "2024/a.jsonl"}, {"n": 2, "file": "b.jsonl"}]
    (folder / "b.jsonl").rename(folder / "c.jsonl")
    assert node.is_stale()
    with pytest.raises(DataError, match='has a field "n" of its own'):
        FileNode.create("logs", path=folder / "*.jsonl", path_key="n").all()


def test_staleness_follows_content_and_not_the_clock():
    node = copy(source("id\n1\n"))
    node.compute()
    os.utime("in.csv", (1, 1))
    assert not node.is_stale()
    Path("in.csv").write_text("id\n2\n")
    os.utime("in.csv", (1, 1))
    assert node.is_stale()
    node.compute()
    FileNode.create("source", path="in.csv", types="string")
    assert node.is_stale()
    node.compute()
    assert node.all() == [{"id": "2"}]


def test_options_settle_an_ambiguous_file_of_any_name():
    text = "day;price\n01/02/2024;1,500\n"
    with pytest.raises(DataError, match="date_order"):
        source(text, "in.txt", format="csv").all()
    [record] = source(text, "in.txt", format="csv", date_order="dmy", decimal=",").all()
    assert (record["day"].month, record["price"]) == (2, 1.5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "a.csv", "format": "xls"}, "not a format"),
        ({"path": "a.json", "decimal": ","}, "not an option of this format"),
        ({"path": "a.csv", "date_order": "dym"}, "date_order"),
        ({"path": "out/"}, "must name a local file"),
        ({"path": "a.csv", "indexes": [{"key": "id"}]}, "no `indexes`"),
    ],
)
def test_a_mistake_fails_at_create(options, message):
    with pytest.raises(UsageError, match=message):
        FileNode.create("wrong", **options)


def test_a_source_that_matches_no_file_is_an_error():
    node = FileNode.create("nothing", path="*.csv")
    with pytest.raises(DataError, match="matches no file"):
        node.all()
    with pytest.raises(ComputeError, match="matches no file"):
        copy(node).compute()


def test_a_read_gives_one_version_or_raises():
    lines = '{"v": 1}\n' * 20_000
    records = source(lines, "in.jsonl").stream()
    next(records)
    Path("in.jsonl").write_text(lines.replace("1", "2"))
    with pytest.raises(DataChanged):
        assert all(record == {"v": 1} for record in records)


def test_a_file_that_it_did_not_write_stays_until_adopted():
    Path("out.csv").write_text("mine\n1\n")
    Path("out.csv").chmod(0o640)
    node = copy(stored(), "out.csv")
    with pytest.raises(ComputeError, match="did not write"):
        node.compute()
    node.compute(adopt=True)
    assert (node.all(), Path("out.csv").stat().st_mode & 0o777) == (RECORDS, 0o640)
    Path("out.csv").write_text("edited\n1\n")
    with pytest.raises(ComputeError, match="did not write"):
        node.compute()
    Path("out.csv").unlink()
    node.compute()
    assert node.all() == RECORDS


def test_a_failed_check_leaves_the_old_file_and_nothing_else():
    node = copy(stored(), "out/a.csv", checks=[Unique("id")])
    node.compute()
    stored(RECORDS * 2)
    with pytest.raises(ComputeError):
        node.compute()
    assert (node.all(), os.listdir("out")) == (RECORDS, ["a.csv"])


def test_workers_share_one_file_and_write_one_in_order():
    node = copy(source("id\n" + "".join(f"{n}\n" for n in range(500))), "out.jsonl", with_process)
    node.compute(jobs=2)
    records = node.all()
    assert [record["id"] for record in records] == list(range(500))
    assert len({record["process"] for record in records} - {os.getpid()}) == 2


def test_a_file_joins_a_collection():
    join = JoinNode.create("join", dependency_ids=[source("id,x\n1,a\n"), stored()], key1="id", key2="id")
    join.compute()
    assert join.all() == [{"x": "a", **RECORDS[1]}]


def test_writes_that_are_not_whole_are_refused():
    node = source("id\n1\n")
    for write in (
        lambda: node.add(RECORDS, replace=True),
        node.clear,
        lambda: node.delete(drop_data=True),
        lambda: copy(node, "out.csv", write="append"),
        lambda: copy(node, "out-*.csv"),
        lambda: copy(node, "out.png"),
    ):
        with pytest.raises(UsageError):
            write()
    assert node.all() == [{"id": 1}]


def test_an_opaque_file_is_versioned_and_gives_its_path(run):
    picture = source("abc", "picture.png")
    node = FunctionNode.create("size", dependency_ids=[picture], function=size_of)
    node.compute()
    Path("picture.png").write_text("abcd")
    node.compute()
    assert node.all() == [{"bytes": 4}]
    with pytest.raises(UsageError, match="no known format"):
        picture.all()
    assert "picture.png" in run("show", "source").stdout


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.json", "in.jsonl.gz"])
def test_a_source_of_no_bytes_is_an_error_and_its_descendants_keep_their_records(name):
    node = DataNode.create("records")
    node.add([{"id": 1}])
    node.export_file(name)
    copied = copy(FileNode.create("source", path=name))
    copied.compute()
    Path(name).write_bytes(b"")
    with pytest.raises(ComputeError, match=f"{name}: it is empty"):
        copied.compute()
    assert copied.all() == [{"id": 1}]


@pytest.mark.parametrize("text", ["", "\ufeff\r\n"], ids=["no bytes", "blank"])
def test_a_refresh_refuses_a_globs_new_file_with_no_header(text):
    Path("a.csv").write_text("id\n1\n")
    copied = copy(FileNode.create("source", path="*.csv"))
    copied.compute()
    Path("b.csv").write_text(text)
    with pytest.raises(ComputeError, match=r"b\.csv: it is empty"):
        copied.compute()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.json", "out.jsonl", "out.jsonl.gz", "out.parquet"])
def test_a_target_with_no_records_reads_back(name):
    copied = copy(DataNode.create("nothing"), name)
    copied.compute()
    assert copied.all() == []
    assert DataNode.create("imported").import_file(name) == 0


def test_a_column_in_two_cases_is_refused_in_archives_whose_names_give_no_format():
    for name in ("id", "ID"):
        with zipfile.ZipFile(f"day_{name.islower()}.zip", "w") as archive:
            archive.writestr("day.csv", f"{name},name\n1,Ann\n")
    with pytest.raises(ComputeError, match="Spell them alike"):
        copy(FileNode.create("source", path="day_*.zip")).compute()


@pytest.mark.parametrize("name", ["0.csv", "9.csv", "9.tsv"])
def test_a_new_file_that_spells_a_column_in_another_case_is_refused(name):
    Path("in").mkdir()
    for number in (1, 2, 3):
        Path(f"in/{number}.csv").write_text(f"id,name\n{number},Ann\n")
    node = copy(FileNode.create("source", path="in/*"))
    node.compute()
    Path("in", name).write_text("ID;name\n4;Bo\n")
    for force in (False, True):
        with pytest.raises(ComputeError, match=r'has the column "(ID|id)" where \d.\w+ has "(id|ID)"') as raised:
            node.compute(force=force)
        assert name in str(raised.value)
    Path("in", name).write_text("id;town\n4;Rome\n")
    node.compute()
    assert sorted(record["id"] for record in node) == [1, 2, 3, 4]


def test_a_csv_target_always_reads_back():
    records = [{"name": "1,5", "9": 4, "day": "01/02/2024"}]
    node = FunctionNode.create("made", function=lambda: records, data_node_id=FileNode.create("out", path="out.csv"))
    node.compute()
    assert node.all() == records


@pytest.mark.parametrize("kind", [JoinNode, NewestNode])
def test_files_that_give_a_key_in_two_types_are_refused(kind):
    Path("1.csv").write_text("sku,n\n200,1\n")
    source, other = FileNode.create("source", path="*.csv"), DataNode.create("other")
    other.add([{"sku": 200}, {"sku": "200"}])
    sources, keys = ([source, other], ("key1", "key2")) if kind is JoinNode else ([source], ("id_key", "date_key"))
    node = kind.create("node", dependency_ids=sources, **dict.fromkeys(keys, "sku"))
    node.compute()
    Path("2.csv").write_text("sku,n\n00100,2\n200,3\n")
    with pytest.raises(ComputeError, match=r'give "sku" as number and as string values.*schema='):
        node.compute()
    FileNode.create("source", path="*.csv", schema={"sku": "string"})
    node.compute()
    assert node.count({"sku": "200"}) == (2 if kind is JoinNode else 1)


@pytest.mark.parametrize("ids", [[101, 102, 103], [9, 7, 5], [1, 2, 4]])
def test_the_index_that_pandas_wrote_is_a_field(ids):
    pd.DataFrame({"id": ids, "v": [7, 8, 9]}).set_index("id").to_parquet("a.parquet")
    node = FileNode.create("a", path="a.parquet")
    assert node.all() == [{"v": v, "id": key} for v, key in zip((7, 8, 9), ids, strict=True)]
    assert node.all(fields=["id"], offset=2) == dataflow.query("SELECT id FROM a WHERE v = 9") == [{"id": ids[2]}]


def test_pandas_periods_are_not_read_as_numbers():
    pd.DataFrame({"month": pd.period_range("2024-01", periods=2, freq="M"), "v": [1, 2]}).to_parquet("a.parquet")
    node = FileNode.create("a", path="a.parquet")
    assert node.all() == dataflow.query("FROM a") == [{"month": "2024-01", "v": 1}, {"month": "2024-02", "v": 2}]

"""Parquet files are shared by rows and read by columns."""

from datetime import UTC, datetime, timedelta, timezone
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dataflow import ComputeError, FileNode, MapNode, SelectKeysNode, WhereNode, query
from dataflow.stores.files.snapshot import FileSnapshot
from tests.support.nodes import holding

RECORDS = [{"n": n, "text": f"line {n}\n", "inner": {"half": n / 2}} for n in range(3000)]


@pytest.mark.parametrize("group", [7, 1000, 10_000])
@pytest.mark.parametrize("parts", [2, 3, 11])
def test_parts_hold_each_row_once_and_in_order(tmp_path, group, parts):
    pq.write_table(pa.Table.from_pylist(RECORDS), path := tmp_path / "a.parquet", row_group_size=group)
    shares = FileSnapshot.take({path.name: path}, {}, None, {}).split(parts)
    found = [list(chain.from_iterable(share.scan())) for share in shares]
    assert list(chain.from_iterable(found)) == RECORDS
    assert len(shares) > 1 and all(isinstance(share, FileSnapshot) for share in shares)
    assert [share.rows for share in shares] == list(map(len, found))


@pytest.mark.parametrize("more", [{}, {"inner.half": -1.0}], ids=["nested", "dotted"])
def test_chosen_fields_read_as_from_whole_records(project, more):
    pq.write_table(pa.Table.from_pylist([record | more for record in RECORDS]), "a.parquet")
    node = FileNode.create("a", path="a.parquet")
    assert node.all(where={"n": 3}, fields=["inner.half", "absent"]) == [more or {"inner": {"half": 1.5}}]
    assert (node.count(), node.count(where={"absent": None}), node.count(where={"n": {"<": 5}})) == (3000, 3000, 5)


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_times_read_back_in_utc(project, unit, zone):
    moment = datetime(1969, 7, 20, 20, 17, 40, tzinfo=UTC)
    column = pa.array([moment.astimezone(timezone(timedelta(hours=9))), None], pa.timestamp(unit, zone))
    pq.write_table(pa.table({"at": column}), "a.parquet")
    found = FileNode.create("a", path="a.parquet").all()
    assert found == [{"at": moment}, {"at": None}]
    assert found[0]["at"].tzinfo is UTC


def target(kind, source, **options):
    node = kind.create("node", dependency_ids=[source], data_node_id=FileNode.create("b", path="b.parquet"), **options)
    node.compute()
    return node.all()


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, None, 3], pa.int32()),
        pa.array([0.1, None, float("inf")], pa.float32()),
        pa.array(["a", "", None], pa.large_string()),
        pa.array([0, 1, None], pa.timestamp("ms", "Asia/Tokyo")),
        pa.array([0, 1000, None], pa.timestamp("ns")),
        pa.array([[1], [], None]),
        pa.array(["1", "2", None], pa.json_()),
        pa.array([None] * 3),
    ],
    ids=lambda column: str(column.type),
)
def test_picking_from_parquet_into_parquet_gives_what_a_read_gives(project, column):
    pq.write_table(pa.table({"n": [1, 2, 3], "x": column}), "a1.parquet")
    pq.write_table(pa.table({"x": column, "n": [4.5, 5, 6], "more": [True] * 3}), "a2.parquet")
    for path in ("a1.parquet", "a?.parquet"):
        source = FileNode.create(f"from_{len(list(Path().glob(path)))}", path=path)
        for where in ({"n": {"!=": 2}}, {"x": None}, {"n": 0}, {"absent": None}):
            expected = source.all(where=where)
            blank = dict.fromkeys(name for record in expected for name in record)
            assert target(WhereNode, source, where=where) == [blank | record for record in expected]
        assert target(SelectKeysNode, source, keys=["x"]) == source.all(fields=["x"])


@pytest.mark.parametrize("late", [None, 7, 0.5], ids=repr)
def test_a_late_batch_may_bring_a_column_or_widen_one(project, late):
    records = [{"n": n, "empty": None} for n in range(9000)] + [{"n": late, "empty": "x", "new": b"\0"}]
    found = target(MapNode, holding("a", records), function=lambda record: record, max_parallel_processes=1)
    assert found == [{"new": None} | record for record in records]


def test_a_column_that_no_type_holds_is_refused_by_name(project):
    with pytest.raises(ComputeError, match=r'the field "n" holds integer .* and string'):
        target(MapNode, holding("a", [{"n": n} for n in range(9000)] + [{"n": "x"}]), function=lambda record: record)


@pytest.mark.parametrize("late", [{}, {"n": 0.5}, {"More": "x"}], ids=repr)
def test_sql_reads_parquet_files_as_it_reads_their_records(project, late):
    first = [{"n": n, "at": datetime(2024, 1, 1 + n), "Text": None if n else "a"} for n in range(3)]
    pq.write_table(pa.Table.from_pylist(first), "a1.parquet")
    pq.write_table(pa.Table.from_pylist([first[0] | late]), "a2.parquet")
    holding("records", FileNode.create("files", path="a?.parquet").all())
    for sql in (
        "FROM {}",
        "SELECT count(*) AS n FROM {}",
        'SELECT text, sum(n), max("at") FROM {} GROUP BY 1 ORDER BY 1',
    ):
        assert repr(query(sql.format("files"))) == repr(query(sql.format("records")))

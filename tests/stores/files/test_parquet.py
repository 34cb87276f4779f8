"""Parquet files are shared by rows and read by columns."""

from datetime import UTC, datetime, timedelta, timezone
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dataflow import FileNode
from dataflow.stores.files.snapshot import FileSnapshot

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

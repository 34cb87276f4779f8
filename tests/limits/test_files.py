"""Files and archives at and past each limit of docs/limits.md."""

import gzip
import json
import zipfile
from pathlib import Path

import pytest

import dataflow
from dataflow import DataError, DataNode
from dataflow.records.limits import MAX_VALUES
from dataflow.stores.formats.csv.options import Options
from dataflow.stores.formats.csv.table import Table
from dataflow.stores.formats.files import read_records
from dataflow.stores.formats.packing import Source
from dataflow.stores.formats.text import MAX_RECORD_CHARACTERS
from tests.support.capped import capped

pytestmark = pytest.mark.usefixtures("project")
MIB = 2**20
STARTED = b'Started GET "/" for ::1 at 2016-05-02 00:00:00 +0000\n'
AROUND = {  # what comes before and after a long value
    "csv": (b"a,b\n1,", b"\n"),
    "jsonl": (b'{"b": "', b'"}\n'),
    "ltsv": (b"a:1\tb:", b"\n"),
    "lines": (b"", b"\n"),
    "rails": (STARTED, b"\n"),
}


def packed(suffix, start, repeated, size, end=b""):
    """A gzip file may be many, end to end, so a large one is quick to make."""
    piece = gzip.compress(repeated * (MIB // len(repeated)), 6)
    Path(f"data.{suffix}.gz").write_bytes(gzip.compress(start) + piece * (size // MIB) + gzip.compress(end))
    return f"data.{suffix}.gz"


def read(suffix, text, **options):
    Path(f"data.{suffix}").write_text(text)
    return list(read_records(f"data.{suffix}", **options))


def refused(match, path):
    node = DataNode.create("node")
    with pytest.raises(DataError, match=match):
        node.import_file(path)
    assert node.count() == 0


@pytest.mark.parametrize("suffix", AROUND)
@capped
def test_a_record_may_be_long_but_a_line_must_end(suffix):
    start, end = AROUND[suffix]
    [record] = read_records(packed(suffix, start, b"x", MAX_RECORD_CHARACTERS - MIB, end))
    assert list(record.values())[-1].count("x") == MAX_RECORD_CHARACTERS - MIB
    del record
    refused("longer than 67,108,864", packed(suffix, start, b"x", 900 * MIB))


@pytest.mark.parametrize(
    ("suffix", "start", "repeated", "match"),
    [
        ("csv", b"", b",", "4,000,000 separators"),
        ("csv", b"a,b\n" + b"1,2\n" * 100_000, b"xx,", "4,000,000 separators"),
        ("csv", b"a,b\n" + b"1,2\n" * 100_000, b'"\n",' + b"xx," * 1000, "4,000,000 separators"),
        ("ltsv", b"", b"xx\t", "100,000 fields"),
        ("json", b'{"a": [', b"{},", "4,000,000 values"),
        ("json", b'{"a": ', b"[", "200 levels"),
        ("jsonl", b"", b'{"a":', "200 levels"),
    ],
    ids=["header", "row", "row of many lines", "fields", "values", "lists", "objects"],
)
@capped
def test_a_record_of_countless_parts_is_refused_before_they_are_made(suffix, start, repeated, match):
    refused(match, packed(suffix, start, repeated, 60 * MIB, b"\n"))


@capped
def test_json_stops_exactly_at_its_limits():
    def zeroes(count):
        return '{"a": [' + "0," * (count - 1) + "0]}"

    assert len(read("json", zeroes(MAX_VALUES - 1))[0]["a"]) == MAX_VALUES - 1
    with pytest.raises(DataError, match=r"line 1: .* 4,000,000 values"):
        read("json", zeroes(MAX_VALUES))
    assert read("json", json.dumps({"a": '",' * (MAX_VALUES // 100) + "," * MAX_VALUES}))  # text is one value
    assert read("json", '{"a":' * 200 + "1" + "}" * 200)
    with pytest.raises(DataError, match="200 levels"):
        read("json", '{"a":' * 201 + "1" + "}" * 201)
    with pytest.raises(DataError, match="Extended JSON"):
        read("json", '{"a": {"$numberDecimal": "1e999999999"}}')


@capped
def test_columns_stop_at_their_limit():
    def row(count, cell, separator):
        return separator.join(map(cell.format, range(count))) + "\n"

    assert len(read("ltsv", row(100_000, "c{}:1", "\t"))[0]) == 100_000
    Path("wide.csv").write_text(row(100_000, "c{}", ",") + row(100_000, "x", ",") * 2)
    table = Table(Source(Path("wide.csv")), ",", Options())  # typing so many columns would take seconds
    assert {len(columns) for _, columns in table.batches()} == {100_000}
    for suffix, text in ("ltsv", row(100_001, "c{}:1", "\t")), ("csv", row(100_001, "c{}", ",")):
        with pytest.raises(DataError, match="more than 100,000"):
            read(suffix, text)


@pytest.mark.parametrize(
    "line",
    ['Started GET "', "Completed 200 OK in 1ms ", "Processing by A#b", "[a] ", "[", "A (): x"],
)
@capped
def test_a_rails_line_is_not_searched_again_from_each_place_in_it(line):
    """At the square of this length, each would pass the cap on processor time."""
    repeated = line * (1_000_000 // len(line))
    text = f"[id] {STARTED.decode()}x{repeated.replace('b', 'b ')}\n[id] {repeated}] end\n"
    assert [record["tags"] for record in read("rails", text)] == [["id"]]


@capped
def test_a_compression_bomb_is_refused_before_any_record_is_read():
    with pytest.raises(DataError, match="unpacks to more than 1,073,741,824"):
        read_records(packed("jsonl", b"", b"\n", 2048 * MIB))
    for name, open_it in ("data.csv", read_records), ("manifest.json", dataflow.restore):
        with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, "{}")
            archive.getinfo(name).file_size = 2**30 + 1  # no more is ever unpacked than this says
        with pytest.raises(DataError, match="unpacks to more than 1,073,741,824"):
            open_it("bomb.zip")


@capped
def test_parquet_that_repeats_a_long_value_is_read_a_few_rows_at_a_time():
    import pyarrow as pa
    import pyarrow.parquet as pq

    column = pa.DictionaryArray.from_arrays(pa.array([0] * 2000), pa.array(["x" * 10**7]))
    pq.write_table(pa.table({"a": column}), "long.parquet", store_schema=False)
    records = read_records("long.parquet")
    assert [len(next(records)["a"]) for _ in range(5)] == [10**7] * 5
    pq.write_table(
        pa.table({"a": pa.ListArray.from_arrays([0, MAX_VALUES + 1], pa.nulls(MAX_VALUES + 1))}), "a.parquet"
    )
    refused("4,000,000 values", "a.parquet")


@pytest.mark.parametrize(
    ("repeated", "size", "match"),
    [(b"x", 65, "67,108,864 bytes"), (b"[],", 7, "4,000,000 values"), (b"[", 1, "200 levels")],
    ids=["long", "many", "deep"],
)
@capped
def test_a_restore_past_a_limit_leaves_nothing(repeated, size, match):
    node = DataNode.create("node", schema={"a": "integer"})  # so that its records go as JSON
    node.add([{"a": 1}])
    dataflow.dump(node, "good.zip")
    node.delete(drop_data=True)
    with zipfile.ZipFile("good.zip") as good, zipfile.ZipFile("bad.zip", "w") as bad:
        bad.writestr("manifest.json", good.read("manifest.json"))
        bad.writestr("0/records.jsonl", good.read("0/records.jsonl") + b"[" + repeated * (size * MIB // len(repeated)))
    with pytest.raises(DataError, match=match):
        dataflow.restore("bad.zip")
    assert [each.all() for each in dataflow.restore("good.zip")] == [[{"a": 1}]]

import gzip
import tracemalloc
import zipfile

import pytest

from dataflow.errors import DataError, UsageError
from dataflow.stores.formats import packing, text
from dataflow.stores.formats.files import FORMATS, read_records, write_records

RECORDS = [{"id": 1, "name": "Zoë"}, {"id": 2, "name": None}]


@pytest.mark.parametrize("packed", ["", ".gz", ".ZIP"])
@pytest.mark.parametrize("suffix", [*(suffix for suffix in FORMATS if FORMATS[suffix].write), ".CSV"])
def test_every_format_and_packing_gives_the_records_back(round_trip, suffix, packed):
    assert round_trip(RECORDS, f"data{suffix}{packed}") == RECORDS
    assert round_trip([], f"data{suffix}{packed}") == []


@pytest.mark.parametrize("suffix", [".csv", ".json", ".jsonl"])
def test_fields_choose_and_order_the_columns(tmp_path, suffix):
    path = tmp_path / f"data{suffix}"
    write_records(path, lambda: [[{"a": 1, "b": 2, "c": 3}]], ["c", "a"])
    assert [list(record.items()) for record in read_records(path)] == [[("c", 3), ("a", 1)]]


@pytest.mark.parametrize("name", ["data.csv", "data.jsonl.gz", "data.json.zip"])
def test_a_failed_export_leaves_the_older_file_and_nothing_else(tmp_path, name):
    path = tmp_path / name
    write_records(path, lambda: [RECORDS])
    with pytest.raises(DataError, match=r'record 3, field "name": .* is a set'):
        write_records(path, lambda: [RECORDS, [{"id": 3, "name": {1}}]])
    assert list(tmp_path.iterdir()) == [path]
    assert list(read_records(path)) == RECORDS


def test_an_export_keeps_a_link_and_the_permissions_of_its_file(tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(mode=0o600)
    link.symlink_to(real)
    write_records(link, lambda: [[{"a": 1}]])
    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "a\n1\n", 0o600)


def test_wrong_calls_say_what_to_do(tmp_path, load):
    with pytest.raises(UsageError, match=r"absent\.csv does not exist"):
        read_records(tmp_path / "absent.csv")
    with pytest.raises(UsageError, match=r"no known format\. End it in \.csv"):
        load("a", "data.xlsx")
    with pytest.raises(UsageError, match='Did you mean "decimal"'):
        load("a", decimals=",")
    with pytest.raises(UsageError, match="encoding='klingon' is unknown"):
        load("a", encoding="klingon")
    with pytest.raises(UsageError, match=r"folder .*absent does not exist"):
        write_records(tmp_path / "absent" / "data.csv", lambda: [])


def test_an_option_that_is_none_is_not_given(load):
    assert load('{"a": 1}', "data.json", decimal=None, types=None) == [{"a": 1}]


def test_an_archive_is_read_by_the_name_of_its_one_file(tmp_path):
    path = tmp_path / "download.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("export/data.csv", "a\n1\n")
        archive.writestr("__MACOSX/export/._data.csv", "\0")
    assert list(read_records(path)) == [{"a": 1}]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("more.csv", "a\n2\n")
    with pytest.raises(DataError, match=r"holds 2 files .*more\.csv"):
        read_records(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.csv.gz", gzip.compress(b"a\n1\n", mtime=0)[:-6]), ("a.csv.gz", "a\n1\n"), ("a.csv.zip", "a\n1\n")],
)
def test_a_damaged_archive_is_an_error(load, name, content):
    with pytest.raises(DataError, match=f"{name}: it cannot be unpacked"):
        load(content, name)


@pytest.mark.parametrize("name", ["data.jsonl.gz", "data.jsonl.zip"])
def test_a_file_that_unpacks_past_the_limit_is_refused_before_any_record(tmp_path, monkeypatch, name):
    write_records(tmp_path / name, lambda: [[{"a": "x" * 2_000_000}]])
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(DataError, match="unpacks to more than 1,000,000 bytes"):
        read_records(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "start", "filler"), [("a.csv", "a\n", "x"), ("a.csv", 'a\n"', "x\n"), ("a.json", '\n{"a": "', "x")]
)
def test_a_record_past_the_limit_is_refused(load, monkeypatch, name, start, filler):
    monkeypatch.setattr(text, "MAX_RECORD_CHARACTERS", 100_000)
    with pytest.raises(DataError, match="line 2: a record is longer than 100,000"):
        load(start + filler * 500_000, name)


@pytest.mark.parametrize("name", ["data.csv", "data.json"])
def test_reading_holds_only_a_small_part_of_the_file(tmp_path, name):
    path = tmp_path / name
    write_records(path, lambda: [[{"id": 1, "note": "x" * 10_000}] * 100] * 20)
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_records(path))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 2000
    assert peak < path.stat().st_size / 5


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_is_read_in_any_form(load, encoding):
    assert load("sign\n€\n".encode(encoding)) == [{"sign": "€"}]
    assert load('{"sign": "€"}'.encode(encoding), "data.json") == [{"sign": "€"}]


def test_another_encoding_must_be_named(load):
    content = ("city\n" + "Paris\n" * 20_000 + "São Paulo\n").encode("cp1252")
    with pytest.raises(DataError, match=r'line 20002: .*xe3o Paulo.* encoding="cp1252"'):
        load(content)
    assert load(content, encoding="cp1252")[-1] == {"city": "São Paulo"}

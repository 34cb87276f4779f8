import json
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest
from bson import Binary, ObjectId, json_util
from hypothesis import given, settings
from hypothesis import strategies as st

from dataflow.errors import DataError
from dataflow.records.extended_json import MAX_DEPTH, from_json, to_json
from dataflow.stores.formats import text
from dataflow.stores.formats.files import read_records

VALUES = {
    "big": 2**53 + 1,
    "whole": 1.0,
    "odd": [float("nan"), float("-inf"), -0.0],
    "price": Decimal("1.10"),
    "bytes": b"\0\xff",
    "id": ObjectId("507d95d5719dbef170f15bf9"),
    "uuid": UUID(int=7),
    "moments": [datetime(1969, 7, 20, 20, 17, 40, 123000, UTC), datetime(2024, 1, 31, tzinfo=UTC)],
    "empty": [{}, [], "", None],
}
names = st.text(max_size=3) | st.sampled_from(["$oid", "$date", "$dict", "$binary", "$type", "$ref", "$numberLong"])
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.decimals(),
    st.uuids(),
    st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(fold=0)),
    st.binary(min_size=12, max_size=12).map(ObjectId),
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(names, inner), max_leaves=6)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.lists(st.dictionaries(names, values, max_size=3), max_size=3), st.sampled_from(["a.json", "a.jsonl"]))
def test_any_records_come_back_exactly(round_trip, records, name):
    assert repr(round_trip(records, name)) == repr(records)


@pytest.mark.parametrize(
    "record",
    [
        VALUES,
        {"link": {"$ref": "users", "$id": 7}},
        {"a": {"$oid": "507d95d5719dbef170f15bf9"}, "b": {"$date": "soon"}, "c": {"$dict": [["a", 1]]}},
        {"$numberLong": "1"},
        {"half a pair": "\ud83d"},
    ],
)
def test_awkward_values_come_back_exactly(round_trip, record):
    assert repr(round_trip([record], "data.jsonl")) == repr([record])


def test_plain_data_is_plain_json():
    assert to_json({"a": [1, 2.0, None, True], "é": {"$ref": "x"}}) == '{"a":[1,2.0,null,true],"é":{"$ref":"x"}}'


def test_a_date_and_a_naive_datetime_are_taken_as_utc():
    assert from_json(to_json([date(2024, 1, 31), datetime(2024, 1, 31)])) == [datetime(2024, 1, 31, tzinfo=UTC)] * 2


@pytest.mark.parametrize("mode", ["LEGACY", "RELAXED", "CANONICAL"])
def test_what_pymongo_writes_is_read(mode):
    record = {name: value for name, value in VALUES.items() if name != "price"}
    options = getattr(json_util, f"{mode}_JSON_OPTIONS")
    written = json_util.dumps({**record, "uuid": Binary.from_uuid(record["uuid"])}, json_options=options)
    assert repr(from_json(written)) == repr(record)


def test_pymongo_reads_what_is_written():
    read = json_util.loads(to_json(VALUES), json_options=json_util.JSONOptions(tz_aware=True))
    assert (read["price"].to_decimal(), read["uuid"].as_uuid()) == (VALUES["price"], VALUES["uuid"])
    assert all(read[name] == VALUES[name] for name in ("big", "bytes", "id", "moments", "empty"))


def test_a_key_that_is_not_text_is_refused():
    with pytest.raises(DataError, match="key that is not text"):
        to_json({"counts": {1: 2}})


@pytest.mark.parametrize("block", [1, 7, 2**16])
@pytest.mark.parametrize("layout", ["[{0},{0}]", "{0}\r\n\r\n{0}", "\n[\n{0},\n{0},\n]\n", "{0}{0}"])
def test_records_are_read_wherever_the_text_is_cut(load, monkeypatch, block, layout):
    record = {"text": "é😀" * 9, "list": [1.5e-7, None, False, float("-inf")], "long": 12345678901234567890}
    monkeypatch.setattr(text, "_BLOCK", block)
    assert load(layout.format(json.dumps(record, indent=1)), "data.json") == [record, record]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 1, "a": 2}', r'line 2: an object repeats the key "a", with the values \[1, 2\]'),
        ('{"a": 1}\n' * 9000 + '{"a": oops}', "line 9001: invalid JSON at 'oops}'"),
        ('{"a": {"$oid": "xyz"}}', "line 1: .*'xyz'.* is not valid Extended JSON"),
        ('{"a": {"$date": null}}', "is not valid Extended JSON"),
        ('[{"a": 1},\n{"a": 2}', 'line 2: expected "," or "]", but found the end of the file'),
        ('[{"a": 1}]\n[{"a": 2}]', "line 2: expected nothing after the array"),
        ("[1, 2]", "expected an object, but found '1, 2]'"),
        ('{"a":' + "[" * 100_000, "nested more than 200 levels"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_content_names_the_file_line_and_value(load, content, message):
    with pytest.raises(DataError, match=rf"data\.json: .*{message}"):
        load(content, "data.json")


def test_both_directions_have_the_same_nesting_limit():
    deepest = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert to_json(from_json(deepest)) == deepest
    with pytest.raises(DataError, match="nested"):
        from_json(f"[{deepest}]")
    with pytest.raises(DataError, match="nested"):
        to_json([from_json(deepest)])


@pytest.mark.parametrize("name", ["books", "products", "restaurant"])
def test_mongodb_exports_read_as_pymongo_reads_them(public_data, name):
    path = public_data / "mongodb" / f"{name}.json"
    options = json_util.JSONOptions(tz_aware=True)
    expected = [json_util.loads(line, json_options=options) for line in path.read_bytes().splitlines() if line]
    assert list(read_records(path)) == expected


def test_a_number_past_the_range_of_a_float_is_refused(load):
    with pytest.raises(DataError, match=r"line 2: the number '1e999' is too large"):
        load('{"n": 1e308}\n{"n": 1e999}\n', "a.jsonl")

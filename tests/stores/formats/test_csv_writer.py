import io
import re
from datetime import UTC
from decimal import Decimal
from uuid import UUID

import pytest
from bson import ObjectId
from hypothesis import given, settings
from hypothesis import strategies as st

from dataflow.errors import DataError
from dataflow.records.values import type_name
from dataflow.stores.formats.csv.writer import write_csv

repeatable = settings(derandomize=True, database=None, deadline=None, max_examples=60)
awkward = st.text("ab1 ,;|\t\r\n\"'=+-@é\ufeff", min_size=1, max_size=6).filter(str.strip)


def written(records, fields=None):
    stream = io.StringIO()
    assert write_csv(stream, lambda: [[record] for record in records], fields) == len(records)
    return stream.getvalue()


def test_columns_come_from_all_records():
    assert written([{"id": 1, "fax": None}, {"id": 2, "coupon": "x"}]) == "id,fax,coupon\n1,,\n2,,x\n"


def test_no_records_give_only_the_header():
    assert written([], ["a", "b"]) == "a,b\n"


def test_nested_values_are_json():
    assert written([{"a": [1, {"b": None}]}]) == 'a\n"[1,{""b"":null}]"\n'


@pytest.mark.parametrize("names", ["a", "abc"])
def test_a_record_of_nulls_is_not_lost(round_trip, names):
    records = [dict.fromkeys(names), dict.fromkeys(names, 1), dict.fromkeys(names)]
    assert round_trip(records, "data.csv") == records


def test_formulas_are_exported_as_text_and_imported_as_they_were(round_trip, caplog):
    records = [{"=name": cell} for cell in ["=1+1", "@SUM(A1)", "-2+A1", "+A1", " =A1", "'=A1"]]
    assert written(records) == "'=name\n'=1+1\n'@SUM(A1)\n'-2+A1\n'+A1\n' =A1\n''=A1\n"
    assert "7 cell(s)" in caplog.text
    assert round_trip(records, "data.csv") == records


@pytest.mark.parametrize("value", ["+33 6 12 34 56 78", "+1 (555) 123-4567", "-12.5", -3, -1e-07, "-", "'tis"])
def test_phone_numbers_and_negative_numbers_are_untouched(caplog, value):
    assert written([{"a": value}]) == f"a\n{value}\n"
    assert not caplog.text


def test_text_that_utf8_cannot_hold_names_the_record_and_field():
    with pytest.raises(DataError, match='record 2, field "a"'):
        written([{"a": "x"}, {"a": "\ud83d"}])


def test_declared_types_bring_back_what_csv_cannot_show(round_trip):
    values = [Decimal("1.10"), "12", b"\xfb\xff", UUID(int=7), ObjectId(b"x" * 12), [{}], {"on": Decimal(1)}]
    record = {type_name(type(value)): value for value in values}
    assert repr(round_trip([record], "data.csv", types={name: name for name in record})) == repr([record])


typed = {
    "integer": st.integers(-(2**63), 2**63 - 1),
    "float": st.floats(),
    "boolean": st.booleans(),
    "date": st.dates(),
    "datetime": st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(fold=0)),
}


@repeatable
@given(
    st.lists(st.tuples(*(st.none() | values for values in typed.values())), max_size=4),
    st.sampled_from(["a.csv", "a.tsv"]),
)
def test_any_typed_columns_come_back_exactly(round_trip, rows, name):
    records = [dict(zip(typed, row, strict=True)) for row in rows]
    assert repr(round_trip(records, name)) == repr(records)


@repeatable
@given(st.lists(awkward.map(str.strip), min_size=1, max_size=3), st.sampled_from(["a.csv", "a.tsv"]), st.data())
def test_any_text_comes_back_exactly(round_trip, names, name, data):
    records = data.draw(st.lists(st.fixed_dictionaries(dict.fromkeys(names, st.none() | awkward)), max_size=4))
    numbered = records and any(re.match(r"[-+]?\d", each) for each in names)  # which may pass for a record
    assert round_trip(records, name, types="string", header_line=1 if numbered else None) == records

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataflow.errors import DataError, UsageError
from dataflow.stores.formats import text
from dataflow.stores.formats.csv import columns as csv_columns
from dataflow.stores.formats.csv import table as csv_table
from dataflow.stores.formats.files import read_records

CLEAN = [{"id": 1, "name": "Ann, Jr", "price": 1.5}, {"id": 2, "name": None, "price": 20.25}]


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


@pytest.fixture(params=[4, 2**16], ids=["row by row", "at once"])
def column(request, load, monkeypatch):
    """Reads cells as a column. How they fall into batches must make no difference."""
    monkeypatch.setattr(text, "_BLOCK", request.param)
    monkeypatch.setattr(csv_table, "_BATCH_PIECES", 1)
    monkeypatch.setattr(csv_columns, "_WORTH_SIFTING", 0)

    def column(cells, separator=",", **options):
        content = f"n{separator}v\n" + "".join(f'1{separator}"{cell}"\n' for cell in cells)
        return [record["v"] for record in load(content, **options)]

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", " -2 ", "9007199254740993"], [1, None, -2, 2**53 + 1]),
        (["1", "2.5", "1.2E+03", "NaN", "-inf"], [1.0, 2.5, 1200.0, float("nan"), float("-inf")]),
        (["1.234", "0.30000000000000004"], [1.234, 0.30000000000000004]),
        (["0.5", "0.12345678901234567891"], [Decimal("0.5"), Decimal("0.12345678901234567891")]),
        (["9007199254740993", "0.5"], [Decimal(2**53 + 1), Decimal("0.5")]),
        (["1e400"], [Decimal("1e400")]),
        (["1,234.5", "−2"], [1234.5, -2.0]),
        (["TRUE", "false", ""], [True, False, None]),
        (["", " "], [None, None]),
        (["2024-01-31", "2024/2/1", "3 Feb 2024"], [date(2024, 1, 31), date(2024, 2, 1), date(2024, 2, 3)]),
        (["01/02/2024", "31.01.2024"], [date(2024, 2, 1), date(2024, 1, 31)]),
        (["1/2/2024 12:05 AM", "1/31/2024 1:05 PM"], [utc(2024, 1, 2, 0, 5), utc(2024, 1, 31, 13, 5)]),
        (["2024-01-31", "2024-01-31 10:00:00.5+02:00"], [utc(2024, 1, 31), utc(2024, 1, 31, 8, 0, 0, 500000)]),
        (["2024-01-31T10:00Z", "Sept 3, 2024"], [utc(2024, 1, 31, 10), utc(2024, 9, 3)]),
    ],
)
def test_a_column_has_the_type_of_all_its_cells(column, cells, expected):
    assert repr(column(cells)) == repr(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["12", "00742"],
        ["+33612345678"],
        ["1", "9223372036854775808"],
        ["1", "true"],
        ["192.168.100.200"],
        ["555.123.456"],
        ["1_000", "٣"],
        ["NA", "Nan", " padded "],
        ["2024-01-31", "2024-02-30"],
        ["2024-01-31T10:00:00.123456789"],
        ["31/01/2024", "01/31/2024"],
    ],
)
def test_cells_that_a_type_would_change_stay_text(column, cells):
    assert column(cells) == cells


@pytest.mark.parametrize(
    ("cell", "separator", "option", "value", "expected"),
    [
        ("01/02/2024", ",", "date_order", "mdy", date(2024, 1, 2)),
        ("31/01/24", ",", "date_order", "dmy", date(2024, 1, 31)),
        ("1.234", ";", "decimal", ",", 1234),
        ("1.234", ";", "decimal", ".", 1.234),
        ("1,234", ",", "decimal", ".", 1234),
        ("1,5", ",", "decimal", ",", 1.5),
        ("1,5", ",", "types", {"v": "string"}, "1,5"),
    ],
)
def test_an_ambiguous_cell_names_the_option_that_settles_it(column, cell, separator, option, value, expected):
    with pytest.raises(DataError, match=f"line 3, column \"v\": '{cell}' can be read in more than one way.* {option}="):
        column(["", cell], separator)
    assert repr(column([cell], separator, **{option: value})) == repr([expected])


def test_another_column_settles_an_ambiguous_one(load):
    assert load("a;b;c;d\n1.234;1.234,5;01/02/2024;31/01/2024\n") == [
        {"a": 1234, "b": 1234.5, "c": date(2024, 2, 1), "d": date(2024, 1, 31)}
    ]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("integer", ["00742", "+5", "12.0", "N/A"], [742, 5, 12, None]),
        ("integer", ["007", "-0", "9223372036854775808"], [7, 0, 2**63]),
        ("float", ["-Infinity", "NAN", ".5", "1e400"], [float("-inf"), float("nan"), 0.5, float("inf")]),
        ("decimal", ["1.10", "5"], [Decimal("1.10"), Decimal(5)]),
        ("float", ["1", "0.12345678901234567891"], [1.0, 0.12345678901234568]),
        ("boolean", ["1", "No"], [True, False]),
        ("date", ["2024-01-31 00:00:00"], [date(2024, 1, 31)]),
        ("datetime", ["2024-01-31"], [utc(2024, 1, 31)]),
        ("string", ["1", "N/A", ""], ["1", "N/A", None]),
    ],
)
def test_a_declared_type_wins(column, name, cells, expected):
    assert repr(column(cells, types={"v": name})) == repr(expected)


@pytest.mark.parametrize(("name", "cell"), [("integer", "1.5"), ("date", "2024-01-31 10:00"), ("list", "{}")])
def test_a_cell_that_its_declared_type_would_change_is_an_error(column, name, cell):
    with pytest.raises(DataError, match=f"line 3, column \"v\": '{cell}' cannot be read as {name}"):
        column(["", cell], types={"v": name})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"types": {"Price": "float"}}, 'Did you mean "price"'),
        ({"types": {"price": "str"}}, 'Did you mean "string"'),
        ({"date_order": "DD/MM"}, 'must be "dmy"'),
        ({"separator": "::"}, "one character"),
    ],
)
def test_a_wrong_option_is_refused(load, options, message):
    with pytest.raises(UsageError, match=message):
        load("price\n1\n", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("price\n1.5\n2\nn/a\n", "line 4, column \"price\": 'n/a' is no float, so the whole column is text"),
        ("price\nUSD\n1.5\n2\n", "line 2, column \"price\": 'USD' is no float"),
        ("a,b\n1\n2,3\n", "1 row(s) have fewer cells"),
        ("1,2\n3,4\n", "line 1 looks like data"),
        ("day\n31-Jan-24\n", 'To read dates, pass date_order="dmy"'),
        ("Sales\n\na,b\n1,2\n", "the header is on line 3"),
    ],
)
def test_a_doubtful_file_is_read_with_a_warning(load, caplog, content, message):
    assert load(content)
    assert message in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        '\ufeff"id",name,price\r\n1,"Ann, Jr",1.5\r\n2,,20.25',
        'id,name,price\r1,"Ann, Jr",1.5\r2,,20.25\r',
        "id;name;price\n1;Ann, Jr;1,5\n2;;20,25\n",
        "id\tname\tprice\n1\tAnn, Jr\t1.5\n2\t\t20.25\n",
        "sep=:\nid:name:price\n1:Ann, Jr:1.5\n2::20.25\n",
        'id, name, price\n1, "Ann, Jr", 1.5\n2, , 20.25\n',
        '\nid ,name ,price,\n1,"Ann, Jr",1.5,\n,,,\n  \n2,,20.25,\n\n',
        "Sales, 2024\n\nid;name;price\n1;Ann, Jr;1.5\n2;;20.25\n",
        'Sales,,\nid,name,price\n1,"Ann, Jr",1.5\n2,,20.25\n',
        'Exported,2024-01-31\nBy,Ann\n,,\nid,name,price\n1,"Ann, Jr",1.5\n2,,20.25\n',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, content):
    assert repr(load(content)) == repr(CLEAN)


def test_a_header_of_two_rows_needs_its_line(load):
    content = 'Item,,Money\nid,name,price\n1,"Ann, Jr",1.5\n2,,20.25\n'
    with pytest.raises(DataError, match="header_line=2"):
        load(content)
    assert load(content, header_line=2) == CLEAN


def test_a_column_with_values_and_no_name_is_kept(load):
    assert load(",a\n0,x\n") == [{"column_1": 0, "a": "x"}]


def test_one_column_of_text_is_not_split(load):
    assert load("tags\na;b\nc;d\n") == [{"tags": "a;b"}, {"tags": "c;d"}]


def test_a_long_run_of_empty_lines_is_not_taken_for_an_empty_file(load):
    content = "\n" * 400_000 + "a\n1\n"
    with pytest.raises(DataError, match="lines are empty"):
        load(content)
    assert load(content, header_line=400_001) == [{"a": 1}]


def test_a_long_cell_is_unchanged(load):
    assert load(f"code,note\n00742,{'x' * 200_000}\n") == [{"code": "00742", "note": "x" * 200_000}]


@pytest.mark.parametrize("block", [4, 5, 6, 2**16])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,a\n1,2,3\n", 'line 1: the header names "a" 2 times'),
        ('a,b\r\n"x\r\ny",2\r\n\r\n1,2,3\r\n', "line 5 has 3 cells, but the header on line 1 has 2"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2 has 3 cells"),
        ('a,b\n1,2\n3,"x\n4,5\n', "line 3: a quote is never closed"),
    ],
)
def test_a_broken_table_names_the_file_and_line(load, monkeypatch, block, content, message):
    monkeypatch.setattr(text, "_BLOCK", block)
    with pytest.raises(DataError, match=rf"data\.csv: {message}"):
        load(content)


CELLS = [
    "1",
    "-0",
    "007",
    "1.5",
    "1.234",
    '"1,5"',
    "0.30000000000000004",
    "0.1000000000000000001",
    "1e3",
    "",
    " ",
    '""',
]
CELLS += ["2024-02-29", "2023-02-29", "2024-04-31", "2024-01-31 10:00:00", "2024-01-31T10:00+02", "2024-01-31 24:00"]
CELLS += ['"a\nb"', '"a""b"', 'a"b', '"a"b', "x,y", "\ufeffx", "é", "\r"]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(CELLS), min_size=1, max_size=3).flatmap(
        lambda few: st.lists(st.tuples(st.sampled_from(["1", *few]), st.sampled_from(few)), max_size=8)
    )
)
def test_the_quick_path_for_regular_lines_changes_no_result(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "quick.csv"
    path.write_bytes(("a,b\n" + "".join(",".join(row) + "\n" for row in rows)).encode())

    def outcome():
        try:
            return repr(list(read_records(path, separator=",", header_line=1)))
        except DataError:
            return "refused"

    in_one_batch = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "_BLOCK", 4)
        patch.setattr(csv_table, "_BATCH_PIECES", 2)
        patch.setattr(csv_columns, "_WORTH_SIFTING", 0)
        assert outcome() == in_one_batch


def test_jaffle_shop_reads_with_its_types(public_data):
    orders = list(read_records(public_data / "jaffle_shop" / "raw_orders.csv"))
    assert len(orders) == 99
    assert orders[0] == {"id": 1, "user_id": 1, "order_date": date(2018, 1, 1), "status": "returned"}


def test_csv_spectrum_reads_as_it_expects(public_data):
    for path in (public_data / "csv-spectrum" / "csvs").iterdir():
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        expected = [{name: cell or None for name, cell in row.items()} for row in expected]
        assert list(read_records(path, types="string")) == expected, path.name


@pytest.mark.parametrize(
    "page",
    [
        "<html><body>503 Service Unavailable</body></html>\n",
        '\n<!DOCTYPE html>\n<html lang="en">\n<p>Sign in</p>\n',
        '<?xml version="1.0"?>\n<Error><Code>AccessDenied</Code></Error>',
    ],
)
def test_the_page_of_a_failed_download_is_refused(load, page):
    with pytest.raises(DataError, match="holds a web page"):
        load(page)
    assert load("<html>\nx\n", header_line=1) == [{"<html>": "x"}]


@pytest.mark.parametrize(
    ("content", "message", "option", "first"),
    [
        ("1,Ada\n2,Bob\n", "line 1 looks like a record", {"header_line": 1}, {"1": 2, "Ada": "Bob"}),
        ("Ada,36.5\nBob,41\n", "line 1 looks like a record", {"header_line": 1}, {"Ada": "Bob", "36.5": 41}),
        ("2024-01-31,a\n2024-02-01,b\n", "line 1 looks like a record", {}, None),
        ("Ware;Preis, EUR\nApfel;1,50\n", "separator=", {"separator": ";"}, {"Ware": "Apfel", "Preis, EUR": 1.5}),
        ("a;b, c, d\nx;1,5\n", "separator=", {"separator": ";"}, {"a": "x", "b, c, d": 1.5}),
        ("City, State\tn\nOslo, NO\t1\n", "separator=", {"separator": "\t"}, {"City, State": "Oslo, NO", "n": 1}),
        ("id,,name\n1,,Ada\n\nA3,x,Cy\n4,,Di\n", "line 1 may be the header", {}, None),
        ("Statement,EUR\n\ntext,sum\na,5\n", "line 3 may be the header", {"header_line": 3}, {"text": "a", "sum": 5}),
        ("d\n31-Jan-24\n", "date_order=", {"date_order": "dmy"}, {"d": date(2024, 1, 31)}),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(load, content, message, option, first):
    with pytest.raises(DataError, match=message):
        load(content, types={"d": "date"} if "date_order" in option else None)
    assert not option or load(content, **option)[0] == first


@pytest.mark.parametrize(
    "header",
    """land,2019,2020 land,1,2 land,01,02 land,1.0,2.0 ,0,1 ,0.25,0.5 land,1/22/20,1/23/20 land,1st,2nd land,5,total
    land,404,200 land,202412,202501 land,2,5 0,1,2""".split(),  # noqa: SIM905
)
def test_names_that_start_with_a_digit_can_be_a_header(load, header):
    assert [list(record.values()) for record in load(f"{header}\nx,7,8\ny,4,3\n")] == [["x", 7, 8], ["y", 4, 3]]


@pytest.mark.parametrize("content", ["city,0\na,2\nb,1\n", "0\n2\n1\n", "name,score\n\nann,NA\nbob,3\n"])
def test_a_short_table_with_an_odd_header_is_whole(load, content):
    assert len(load(content)) == 2


def test_a_number_with_both_marks_has_one_reading(load):
    assert load('a,n\nx,"1.234,56"\n') == [{"a": "x", "n": 1234.56}]

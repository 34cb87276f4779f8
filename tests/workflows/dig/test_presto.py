from datetime import datetime

import pytest

import dataflow
from dataflow import UsageError
from dataflow.workflows.dig import presto
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.templates import Variables
from tests.support.nodes import holding


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


NOON = seconds("2016-05-04T12:30:45Z")  # a Wednesday


def query(sql, **values):
    session = datetime.fromisoformat("2016-05-04T00:00+09:00")
    return dataflow.query(presto.translate(Text.of(sql, "q.sql", 1), Variables(values, str), session))


def test_expressions_give_what_presto_and_treasure_data_give(project):
    cases = {
        "TD_TIME_PARSE('2016-05-02')": seconds("2016-05-02T00:00Z"),
        "TD_TIME_PARSE('2016-05-02 03:04:05', 'JST')": seconds("2016-05-02T03:04:05+09:00"),
        "TD_TIME_PARSE('2016-05-02 03:04:05 -0700', 'JST')": seconds("2016-05-02T03:04:05-07:00"),
        "TD_TIME_PARSE('2016-05-02T03:04:05+09:00')": seconds("2016-05-02T03:04:05+09:00"),
        "TD_TIME_PARSE('2016-05-02 03:04:05 JST')": seconds("2016-05-02T03:04:05+09:00"),
        "TD_TIME_PARSE(NULL)": None,
        "TD_TIME_FORMAT(t, 'yyyy-MM-dd HH:mm:ss z', 'JST')": "2016-05-04 21:30:45 JST",
        "TD_TIME_FORMAT(t, 'yyyy-MM-dd''T''HH:mmXXX', 'Asia/Kolkata')": "2016-05-04T18:00+05:30",
        "TD_TIME_FORMAT(t, 'EEE d MMM, h a Z z 100%', 'PST')": "Wed 4 May, 5 AM -0700 PDT 100%",
        "TD_DATE_TRUNC('day', t)": seconds("2016-05-04T00:00Z"),
        "TD_DATE_TRUNC('day', t, '+09:00')": seconds("2016-05-04T00:00+09:00"),
        "TD_DATE_TRUNC('week', t)": seconds("2016-05-02T00:00Z"),
        "TD_DATE_TRUNC('quarter', t, 'JST')": seconds("2016-04-01T00:00+09:00"),
        "TD_DATE_TRUNC('hour', t, 'Asia/Kolkata')": seconds("2016-05-04T18:00+05:30"),
        f"TD_DATE_TRUNC('hour', {seconds('2024-10-27T00:30Z')}, 'Europe/Paris')": seconds("2024-10-27T00:00Z"),
        "TD_TIME_ADD(t, '-1d')": NOON - 86400,
        "TD_TIME_ADD('2016-05-02', '1w2h', 'JST')": seconds("2016-05-09T02:00+09:00"),
        "TD_TIME_FORMAT(TD_TIME_ADD(TD_SCHEDULED_TIME(), '-1d'), 'yyyyMMdd', 'JST')": "20160503",
        "TD_TIME_RANGE(t, t, t + 1)": True,
        "TD_TIME_RANGE(t, NULL, t)": False,
        "NOT td_time_range(t, '2016-05-05', NULL)": True,
        "TD_TIME_RANGE(t, '2016-05-04 21:00:00', '2016-05-04 22:00:00', 'JST')": True,
        "7 / 2 * 2": 6,
        "1 + 2 * 7 / 2 / 2": 4,
        "-7 / 2": -3,
        "CAST(7 AS DOUBLE) / 2": 3.5,
        "t / 86400 * 86400": seconds("2016-05-04T00:00Z"),
        "date_diff('day', TIMESTAMP '2016-05-01 23:00:00', TIMESTAMP '2016-05-03 01:00:00')": 1,
        "date_diff('month', DATE '2016-01-31', DATE '2016-02-01')": 0,
        "regexp_extract('abc', 'x')": None,
        "regexp_extract('abc', 'a(.)', 1)": "b",
        r"regexp_replace('abab', '(a)', '$1\$')": "a$ba$b",
        "split_part('a,b', ',', 2)": "b",
        "split_part('a,b', ',', 3)": None,
        "cardinality(ARRAY[1, 2])": 2,
        "hour(from_unixtime(t, 'Asia/Tokyo'))": 21,
        "date_format(date_add('hour', 3, from_unixtime(t, 'Asia/Tokyo')), '%d %H')": "05 00",
        "to_unixtime(from_unixtime(t, 'Asia/Tokyo'))": NOON,
        "CAST(date_add('day', 1, DATE '2016-05-02') AS VARCHAR)": "2016-05-03",
        "CAST(DATE '2016-05-02' - INTERVAL '1' DAY AS VARCHAR)": "2016-05-01",
        "hour(from_unixtime(t, '+09:00'))": 21,
        "to_unixtime(date_trunc('day', from_unixtime(t, 'Asia/Tokyo')))": seconds("2016-05-04T00:00+09:00"),
        "date_diff('minute', date_trunc('hour', from_unixtime(t, 'Asia/Tokyo')), from_unixtime(t))": 30,
        "extract(hour FROM from_unixtime(t, 'Asia/Tokyo') - from_unixtime(t - 3600))": 1,
        "hour(DATE '2016-05-02' + INTERVAL '3' HOUR)": 3,
        "extract(DOW FROM DATE '2016-05-01')": 7,
        "date_format(from_unixtime(t), '%Y-%m-%d %H:%i')": "2016-05-04 12:30",
    }
    [row] = query(f"SELECT {', '.join(cases)} FROM (SELECT {NOON} AS t)")
    assert dict(zip(cases, row.values(), strict=True)) == cases
    assert list(row)[:2] == ["_col0", "_col1"]


@pytest.mark.parametrize(
    ("interval", "start", "end"),
    [
        ("-1d", "05-03", "05-04"),
        ("1d", "05-04", "05-05"),
        ("-7d", "04-27", "05-04"),
        ("-1w", "04-25", "05-02"),
        ("-1M", "04-01", "05-01"),
        ("-1d/-1M", "03-31", "04-01"),
    ],
)
def test_an_interval_is_a_calendar_window_around_the_scheduled_time(project, interval, start, end):
    low, high = (seconds(f"2016-{day}T00:00+09:00") for day in (start, end))
    times = f"(VALUES {low - 1}, {low}, {high - 1}, {high}) AS edges (t)"
    found = query(f"SELECT t FROM {times} WHERE TD_INTERVAL(t, '{interval}', 'JST') ORDER BY t")
    assert found == [{"t": low}, {"t": high - 1}]


@pytest.mark.parametrize("value", ["it's", "' OR ''='", "\\'; DROP TABLE x; --", "a\n*/ b", "${x}", '"', ""])
def test_a_value_in_quotes_or_in_a_comment_stays_text(project, value):
    sql = """SELECT '${x}' AS "a${x}", /* ${x} */ 'it''s ${x}!' AS b -- it's ${x}"""
    assert query(sql, x=value) == [{f"a{value}": value, "b": f"it's {value}!"}]


def test_a_bare_value_is_a_number_or_a_name(project):
    holding("t_1", [{"n": 5}, {"n": 6}], db_name="db")
    sql = "SELECT n -${less} AS n, ${none} AS none FROM ${table}_${i}${empty} ORDER BY 1 LIMIT ${i}"
    assert query(sql, less=-1, none=None, table="db.t", i=1, empty="") == [{"n": 6, "none": None}]
    for value in ["1 OR true", "1--", "(SELECT 1)", "", "n, n", "'"]:
        with pytest.raises(UsageError, match="must be a number or a name"):
            query("SELECT ${x}", x=value)


def test_an_empty_table_gives_an_empty_result(project):
    holding("empty", [])
    sql = "SELECT TD_DATE_TRUNC('day', time), count(1) / 2 FROM empty WHERE TD_INTERVAL(time, '-1d') GROUP BY 1"
    assert query(sql) == []


def test_a_bound_that_is_no_time_never_opens_the_range(project):
    with pytest.raises(dataflow.DataError, match="soon"):
        query("SELECT TD_TIME_RANGE(1, 'soon', NULL)")
    for day in ("'20160502'", "20160502", "TD_TIME_FORMAT(TD_SCHEDULED_TIME(), 'yyyyMMdd')"):
        with pytest.raises(dataflow.DataflowError, match="a date or seconds"):
            query(f"SELECT TD_TIME_RANGE(1, {day}, NULL)")


def test_a_value_in_a_units_quotes_is_only_a_unit(project):
    sql = "SELECT date_add('${unit}', 1, TIMESTAMP '2016-05-02 00:00:00') = DATE '2016-05-03' AS t"
    assert query(sql, unit="day") == [{"t": True}]
    with pytest.raises(UsageError, match="not a unit"):
        query(sql, unit="day AS a, 42")

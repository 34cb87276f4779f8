"""Whatever a parser is given, it gives a result or a DataflowError. FUZZ_EXAMPLES=5000 makes a long, unseeded run."""

import io
import os
import zipfile
from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dataflow
from dataflow import DataflowError, DataNode, FileNode, Param
from dataflow.engine import placeholders
from dataflow.engine.sql import analysis, field_map
from dataflow.engine.sql.keywords import with_names_quoted
from dataflow.nodes.sql_params import with_values
from dataflow.nodes.times import TimeReader
from dataflow.records import paths, where
from dataflow.stores.evaluated import Spooled
from dataflow.stores.formats.files import read_records, write_records
from dataflow.workflows.clock import Cron
from dataflow.workflows.dig.files import Text
from dataflow.workflows.dig.presto import translate
from dataflow.workflows.dig.templates import Variables
from dataflow.workflows.dig.workflow import Workflow

_LONG = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzz = settings(max_examples=_LONG or 32, derandomize=not _LONG)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")  # `re` warns of some patterns, and takes them
NOW = datetime(2016, 5, 2, tzinfo=UTC)
ODD = ["", " ", "\n", "\r", "\t", "\0", "\ufeff", "é", "٣", "²", "\\", '"', "'", "0", "-1", "9" * 20, "9" * 5000]
TIMES = "2016-05-02|0001-01-01|9999-12-31|31/01/24|Jan 31, 2024|T| |23:59|:60|.1234567|+23:59|-01|Z|PM|UTC|today|.."
NUMBERS = "1|007|1,234|1.234|,5|e|E+9999|e-400|NaN|inf|−|true|N/A|1.2.3.4"
JSON = '{|}|[|]|:|,|"a"|"$date"|"$oid"|"$binary"|"$dict"|"$numberLong"|"$numberDecimal"|"$uuid"|null|1e999|"\\ud800"|{}'
SQL = (
    "SELECT |FROM |t |a|from |to |,|.|*|(|)|[|]|JOIN |USING |AS |WITH |UNION |PIVOT |unnest|LATERAL |VALUES "
    "|;|--|/*|:day|:n|::"
    "|v['a']|${n}|${s}|'${s}'|/|ORDER BY |INTERVAL |TD_TIME_ADD|TD_TIME_FORMAT|'-1d'|regexp_replace|split_part|NULL"
)
QUERIES = [
    "WITH w AS (SELECT from, v['a'] FROM db.t) SELECT * FROM w JOIN t u USING (a) WHERE a > :n ORDER BY 1",
    "SELECT TD_TIME_FORMAT(TD_TIME_ADD(time, '-1d2h'), 'yyyy-MM z', 'JST'), a / ${n}, split_part(a, '${s}', 1) FROM t",
    "SELECT date_diff('day', a, b), regexp_extract(a, 'b') FROM t WHERE TD_INTERVAL(time, '-1d/-1w', '+09:00')",
]
WORKFLOW = """timezone: UTC
schedule:
  daily>: 07:00:00
_export:
  a: &a [1, {b: c}]
  td: {database: main}
+one:
  _retry: {limit: 2, interval: 1}
  _parallel: {limit: 2}
  for_each>: {x: *a}
  _do:
    echo>: ${x} ${a[1].b}
+two:
  loop>: 2
  _do:
    td>:
    query: SELECT ${i}
    create_table: t
  _error:
    sh>: echo ${error.message}
+three:
  td_ddl>:
  rename_tables: [{from: a, to: b}]
"""
YAML = (
    '!include |!!binary |!!int |? |- |&a |*a|<<|: |{|}|[|]|${|%YAML 1.3\n|---\n|"\\U9|true|null|1.5|call>|py>|_env|+x'
)


def soup(words, most=10):
    """Text made of a language's own words, and a few others."""
    own = st.sampled_from(words.split("|"))
    return st.lists(st.one_of(own, own, st.sampled_from(ODD), st.text(max_size=2)), max_size=most).map("".join)


@st.composite
def damaged(draw, samples, patches):
    """A good input, with a few pieces replaced."""
    sample = draw(samples)
    for _ in range(draw(st.integers(1, 3))):
        at, patch = draw(st.randoms(use_true_random=True)).randint(0, len(sample)), draw(patches)
        sample = sample[:at] + patch + sample[at + draw(st.sampled_from([len(patch), 0, 1, 5])) :]
    return sample


def nesting(leaves, keys):
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
    )


PATHS = soup("a|b|.|.|0|1|$|_id", 6)
OPERATORS = st.sampled_from(["!=", "<", ">=", "~", "~*", "@>", "<@", "a", 1])
ATOMS = st.sampled_from([None, True, 2**70, b"", "\ud800", Decimal("sNaN"), Decimal("NaN"), date.min, {1}, range(3)])
VALUES = nesting(
    ATOMS | st.floats() | st.datetimes(timezones=st.none() | st.timezones()) | soup("(|)|[|*|{9999999999}|(?|a"),
    OPERATORS,
)
RECORDS = [{"a": {"b": [1, {"a": 2}], "0": None}, "b": "x", "a.b": 1.5}, {"a": [[0], "b"], "b": "y"}]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content, **options):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    with suppress(DataflowError):
        assert all(type(record) is dict for record in read_records(name, **options))


@fuzz
@given(soup('a|b|1|,|,|;|\n|\n|\r\n|""|sep=;|, ', 30), st.sampled_from([{}, {"header_line": 2}, {"separator": " "}]))
def test_csv_layouts(text, options):
    read("data.csv", text, **options)


@fuzz
@given(
    st.lists(soup(TIMES, 5) | soup(NUMBERS, 3) | soup(JSON, 4), min_size=1, max_size=3),
    st.sampled_from([{}, {}, "integer", "float", "decimal", "date", "datetime", "list", "dict", "binary", "uuid"]),
    st.sampled_from([None, "dmy", "ymd"]),
)
def test_csv_dates_and_numbers(cells, types, order):
    read("data.tsv", "\n".join(["a", *cells]), types=types, date_order=order)
    for pattern in (None, "%s", "%Y-%m-%d"):
        with suppress(DataflowError):
            TimeReader(pattern, "Asia/Tokyo").read(cells[0])


@fuzz
@given(
    soup(JSON, 15) | st.tuples(st.sampled_from(JSON.split("|")), soup(JSON, 4)).map('{{"a":{{{0[0]}:{0[1]}}}}}'.format)
)
def test_json(text):
    read("data.json", text)


@fuzz
@given(
    soup(
        'a:|b:1|\t|\n|\n|[a] |I, [x #1]  INFO -- : |Started GET "/" for ::1 at |0001-01-01 00:00:00 +0900|'
        "Processing by A#b|Completed 500 in 1ms| (Views: |A::B (c):",
        20,
    ).map(str.encode)
    | st.binary()
)
def test_logs(content):
    for suffix in ("ltsv", "rails", "lines", "csv", "json"):
        read(f"data.{suffix}", content)


@cache
def good_file(name):
    write_records(name, lambda: [[{"a": number, "b": [str(number)]} for number in range(3)]])
    return Path(name).read_bytes()


@fuzz
@given(st.sampled_from(["a.csv.gz", "a.json.zip", "a.parquet"]), st.data())
def test_packed_files(name, data):
    read(name, data.draw(damaged(st.just(good_file(name)), st.binary(max_size=4))))


@settings(fuzz, max_examples=fuzz.max_examples // 4)
@given(st.data())
def test_archives(project, data):
    """Each restore stops at this node at the latest, so that the next finds an empty catalog."""
    DataNode.create("whole")
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/format_1/archive.zip") as good:
        manifest = data.draw(damaged(st.just(good.read("manifest.json").decode()), soup("a|1|/|.|$", 1)))
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", manifest)
    whole = st.just(packed.getvalue())
    Path("archive.zip").write_bytes(data.draw(whole | damaged(whole, st.binary(max_size=4))))
    with pytest.raises(DataflowError):
        dataflow.restore("archive.zip")


@fuzz
@given(st.dictionaries(PATHS, VALUES, max_size=2) | VALUES, PATHS)
def test_where_and_paths(wanted, path):
    with suppress(DataflowError):
        assert all(record in RECORDS for record in where.matching(RECORDS, where.parse(wanted)))
    for record in RECORDS:
        with suppress(DataflowError):
            assert paths.get(paths.project(record, [path]), path) == paths.get(record, path)
            assert paths.get(paths.with_value(record, path, "new"), path) == "new"


def test_reads_of_a_store(store):
    node = DataNode.create("node", **store)
    node.add(RECORDS * 2)
    check_reads(node)


def test_reads_of_a_file(project):
    write_records("node.jsonl", lambda: [RECORDS * 2])
    check_reads(FileNode.create("node", path="node.jsonl"))


def check_reads(node):
    sorts = st.none() | st.dictionaries(PATHS, st.sampled_from([1, -1]), max_size=2)
    cursors = damaged(
        st.sampled_from([node.page(size=1).cursor, node.page(sort={"b": 1}, size=1).cursor]), soup("A|_|8", 1)
    )

    @settings(fuzz, max_examples=fuzz.max_examples // 2)
    @given(
        st.dictionaries(st.just("b") | PATHS, VALUES, max_size=1),
        st.none() | st.lists(PATHS, max_size=2),
        sorts,
        cursors,
    )
    def check(wanted, fields, sort, cursor):
        with suppress(DataflowError):
            assert len(node.all(wanted, fields, sort)) == len(where.matching(RECORDS * 2, where.parse(wanted)))
        with suppress(DataflowError):
            assert len(node.page(size=1, cursor=cursor).records) <= 1

    check()


@fuzz
@given(
    st.sampled_from([str, int, float, bool, date, datetime]),
    soup(f"{TIMES}|{NUMBERS}", 4),
    soup("{|}|{a|{a:|%Y|%|c|>|.|/|$"),
)
def test_parameters_and_placeholders(kind, text, template):
    with suppress(DataflowError):
        Param(kind).span("a", text)
    for given_text in (text, "1", "2016-05-02"):
        with suppress(DataflowError):
            value = Param(kind).value("a", given_text)
            assert type(value) is kind
            placeholders.fill_path(template, dict.fromkeys(placeholders.names(template), value))


@fuzz
@given(
    damaged(st.sampled_from(["0 7 * * *", "*/5 1-3 L JAN MON#2", "@daily"]), soup("*|/|-|,|L|W|#|31", 2)),
    soup("UTC|/|..|Asia", 2),
)
def test_schedules(expression, zone):
    for cron in Cron(expression, "UTC"), Cron("@daily", zone):
        with suppress(DataflowError):
            assert cron.before(NOW) < NOW < cron.after(NOW)


@fuzz
@given(
    soup(SQL).map("SELECT ".__add__) | damaged(st.sampled_from(QUERIES), soup(SQL, 2)),
    st.sampled_from(["duckdb", "postgresql", "mysql"]),
)
def test_sql_and_its_rewriting(query, engine):
    with suppress(DataflowError):
        bound = with_values(query, engine, {"day": date.min, "n": 1})
        analysis.with_sources(bound, engine, ["(SELECT 1)"] * len(analysis.analyse(bound, engine).tables))
    with suppress(DataflowError):
        named = with_names_quoted(query)
        field_map.with_maps(named, [Spooled.over([])] * len(analysis.analyse(named).tables))
    with suppress(DataflowError):
        translate(Text.of(query, "query.sql", 1), Variables({"n": -1, "s": "it's"}, str), NOW)


@fuzz
@given(damaged(st.just(WORKFLOW), soup(YAML, 2)) | soup(YAML))
def test_workflows(text):
    Path("flow.dig").write_text(text)
    with suppress(DataflowError):
        Workflow("project", Path.cwd(), "flow.dig").tasks(NOW, {}, str)


@fuzz
@given(soup("${|${|}|}|$|a|b|.|[|]|['|']|secret:"))
def test_templates(text):
    with suppress(DataflowError):
        Variables(dict(RECORDS[0]), str).render(Text.of(text, "flow.dig", 1))

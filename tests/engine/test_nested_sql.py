"""A query means the same whatever else its nested fields hold."""

import pytest

import dataflow
from dataflow import DataError
from dataflow.engine.sql import copies
from tests.support.nodes import holding

REGULAR = [
    {"id": 1, "meta": {"city": "Oslo", "n": 9}, "items": [{"sku": "a"}, {"sku": "b"}], "tags": ["x", "y"]},
    {"id": 2, "meta": {"city": "Rome", "n": 10}, "items": [], "tags": []},
]
ODD = [
    {"id": 3, "meta": {}, "items": [{"sku": "c", "options": {}}], "tags": ["a", 1]},
    {"id": 4, "meta": {"extra": [1, "a"], "mixed": 1}, "items": [{}]},
    {"id": 5, "meta": {"mixed": "1"}},
]


@pytest.fixture(params=[1, 1000], ids=["copied", "plain"])
def events(request, project, monkeypatch):
    monkeypatch.setattr(copies, "FEWEST_ROWS", request.param)
    return holding("events", REGULAR)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT max(meta.n), count(meta.city), min(upper(e.meta.city)) FROM events e", [10, 2, "OSLO"]),
        ("SELECT max(meta.n) FROM events AS meta", [10]),
        ("SELECT id FROM events ORDER BY meta.n DESC LIMIT 1", [2]),
        ("SELECT id FROM events WHERE Meta['city'] = 'Oslo'", [1]),
        ("SELECT len(items), items[1].sku, len(tags), tags[1] FROM events WHERE id = 1", [2, "a", 2, "x"]),
        ("WITH a AS (SELECT meta AS b FROM events), c AS (SELECT b AS d FROM a) SELECT max(d.n) FROM c", [10]),
        ("SELECT max((meta->>'n')::INT) FROM events", [10]),
    ],
)
def test_an_odd_record_changes_no_other_records_result(events, query, expected):
    assert [list(row.values()) for row in dataflow.query(query)] == [expected]
    events.add(ODD)
    assert [list(row.values()) for row in dataflow.query(query)] == [expected]


@pytest.mark.parametrize("query", ["FROM events", "WITH a AS (SELECT id, meta, items, tags FROM events) FROM a"])
def test_what_is_only_passed_on_stays_intact(events, query):
    events.add(ODD)
    assert dataflow.query(query) == [{"items": None, "tags": None} | record for record in REGULAR + ODD]


def test_a_nested_field_of_mixed_types_is_refused_only_where_it_is_worked_on(events):
    events.add(ODD)
    assert dataflow.query("SELECT meta.mixed FROM events WHERE id > 3") == [{"mixed": 1}, {"mixed": "1"}]
    assert dataflow.query("SELECT sum(meta.mixed::INT) AS n FROM events") == [{"n": 2}]
    with pytest.raises(DataError, match=r'"meta\.mixed" holds integer'):
        dataflow.query("SELECT max(meta.mixed) FROM events")


@pytest.mark.parametrize(
    "picked", ["meta.meta", "(meta.meta)", "coalesce(meta.meta, NULL)", "lag(meta.meta, 0) OVER (ORDER BY id)"]
)
def test_what_a_function_only_hands_on_stays_intact(project, picked):
    holding("meta", records := [{"id": 1, "meta": {"a": 1}}, {"id": 2, "meta": {}}])
    assert dataflow.query(f"SELECT id, {picked} AS meta FROM meta ORDER BY id") == records


def test_a_mixed_place_that_shares_its_name_with_another_field_is_left_alone(project):
    holding("t", [{"id": 1, "p": {"id": 7, "kind": "a"}}, {"id": 2, "p": {"id": "x7", "kind": "b"}}])
    assert dataflow.query("SELECT p.kind FROM t WHERE id > 1 ORDER BY id") == [{"kind": "b"}]

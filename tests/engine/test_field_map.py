from datetime import UTC, datetime

import pytest

from dataflow import DataNode, SqlQueryNode, UsageError, query

pytestmark = pytest.mark.usefixtures("project")
LOGINS = [{"time": 2, "uid": 7}, {"time": 1, "uid": "7"}, {"time": 3, "uid": 'é"\0'}, {"time": 4}]


def table(name, records):
    DataNode.create(name).add(records)


def rows(sql):
    return [tuple(record.values()) for record in query(sql)]


def test_v_gives_any_field_as_text_even_one_of_mixed_types():
    table("login", LOGINS)
    assert rows("SELECT v['uid'], v['nowhere'] FROM login ORDER BY time DESC") == [
        (None, None), ('é"\0', None), ("7", None), ("7", None),
    ]  # fmt: skip
    counts = "SELECT who, count(1) AS n FROM (SELECT l.v['uid'] AS who FROM login l) WHERE who = '7' GROUP BY who"
    node = SqlQueryNode.create("counts", query=counts)
    node.compute()
    assert node.all() == [{"who": "7", "n": 2}]


def test_v_alone_is_the_whole_map():
    table("t", [{"a": 1.5, "A": True, "at": datetime(2024, 1, 2, tzinfo=UTC), "tags": ["x"], "none": None, "k": "a"}])
    texts = {"a": "1.5", "A": "true", "at": "2024-01-02T00:00:00+00:00", "tags": '["x"]', "none": None, "k": "a"}
    assert query("SELECT v, v[k] AS found FROM t") == [{"v": texts, "found": "1.5"}]


def test_a_star_leaves_v_out():
    table("t", [{"a": 1, "b": 2}, {"a": 3, "b": 4}])
    table("u", [{"c": 1}])
    assert query("SELECT * FROM t WHERE v['a'] = '1'") == [{"a": 1, "b": 2}]
    assert query("FROM t WHERE v['a'] = '1'") == [{"a": 1, "b": 2}]
    assert query("SELECT * EXCLUDE (b) FROM t JOIN u ON t.v['a'] = u.v['c']") == [{"a": 1, "c": 1}]
    assert query("SELECT x.*, x.v['b'] AS v FROM t x, u WHERE a = 3") == [{"a": 3, "b": 4, "v": "4"}]


def test_anything_else_named_v_wins():
    table("t", [{"a": 1}])
    table("late", [*[{"a": 2}] * 500, {"a": 1, "v": 9}])
    assert rows("SELECT max(v) FROM late") == [(9,)]
    assert rows("SELECT v FROM late WHERE EXISTS (SELECT 1 FROM t WHERE v = 9)") == [(9,)]
    assert rows("WITH c AS (SELECT 5 AS v) SELECT v FROM c, t") == [(5,)]
    assert rows("SELECT t.v['a'], late.v FROM t JOIN late USING (a)") == [("1", 9)]


def test_an_empty_table_has_v():
    table("t", [])
    assert rows("SELECT count(v['uid']) FROM t") == [(0,)]
    assert rows("SELECT * FROM t WHERE v['uid'] = '1'") == []
    assert rows("SELECT sum(v) FROM t") == [(None,)]


@pytest.mark.parametrize(
    "sql",
    [
        'SELECT "from", "to", "count" FROM follow WHERE "to" = \'b\'',
        "SELECT from, to, count FROM follow WHERE from = 'a' AND to IS DISTINCT FROM 'from' ORDER BY to, from",
        "SELECT min(from), to, sum(count) count FROM (FROM follow) GROUP BY to, from HAVING from IN ('a')",
        "SELECT f.from, v['to'], v['count']::INT FROM follow f WHERE count > 1",
    ],
)
def test_fields_may_be_named_from_to_and_count(sql):
    table("follow", [{"from": "a", "to": "b", "count": 2}, {"from": "c", "to": "from", "count": 1}])
    assert rows(sql) == [("a", "b", 2)]


def test_a_from_with_no_table_is_still_an_error():
    with pytest.raises(UsageError, match="the SQL is wrong"):
        query("SELECT 1 FROM")

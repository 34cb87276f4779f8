"""A parameter's value stays a value, in every dialect."""

from datetime import UTC, date, datetime

import pytest

from dataflow import DataNode, Param, SqlQueryNode

TEXTS = ["x' OR '1'='1", "\\' OR 1=1 -- ", "ends in \\", "'; DROP TABLE t; --", '" `t` $$ %s :n ? /*', "a\nb\t\\n 😀"]
QUERY = "SELECT n, :text AS echo FROM t WHERE s = :text AND d = :day AND w < :time AND f < :f AND b = :b LIMIT :n"
VALUES = {"day": date(2016, 5, 2), "time": datetime(2016, 5, 2, 0, 0, 0, 1, UTC), "f": 1e-5, "b": True, "n": 9}


@pytest.mark.parametrize("engine", ["duckdb", "native"])
def test_a_value_never_becomes_syntax(store, engine):
    rest = {"d": date(2016, 5, 2), "w": datetime(2016, 5, 2), "f": 0.0, "b": True}
    DataNode.create("t", **store).add({"n": n, "s": text, **rest} for n, text in enumerate(TEXTS))
    params = {"text": Param(str)} | {name: Param(type(value), default=value) for name, value in VALUES.items()}
    target = DataNode.create("result", **store)
    node = SqlQueryNode.create("q", query=QUERY, engine=engine, params=params, data_node_id=target)
    for n, text in enumerate(TEXTS):
        assert node.preview(params={"text": text}) == [{"n": n, "echo": text}]
    node.compute(params={"text": TEXTS[1]})
    assert node.all() == [{"n": 1, "echo": TEXTS[1]}]
    assert node.preview() == []

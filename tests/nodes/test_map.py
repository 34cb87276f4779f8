from decimal import Decimal

import pytest

from dataflow import ComputeError, MapNode, UsageError
from tests.support.nodes import computed

pytestmark = pytest.mark.usefixtures("project")


def test_a_tables_rules_apply_in_order():
    rules = [
        {"key": "code", "mapped_key": "about.size", "values": {"1": "small", "l": "large"}},
        {"key": "about.size", "mapped_key": "big", "values": {"large": True}, "default": False},
    ]
    found = computed(MapNode, [{"code": code} for code in (1, Decimal(1), "l", "x")], rules)
    expected = [("small", False), ("small", False), ("large", True), ("x", False)]
    assert [(record["about"]["size"], record["big"]) for record in found] == expected


@pytest.mark.parametrize("rule", [{"key": "a", "map": "lambda x: x"}, {"values": {}}, {"key": "a", "values": "x"}])
def test_a_table_holds_only_rules(rule):
    with pytest.raises(ComputeError, match="is no rule"):
        computed(MapNode, [{"a": 1}], [rule])


def test_a_failure_names_its_record():
    with pytest.raises(ComputeError, match="ZeroDivisionError") as caught:
        computed(MapNode, [{"n": 1}, {"n": 0}], function=lambda record: {"n": 1 / record["n"]})
    assert caught.value.record == {"n": 0}


def test_a_batch_function_owes_one_result_for_each_record():
    with pytest.raises(ComputeError, match="got 2 records and gave 1 results"):
        computed(MapNode, [{"n": 1}, {"n": 2}], function=lambda records: records[:1], batch_size=5)


def test_a_map_with_neither_function_nor_table_fails_at_create():
    with pytest.raises(UsageError, match="give it a `function`"):
        computed(MapNode, [])

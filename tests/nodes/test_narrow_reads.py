"""A store reads only the fields that a function can see."""

import pytest
from bson.datetime_ms import DatetimeMS

from dataflow import ComputeError, DataNode, MapNode, MapReduceNode
from tests.support.nodes import computed


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (MapNode, {"function": lambda row: {"share": 1 / row["n"]}}),
        (MapReduceNode, {"map": lambda row: [(1, 1 / row["n"])], "reduce": lambda _, values: sum(values)}),
    ],
)
def test_a_failure_still_shows_the_whole_record(project, kind, options):
    records = [{"name": "a", "n": 1}, {"name": "b", "n": 0}, {"name": "c", "n": 0}]
    with pytest.raises(ComputeError, match="ZeroDivisionError") as failure:
        computed(kind, records, **options)
    assert failure.value.record == records[1]


def test_a_field_that_the_function_never_sees_is_not_read(mongo):
    mongo.main.a.insert_one({"n": 2, "beyond_python": DatetimeMS(2**62)})
    node = MapNode.create("node", dependency_ids=[DataNode.create("a")], function=lambda row: {"m": row["n"]})
    node.compute()
    assert node.all() == [{"m": 2}]

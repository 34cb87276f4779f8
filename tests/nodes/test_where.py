import pytest

from dataflow import DataNode, UsageError, WhereNode
from tests.support.nodes import computed, holding

pytestmark = pytest.mark.usefixtures("project")


def test_a_filter_that_stops_matching_empties_its_target(store):
    source = holding("source", [{"ok": True}] * 3, **store)
    node = WhereNode.create(
        "node", dependency_ids=[source], data_node_id=DataNode.create("out", **store), where={"ok": True}
    )
    node.compute()
    assert node.count() == 3
    source.add([{"ok": False}], replace=True)
    node.compute()
    assert node.all() == []


def test_a_row_that_commits_late_with_an_earlier_id_is_in_the_next_run(mongo):
    node = WhereNode.create("node", dependency_ids=[holding("source", [{"_id": 5, "at": 5}])], where={"at": {">": 0}})
    node.compute()
    mongo.main.source.insert_one({"_id": 1, "at": 1})
    node.compute()
    assert node.all() == [{"_id": 1, "at": 1}, {"_id": 5, "at": 5}]


def test_the_store_picks_the_records():
    node = WhereNode.create("node", dependency_ids=[holding("source", [{"n": n} for n in range(50)])], where={"n": 7})
    assert node.compute().steps["node"].rows_read == 1


@pytest.mark.parametrize("wanted", [(1, 2), {1, 2}, range(1, 3), {"!=": {0, 3}}])
def test_one_of_takes_the_same_collections_as_a_read(wanted):
    assert computed(WhereNode, [{"n": n} for n in range(4)], where={"n": wanted}) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (None, "is required"),
        ("n > 1", "must be a dict"),
        ({"n": {"=>": 1}}, "not an operator"),
        ({"n": {"~": "("}}, "cannot take"),
    ],
)
def test_a_wrong_filter_fails_at_create(where, message):
    with pytest.raises(UsageError, match=message):
        WhereNode.create("node", dependency_ids=[DataNode.create("source")], where=where)

from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from dataflow import DataNode, SelectKeysNode, UsageError, WhereNode
from dataflow.stores.sql import staging
from tests.support.nodes import computed, holding
from tests.support.stores import emptied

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


@pytest.mark.parametrize("backend", ["postgresql", "mysql"])
@pytest.mark.parametrize(
    ("kind", "options"), [(WhereNode, {"where": {"n": {">": 1}}}), (SelectKeysNode, {"keys": ["doc", "price", "n"]})]
)
def test_a_copy_inside_the_database_gives_what_python_gives(request, monkeypatch, backend, kind, options):
    store = emptied(backend, request, monkeypatch)
    each = {"at": datetime(2024, 1, 2, 3, 4, 5, 6, UTC), "doc": {"b": [1, Decimal(2)], "a": None}, "text": "Ä "}
    each |= {"price": Decimal("1.50"), "bytes": b"\0", "id": UUID(int=1), "ok": True, "half": 0.1, "none": None}
    source, found = holding("source", [each | {"n": n} for n in (3, 1, 2)], **store), []
    for name, least in (("inside", 0), ("outside", 10)):
        monkeypatch.setattr(staging, "LEAST_COPIED_ROWS", least)
        node = kind.create(name, dependency_ids=[source], data_node_id=DataNode.create(name, **store), **options)
        step = node.compute().steps[name]
        after = WhereNode.create(f"after_{name}", dependency_ids=[node], where={})
        after.compute()
        node.compute(force=True)
        found.append((repr(node.all()), step.rows_read, step.rows_written, bool(node.verify()), after.is_stale()))
    assert found[0] == found[1]
    assert found[0][3:] == (True, False)

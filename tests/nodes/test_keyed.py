from datetime import UTC, datetime

import pytest

import dataflow
from dataflow import DataError, DataNode, FunctionNode, SnapshotNode, UpsertNode, UsageError
from dataflow.stores.mongodb import dataset

pytestmark = pytest.mark.usefixtures("either_server")


@pytest.fixture(params=["small", "large"])
def any_size(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(dataset, "TRANSACTION_BYTES", 0)


def test_an_upsert_replaces_in_place_and_the_last_wins(any_size):
    node = UpsertNode.create("people", index_key="id")
    node.add([{"id": 1, "old": True}, {"id": 2}, {"id": 1, "v": 0}])
    assert node.all() == [{"id": 1, "v": 0}, {"id": 2}]
    node.add([{"id": 3}, {"id": 1.0, "v": 1}, {"id": True}, {"id": 3, "v": 2}])
    assert node.all() == [{"id": 1, "v": 1}, {"id": 2}, {"id": 3, "v": 2}, {"id": True}]


def test_a_key_with_a_null_is_one_key(any_size):
    node = UpsertNode.create("sales", index_key=["region", "shop.name"])
    for total in (1, 2, 3):
        node.add([{"region": "eu", "shop": {"name": None}, "total": total}])
    assert node.all(fields=["total"]) == [{"total": 3}]


def test_an_upsert_that_breaks_another_unique_index_changes_nothing(any_size):
    node = UpsertNode.create("people", index_key="id", indexes=[{"key": "mail", "unique": True}])
    before = [{"id": 1, "mail": "a"}, {"id": 2, "mail": "b"}]
    node.add(before)
    with pytest.raises(DataError, match="must be unique"):
        node.add([{"id": 1, "mail": "new"}, {"id": 3, "mail": "b"}])
    assert node.all() == before


def test_records_may_be_keyed_by_their_own_ids(any_size):
    node = UpsertNode.create("people", index_key="_id")
    node.add([{"_id": "b", "v": 1}, {"_id": "b", "v": 2}])
    node.add([{"_id": "a", "v": 3}, {"_id": "b", "v": 4}, {"_id": "a", "v": 5}])
    assert node.all() == [{"_id": "a", "v": 5}, {"_id": "b", "v": 4}]


def test_a_misspelt_key_does_not_fold_all_records_into_one():
    with pytest.raises(DataError, match="has no 'ID', which is the key"):
        UpsertNode.create("people", index_key="ID").add([{"id": 1}, {"id": 2}])


def test_a_node_with_repeated_keys_cannot_become_an_upsert_node():
    DataNode.create("people").add([{"id": 1}, {"id": 1}])
    with pytest.raises(UsageError, match="two of its records"):
        UpsertNode.create("people", index_key="id")


def test_a_snapshot_keeps_only_what_differs_from_the_newest():
    node = SnapshotNode.create("prices", index_key="sku", updated_at_key="at")
    seen = datetime(2024, 1, 1, 0, 0, 0, 123456, UTC)

    def price(day, cents, sku="a"):
        return {"sku": sku, "at": datetime(2024, 1, day, tzinfo=UTC), "cents": cents, "seen": seen}

    node.add([price(1, 5), price(2, 5), price(2, 5, "b")])
    node.add([price(3, 5.0), price(4, 6), price(5, 6), price(6, 5)])
    node.add([price(4, 6), price(7, 5)])
    assert [(r["sku"], r["at"].day, r["cents"]) for r in node.all()] == [
        ("a", 1, 5),
        ("b", 2, 5),
        ("a", 4, 6),
        ("a", 6, 5),
    ]


def test_a_keyed_target_accumulates_and_accepts_other_writers():
    source, target = DataNode.create("source"), UpsertNode.create("target", index_key="id")
    copy = dataflow.map(source, data_node_id=target, name="copy")(lambda record: record)
    target.add([{"id": 0}])
    for records in ([{"id": 1, "v": 1}, {"id": 2}], [{"id": 1, "v": 2}]):
        source.add(records, replace=True)
        copy.compute()
    target.add([{"id": 9}])
    assert target.all() == [{"id": 0}, {"id": 1, "v": 2}, {"id": 2}, {"id": 9}]
    assert not copy.is_stale()


def test_an_upsert_replaces_a_record_whose_field_starts_with_a_dollar(either_server):
    node = UpsertNode.create("prices", index_key="id")
    node.add([{"id": 1, "$ price": 1}, {"id": 2}])
    node.add([{"id": 1, "$ price": 2}])
    assert node.all() == [{"id": 1, "$ price": 2}, {"id": 2}]


def test_a_misspelt_part_of_a_key_folds_no_records(project):
    node = UpsertNode.create("stock", index_key=["sku", "shpo"])
    with pytest.raises(DataError, match=r'no record has "shpo".*Did you mean "shop"'):
        node.add([{"sku": 1, "shop": "a"}, {"sku": 1, "shop": "b"}])
    assert node.add([{"sku": 1, "shop": "a", "shpo": None}]) == node.add([{"sku": 2, "ship": 1}]) == 1


def test_a_csv_file_gives_a_key_in_the_type_that_the_node_holds(project, store):
    (project / "text.csv").write_text("sku,left\n00100,5\n200,1\n")
    (project / "numbers.csv").write_text("sku,left\n200,9\n")
    node = UpsertNode.create("stock", index_key="sku", **store)
    node.import_file("text.csv")
    FunctionNode.create("load", function=lambda: node.import_file("numbers.csv") and None, data_node_id=None).compute()
    assert node.all() == [{"sku": "00100", "left": 5}, {"sku": "200", "left": 9}]
    node.import_file("numbers.csv", replace=True)
    with pytest.raises(DataError, match=r"gives the key .sku. as text, such as '00100', but the node holds 200"):
        node.import_file("text.csv", types={"left": "string"})
    node.add([{"sku": "A7", "left": 1}, {"sku": 200, "left": 0}], replace=True)
    node.import_file("numbers.csv")
    assert node.all() == [{"sku": "A7", "left": 1}, {"sku": 200, "left": 9}]

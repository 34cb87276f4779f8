"""What a refresh redoes, and when the engine rebuilds instead."""

import shutil
import stat
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pymongo
import pytest
from bson import ObjectId

import dataflow
from dataflow import (
    ComputeError,
    DataNode,
    FileNode,
    JoinNode,
    MapNode,
    MergeNode,
    NewestNode,
    ReadOnlyDataNode,
    SqlQueryNode,
    WhereNode,
)
from dataflow.checks import MinCount, NotNull, References, Unique
from dataflow.engine import caches
from dataflow.engine.refreshing import refresh
from dataflow.stores.mongodb import patches
from dataflow.stores.mongodb.client import forget
from tests.support.mongod import own_server
from tests.support.nodes import holding
from tests.support.processes import wait_for

pytestmark = pytest.mark.usefixtures("project")


def doubled(record):
    with open("calls", "a") as calls:
        print(record["n"], file=calls)
    return {**record, "twice": record["v"] * 2}


def calls():
    """The records that `doubled` got since the last look."""
    found = sorted(map(int, Path("calls").read_text().split()))
    Path("calls").write_text("")
    return found


def numbers(count=20, name="source"):
    return holding(name, [{"n": n, "v": n} for n in range(count)])


def mapped(source, name="mapped", **options):
    node = MapNode.create(name, dependency_ids=[source], function=doubled, **options)
    node.compute(jobs=1)
    calls()
    return node


def refreshed(node, mode="incremental", how=""):
    planned = node.plan().steps[node.name]
    step = node.compute(jobs=1).steps[node.name]
    assert (step.state, step.mode) == ("computed", mode), step
    assert how in step.how
    assert planned.mode == mode or planned.how != step.how
    assert not node.is_stale()
    return step


def test_a_function_is_called_only_for_what_changed(store, mongo):
    source = numbers()
    node = mapped(source, data_node_id=DataNode.create("target", **store))
    source.add([{"n": 20, "v": 0}])
    mongo.main.source.update_one({"n": 3}, {"$set": {"v": 50}})
    mongo.main.source.delete_one({"n": 4})
    assert "incremental: 3 records changed" in str(node.plan())
    step = refreshed(node)
    assert (calls(), step.rows_read, step.rows_written) == ([3, 20], 2, 2)
    assert node.all() == [{**each, "twice": each["v"] * 2} for each in source.all()]


def test_another_programs_collection_refreshes_whatever_its_ids(store, mongo):
    ids = [ObjectId(), "text", 7, -1, 2.5, {"a": 1}] if store["db_backend"] == "mongodb" else [*"abc", *"def"]
    mongo.main.live.insert_many([{"_id": each, "n": n, "v": 1} for n, each in enumerate(ids)])
    source = ReadOnlyDataNode.create("live")
    node = mapped(source, data_node_id=DataNode.create("target", **store))
    for n in range(len(ids)):
        mongo.main.live.update_one({"n": n}, {"$set": {"v": 2}})
        refreshed(node)
        assert calls() == [n]
    mongo.main.live.delete_many({"n": {"$in": [1, 5]}})
    refreshed(node)
    assert node.all() == [{**each, "twice": 4} for each in source.all()]


def joined(join_type):
    orders = holding("orders", [{"order": n, "who": n % 3} for n in range(6)])
    people = holding("people", [{"id": 0, "name": "a"}, {"id": 1, "name": "b"}, {"id": 9, "name": "z"}])
    node = JoinNode.create("joined", dependency_ids=[orders, people], key1="who", key2="id", join_type=join_type)
    node.compute()
    return node, people


def names(node):
    return {each.get("order"): each.get("name") for each in node.all()}


def test_a_join_follows_a_key_that_changes_on_either_side_or_both(mongo):
    node, _ = joined("inner")
    mongo.main.orders.update_one({"order": 0}, {"$set": {"who": 1}})
    assert refreshed(node).rows_written == 1
    assert names(node) == {0: "b", 1: "b", 3: "a", 4: "b"}
    mongo.main.people.update_one({"id": 1}, {"$set": {"id": 2}})
    mongo.main.orders.update_one({"order": 3}, {"$set": {"who": 2}})
    refreshed(node)
    assert names(node) == {2: "b", 3: "b", 5: "b"}


def test_a_left_join_gains_and_loses_its_match():
    node, people = joined("left")
    people.add([{"id": 2, "name": "c"}])
    assert refreshed(node).rows_written == 2
    assert names(node) == dict(enumerate("abcabc"))
    people.clear({"id": 0})
    refreshed(node)
    assert names(node) == dict(enumerate([None, "b", "c"] * 2))


def test_a_full_join_shows_a_right_record_only_while_it_has_no_match(mongo):
    node, _ = joined("full")
    mongo.main.orders.update_one({"order": 2}, {"$set": {"who": 9}})
    refreshed(node)
    assert (node.count(), names(node)[2]) == (6, "z")
    mongo.main.orders.delete_one({"order": 2})
    refreshed(node)
    assert (node.count(), names(node)[None]) == (6, "z")


def test_a_join_whose_keys_stop_sharing_a_type_fails_as_a_rebuild_would():
    left, right = holding("left", [{"k": 1}, {"k": "a"}]), holding("right", [{"k": 1}])
    node = JoinNode.create("joined", dependency_ids=[left, right], key1="k", key2="k")
    node.compute()
    left.clear({"k": 1})
    with pytest.raises(ComputeError, match="nothing can match"):
        node.compute()


def test_a_record_starts_and_stops_passing_a_filter(mongo):
    node = WhereNode.create("small", dependency_ids=[numbers()], where={"v": {"<": 2}})
    node.compute()
    mongo.main.source.update_one({"n": 0}, {"$set": {"v": 5}})
    mongo.main.source.update_one({"n": 9}, {"$set": {"v": 0}})
    refreshed(node)
    assert node.all() == [{"n": 1, "v": 1}, {"n": 9, "v": 0}]


def test_deleting_the_newest_record_brings_back_the_one_before():
    source = holding("source", [{"id": n % 2, "at": n} for n in range(10)])
    node = NewestNode.create("newest", dependency_ids=[source], id_key="id", date_key="at")
    node.compute()
    source.clear({"at": 9})
    assert refreshed(node).rows_read == 4
    assert node.all() == [{"id": 0, "at": 8}, {"id": 1, "at": 7}]


def test_a_merge_keeps_its_inputs_end_to_end(store):
    first, second = numbers(3, "first"), numbers(3, "second")
    node = MergeNode.create("merged", dependency_ids=[first, second], data_node_id=DataNode.create("target", **store))
    node.compute()
    first.add([{"n": 7, "v": 7}])
    refreshed(node)
    assert [each["n"] for each in node.all()] == [0, 1, 2, 7, 0, 1, 2]


def test_two_consumers_at_different_versions_each_get_their_own_changes():
    source = numbers(40)
    eager, lazy = mapped(source, "eager"), mapped(source, "lazy")
    for n in range(40, 52):
        source.add([{"n": n, "v": 0}])
        refreshed(eager)
        assert calls() == [n]
    refreshed(lazy)
    assert calls() == list(range(40, 52))
    assert lazy.all() == eager.all()


@pytest.mark.parametrize("written", ["source", "mapped"])
def test_a_write_during_a_refresh_leaves_the_node_stale(written, mongo, monkeypatch):
    source = numbers()
    node, transact = mapped(source), patches.transact

    def interfering(*arguments):
        mongo.main[written].update_one({"n": 1}, {"$set": {"v": 100}})
        return transact(*arguments)

    source.add([{"n": 20, "v": 0}])
    with monkeypatch.context() as patch:
        patch.setattr(patches, "transact", interfering)
        assert node.compute(jobs=1).steps["mapped"].mode == "incremental"
    assert node.is_stale()
    refreshed(node, "incremental" if written == "source" else "full")
    assert node.all() == [{**each, "twice": each["v"] * 2} for each in source.all()]


def test_an_oplog_that_has_rolled_over_means_a_rebuild(tmp_path_factory):
    with own_server(tmp_path_factory.mktemp("short"), "--oplogSize=1", "--syncdelay=1", replica_set=True) as url:
        dataflow.connect(url)
        source = numbers()
        node = mapped(source)
        with pymongo.MongoClient(url) as other:
            other.main.source.update_one({"n": 1}, {"$set": {"v": 100}})
            oplog = other.local["oplog.rs"]

            def forgotten():
                other.main.noise.insert_one({"text": "x" * 200_000})
                return not oplog.find_one({"ns": "main.source"})

            wait_for(forgotten)
        refreshed(node, "full", "history no longer holds")
        assert node.find({"n": 1})["twice"] == 200
        forget(url)


def test_a_refresh_that_changes_no_output_leaves_descendants_fresh(store, mongo):
    node = dataflow.SelectKeysNode.create(
        "ns", dependency_ids=[numbers()], keys="n", data_node_id=DataNode.create("target", **store)
    )
    child = WhereNode.create("child", dependency_ids=[node], where={"n": 1})
    child.compute()
    mongo.main.source.update_one({"n": 1}, {"$set": {"v": 100}})
    steps = child.compute().steps
    assert (steps["ns"].mode, steps["ns"].rows_written, steps["child"].state) == ("incremental", 0, "fresh")


def test_a_rebuild_with_the_same_output_costs_neither_descendants_nor_the_next_refresh(store):
    source = numbers()
    node = WhereNode.create(
        "all", dependency_ids=[source], where={"v": {"<": 90}}, data_node_id=DataNode.create("target", **store)
    )
    child = WhereNode.create("child", dependency_ids=[node], where={"n": 1})
    child.compute()
    for number, rebuild in enumerate([lambda: node.compute(force=True), lambda: node.compute()]):
        source.clear({"n": number + 2})
        assert child.compute().steps["all"].mode == "incremental"
        node.where = {"v": {"<": 90 + number}}
        node.save()
        assert rebuild().steps["all"].mode == "full"
        assert not child.is_stale()
    source.clear({"n": 10})
    source.add([{"n": 30, "v": 0}])
    refreshed(node)
    assert node.all() == source.all()


@pytest.mark.parametrize(
    ("check", "bad"),
    [(Unique("n"), {"n": 1, "v": 1}), (NotNull("n"), {"n": None, "v": 1}), (References("v", "kept", "n"), None),
     (MinCount(20), None)],
)  # fmt: skip
def test_checks_guard_a_refresh(check, bad, store):
    source = holding("source", [{"n": n, "v": 0} for n in range(20)])
    node = WhereNode.create(
        "kept", dependency_ids=[source], where={"x": None}, checks=[check], data_node_id=DataNode.create("t", **store)
    )
    node.compute()
    before = node.all()
    source.add([bad]) if bad else source.clear({"n": 0})
    with pytest.raises(ComputeError, match="the check"):
        node.compute()
    assert node.all() == before
    source.clear(bad) if bad else source.add([{"n": 0, "v": 0}])
    source.add([{"n": 1, "v": 0}] * (bad == {"n": 1, "v": 1} and not source.count({"n": 1})))
    refreshed(node)
    assert node.all(sort={"n": 1}) == before


def test_a_refresh_that_breaks_a_unique_index_changes_nothing(store, mongo):
    source = numbers()
    node = mapped(source, data_node_id=DataNode.create("target", indexes=[{"key": "n", "unique": True}], **store))
    before = node.all()
    mongo.main.source.update_one({"n": 2}, {"$set": {"v": 100}})
    source.add([{"n": 1, "v": 1}])
    with pytest.raises(ComputeError, match="must be unique"):
        node.compute(jobs=1)
    assert node.all() == before


def share(record):
    return {**record, "of": dataflow.data_node("source").count()}


def test_code_that_reads_all_of_an_input_is_rebuilt_when_it_changes():
    source, rates = numbers(), numbers(1, "rates")
    peeking = MapNode.create("peeking", dependency_ids=[source], function=share)
    declared = MapNode.create("declared", dependency_ids=[source, rates], function=lambda each, _: each)
    dataflow.compute(peeking, declared, jobs=1)
    source.add([{"n": 20}])
    refreshed(peeking, "full", 'all of "source"')
    assert {each["of"] for each in peeking.all()} == {21}
    refreshed(declared)
    rates.add([{"n": 1}])
    refreshed(declared, "full", 'all of "rates"')


def test_each_cause_of_a_rebuild_is_named(mongo):
    source = numbers(2000)
    node = WhereNode.create("kept", dependency_ids=[source], where={"x": None})
    node.compute()
    mongo.main.source.update_many({}, {"$inc": {"v": 1}})
    refreshed(node, "full", "a rebuild is cheaper")
    source.add([{"n": n} for n in range(2000)], replace=True)
    refreshed(node, "full", "replaced whole")
    for spoil in (lambda path: path.write_bytes(bytes(path.stat().st_size)), lambda path: shutil.rmtree(caches.root())):
        spoil(next(caches.root().glob(f"*/{node.data_node.id}/*")))
        source.add([{"n": -1}])
        refreshed(node, "full", "not in the cache")
    mongo.main.source.rename("away")
    mongo.main.away.delete_one({"n": 5})
    mongo.main.away.rename("source")
    refreshed(node, "full", "history")
    assert node.all() == source.all()


def test_a_sql_input_is_no_obstacle_until_it_changes(stores):
    source, table = numbers(), holding("table", [{"n": 20, "w": 1}], **stores["postgresql"])
    node = JoinNode.create("joined", dependency_ids=[source, table], key1="n", key2="n")
    node.compute()
    source.add([{"n": 20}])
    refreshed(node)
    table.add([{"n": 0, "w": 2}])
    refreshed(node, "full", "no change stream")
    assert node.count() == 2


def test_new_files_under_a_glob_are_added_records():
    def write(day, *values):
        Path(f"{day}.jsonl").write_text("".join(f'{{"n": {day}, "v": {value}}}\n' for value in values))

    write(1, 1, 2)
    write(2, 3)
    source = FileNode.create("days", path="*.jsonl")
    node = mapped(source)
    newest = NewestNode.create("newest", dependency_ids=[source], id_key="v", date_key="n")
    newest.compute()
    write(3, 1, 5)
    assert (refreshed(node).how, calls()) == ("1 file changed", [3, 3])
    refreshed(newest)
    write(2, 4)
    Path("1.jsonl").unlink()
    refreshed(node)
    assert (calls(), sorted(each["v"] for each in node.all())) == ([2], [1, 4, 5])
    refreshed(newest)
    assert newest.all(sort={"v": 1}) == [{"n": 3, "v": 1}, {"n": 2, "v": 4}, {"n": 3, "v": 5}]


def test_the_lineage_stays_bounded_and_private(monkeypatch):
    monkeypatch.setattr(refresh, "_MOST_FILES", 3)
    source = numbers()
    node = mapped(source)
    for n in range(8):
        source.clear({"n": n})
        refreshed(node)
    folder = next(caches.root().glob(f"*/{node.data_node.id}"))
    assert 0 < len(list(folder.iterdir())) <= 3
    assert {stat.S_IMODE(each.stat().st_mode) & 0o077 for each in (caches.root(), *caches.root().rglob("*"))} == {0}
    assert [each["n"] for each in node.all()] == list(range(8, 20))


def test_an_accepted_edit_of_the_keys_leaves_no_lineage_behind():
    source = holding("source", [{"a": n % 2, "b": 5, "at": n} for n in range(10)])
    node = NewestNode.create("newest", dependency_ids=[source], id_key=["a", "b"], date_key="at")
    node.compute()
    node.id_key = ["b", "a"]
    node.save()
    node.accept()
    source.add([{"a": 1, "b": 5, "at": 11}])
    refreshed(node, "full", "accepted")
    assert sorted(each["at"] for each in node.all()) == [8, 11]


def by_time(record):
    return {"_id": datetime(2024, 1, 1, microsecond=1000 + record["n"] * 100), "n": record["n"]}


@pytest.mark.parametrize("store", ["postgresql", "mysql"], indirect=True)
class TestSqlTargets:
    def test_ids_keep_their_microseconds(self, store):
        source = numbers(5)
        node = MapNode.create(
            "m", dependency_ids=[source], function=by_time, data_node_id=DataNode.create("t", **store)
        )
        node.compute()
        source.clear({"n": 3})
        refreshed(node)
        assert [each["n"] for each in node.all()] == [0, 1, 2, 4]

    @pytest.mark.parametrize("odd", [{"v": 2.5}, {"v": "text"}, {"v": Decimal("0.125")}, {"v": 1, "email": "a"}])
    def test_columns_are_those_of_a_rebuild(self, store, odd):
        source = holding("source", [{"n": n, "v": 1} for n in range(5)] + [{"n": 9, **odd}, {"n": 8, **odd}])
        node = WhereNode.create(
            "w", dependency_ids=[source], where={"x": None}, data_node_id=DataNode.create("t", **store)
        )
        node.compute()
        source.clear({"n": 9})
        refreshed(node)
        source.clear({"n": 8})
        refreshed(node, "full", "may have to change")
        assert repr(node.all()) == repr(source.all())


def test_ids_are_the_same_only_where_mongodb_says_so(mongo):
    live = mongo.main.live
    live.insert_many([{"_id": each, "v": 0} for each in ({"a": 1, "b": 2}, {"b": 2, "a": 1}, -1, *range(9))])
    node = WhereNode.create("all", dependency_ids=[ReadOnlyDataNode.create("live")], where={"x": None})
    node.compute()
    live.update_many({"_id.a": 1}, {"$set": {"v": 1}})
    live.delete_one({"_id": -1})
    live.insert_one({"_id": -1.0, "v": 2})
    refreshed(node)
    assert repr(node.all()) == repr(list(live.find(sort=["_id"])))


def test_a_collection_that_is_restored_under_its_uuid_is_rebuilt(mongo):
    mongo.main.live.insert_many([{"_id": n} for n in range(10)])
    node = WhereNode.create("all", dependency_ids=[ReadOnlyDataNode.create("live")], where={"x": None})
    node.compute()
    [described] = mongo.main.list_collections(filter={"name": "live"})
    mongo.main.live.drop()
    again = {"op": "c", "ns": "main.$cmd", "ui": described["info"]["uuid"], "o": {"create": "live"}}
    mongo.admin.command("applyOps", [again])
    mongo.main.live.insert_one({"_id": 3})
    refreshed(node, "full")
    assert node.all() == [{"_id": 3}]


def test_an_upsert_of_the_same_records_is_no_change():
    source, records = dataflow.UpsertNode.create("source", index_key="n"), [{"n": n, "v": 1} for n in range(50)]
    source.add(records)
    node = mapped(source)
    source.add(records)
    assert not node.is_stale()
    source.add([*records, {"n": 7, "v": 2}])
    refreshed(node)
    assert calls() == [7]


def test_a_file_written_again_with_the_same_bytes_is_unchanged():
    Path("names.csv").write_text("n,name\n20,a\n")
    source = numbers()
    node = JoinNode.create("j", dependency_ids=[source, FileNode.create("names", path="names.csv")], key1="n", key2="n")
    node.compute()
    Path("names.csv").write_text("n,name\n20,a\n")
    source.add([{"n": 20}])
    refreshed(node)
    assert node.all() == [{"n": 20, "name": "a"}]


class TestSql:
    @pytest.fixture
    def source(self):
        return holding("source", [{"n": n, "v": 1} for n in range(6000)])

    def test_it_reads_only_the_changes_and_keeps_the_order(self, source, mongo):
        node = SqlQueryNode.create("q", query="SELECT sum(v) AS total, list(n)[:3] AS first, count(*) AS c FROM source")
        node.compute()
        for round in range(2):  # a few changes are read again, rather than written into the copy
            source.add([{"n": -1, "v": 10}])
            mongo.main.source.delete_one({"n": round * 2})
            mongo.main.source.update_one({"n": 1}, {"$inc": {"v": 100}})
            assert refreshed(node, "full").rows_read == 2 + round
        assert node.all() == [{"total": 6218, "first": [1, 3, 4], "c": 6000}]

    def test_types_and_columns_are_those_of_a_full_read(self, source, mongo):
        def last():
            return repr(dataflow.query("SELECT * FROM source WHERE n = 5999"))

        assert last() == "[{'n': 5999, 'v': 1}]"
        source.add([{"n": -1, "v": 0.5, "new": "x"}])
        assert last() == "[{'n': 5999, 'v': 1.0, 'new': None}]"
        source.clear({"n": -1})
        assert last() == "[{'n': 5999, 'v': 1}]"

    def test_a_record_that_comes_in_before_others_takes_its_place(self, mongo):
        mongo.main.live.insert_many([{"_id": n * 2, "v": n} for n in range(2000)])
        ReadOnlyDataNode.create("live")
        for added in ([], [3995], [-1, 5000]):
            mongo.main.live.insert_many([{"_id": each, "v": -each} for each in added]) if added else None
            assert dataflow.query("SELECT v FROM live") == list(mongo.main.live.find({}, {"_id": 0}, sort=["_id"]))

    def test_copies_stay_under_the_cap(self, source, monkeypatch):
        monkeypatch.setattr(caches, "COLUMNS_BYTES", 150_000)
        for field, total in (("v", 6000), ("n", sum(range(6000)))):
            assert dataflow.query(f"SELECT sum({field}) AS s FROM source") == [{"s": total}]
        assert len(list(caches.columns().iterdir())) == 1

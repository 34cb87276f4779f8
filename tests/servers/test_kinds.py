"""What is particular to a standalone server, a user with few rights, and `mongos`. `--server` runs the rest."""

import pytest

from dataflow import DataChanged, DataNode, MapNode, ReadOnlyDataNode, ServerError, UpsertNode
from tests.support.deployments import PASSWORD, SHARDS
from tests.support.scenario import live_through_changes, made_fresh


class TestStandalone:
    def test_a_change_means_a_rebuild(self, on):
        live_through_changes(on("standalone")[1], "full")

    def test_a_read_notices_an_upsert_that_keeps_the_count(self, on):
        on("standalone")
        people = UpsertNode.create("people", index_key="id")
        people.add({"id": n, "text": "a" * 50_000} for n in range(200))
        records = people.stream()
        next(records)
        people.add([{"id": 0, "text": "b"}, {"id": 199, "text": "b"}])
        with pytest.raises(DataChanged):
            list(records)


class TestReadWrite:
    def test_the_role_is_enough_to_refresh(self, on):
        live_through_changes(on("read-write")[1], "incremental")

    def test_a_source_needs_only_read_and_a_missing_right_is_named(self, on, monkeypatch):
        deployment, other = on("read-write")
        other.theirs.command("createUser", "reader", pwd=PASSWORD, roles=["read"])
        url = deployment.url.replace("//app:", "//reader:") + "&authSource=theirs"
        monkeypatch.setenv("DATAFLOW_CONNECTION_THEIRS", url)
        theirs = {"connection": "theirs", "db_name": "theirs"}
        other.theirs.live.insert_many([{"n": n} for n in range(20)])
        copy = MapNode.create("copy", dependency_ids=[ReadOnlyDataNode.create("live", **theirs)], function=dict)
        made_fresh(copy)
        other.theirs.live.delete_one({})
        assert (made_fresh(copy), copy.count()) == ("incremental", 19)
        with pytest.raises(ServerError, match=r"on theirs to execute command \w+\. .* role readWrite") as caught:
            DataNode.create("ours", **theirs).add([{"private": 1}])
        assert "{" not in str(caught.value)


class TestMongos:
    def test_databases_may_be_on_different_shards(self, on):
        _, other = on("mongos")
        for name, shard in zip(("shop", "main"), SHARDS, strict=True):
            other.admin.command("enableSharding", name, primaryShard=shard)
        live_through_changes(other, "incremental")

    def test_a_sharded_source_is_followed_on_every_shard(self, on):
        _, other = on("mongos")
        other.admin.command("enableSharding", "shop", primaryShard=SHARDS[0])
        other.admin.command("shardCollection", "shop.live", key={"region": 1})
        live = other.shop.live
        live.insert_many([{"_id": n, "region": n % 2, "n": n} for n in range(40)])
        source = ReadOnlyDataNode.create("live", db_name="shop")
        copy = MapNode.create("copy", dependency_ids=[source], function=without_id)

        def follows():
            mode = made_fresh(copy)
            assert sorted(map(str, copy.all())) == sorted(map(str, live.find({}, {"_id": 0})))
            return mode

        assert follows() == "full"
        other.admin.command("moveRange", "shop.live", min={"region": 1}, toShard=SHARDS[1])
        assert not copy.is_stale()
        for _ in range(5):  # the clock of this shard runs ahead of that of the database's own
            live.update_one({"_id": 1, "region": 1}, {"$inc": {"n": 1}})
        assert follows() == "incremental"
        live.insert_many([{"_id": n, "region": n % 2, "n": n} for n in (40, 41)])
        for n in (40, 41):  # each moves to the other shard
            live.update_one({"_id": n, "region": n % 2}, {"$set": {"region": 1 - n % 2}})
        live.insert_one({"_id": 4, "region": 1, "n": -1})  # an `_id` is unique only within its shard
        assert follows() == "incremental"
        live.delete_one({"_id": 4, "region": 0})
        assert follows() == "incremental"


def without_id(record):
    return {name: value for name, value in record.items() if name != "_id"}

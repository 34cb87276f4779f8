"""One short life of a graph, for any kind of server."""

import dataflow
from dataflow import JoinNode, UpsertNode
from tests.support.nodes import holding


def made_fresh(node):
    assert node.is_stale()
    mode = node.compute(jobs=1).steps[node.name].mode
    assert not node.is_stale()
    return mode


def live_through_changes(other, refresh):
    orders = holding("orders", [{"order": n, "who": n % 3} for n in range(600)], db_name="shop")
    people = UpsertNode.create("people", index_key="id")
    people.add([{"id": 0, "name": "a"}, {"id": 1, "name": "b"}])
    joined = JoinNode.create("joined", dependency_ids=[orders, people], key1="who", key2="id")
    assert (made_fresh(joined), joined.count()) == ("full", 400)
    orders.add([{"order": 600, "who": 1}])
    other.shop.orders.update_one({"order": 0}, {"$set": {"who": 1}})
    assert (made_fresh(joined), joined.count({"name": "b"})) == (refresh, 202)
    people.add([{"id": 1, "name": "c"}])
    made_fresh(joined)
    by_name = dataflow.query("SELECT name, count(*) AS n FROM joined GROUP BY name ORDER BY name")
    assert by_name == [{"name": "a", "n": 199}, {"name": "c", "n": 202}]
    other.main.joined.delete_one({})
    assert joined.plan().steps["joined"].reasons == ["its target was changed by another writer"]
    assert (made_fresh(joined), joined.count()) == ("full", 401)

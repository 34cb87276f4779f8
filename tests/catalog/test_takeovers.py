"""Leases that could not be released, and writers that go on after they lost one."""

from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

import pytest
from pymongo import MongoClient
from pymongo.errors import AutoReconnect

from dataflow import DataChanged, DataflowError, UpsertNode, WhereNode
from dataflow.catalog import leases, writes
from dataflow.catalog.catalog import current
from dataflow.stores.mongodb import collections, dataset, pending
from tests.support.nodes import holding
from tests.support.processes import wait_for

pytestmark = pytest.mark.usefixtures("project")


def states():
    return current().collection("states")


def numbers(*values):
    return [{"n": n} for n in values]


def expire():
    states().update_many({"lease": {"$exists": True}}, {"$set": {"lease.until": None}})


def staging():
    with MongoClient(current().url) as client:
        return [name for name in client.main.list_collection_names() if "staging" in name]


@contextmanager
def before_first(owner, name, meanwhile):
    """As if the next caller of that function were paused while something else happens."""

    def paused(*arguments, **options):
        patch.undo()
        meanwhile()
        return getattr(owner, name)(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, paused)
        yield


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(dataset, "TRANSACTION_BYTES", 0)
    monkeypatch.setattr(pending, "_AT_ONCE", 2)


def test_an_add_stands_and_its_lease_is_freed_although_the_release_met_an_outage():
    def outage():
        raise AutoReconnect

    node = holding("n", numbers(1))
    patches, cut = ExitStack(), before_first(leases.Lease, "_update", outage)
    with before_first(leases.Lease, "_release", lambda: patches.enter_context(cut)), patches:
        assert node.add(numbers(2)) == 1
    wait_for(lambda: not states().find_one({"lease": {"$exists": True}}))
    assert node.all() == numbers(1, 2)


def test_an_add_that_lost_its_lease_after_its_commit_reports_success():
    node = holding("n", numbers(1))
    with before_first(leases.Lease, "_release", lambda: (expire(), node.add(numbers(3)))):
        assert node.add(numbers(2)) == 1
    assert node.all() == numbers(1, 2, 3)


def test_a_process_does_not_wait_for_its_own_lease_whose_release_the_server_forgot():
    node = holding("n", numbers(1))
    with leases.hold(current(), node.id, "n"):
        state = states().find_one({"_id": node.id})
        assert leases.is_held(state)
    state["lease"]["until"] = datetime(2100, 1, 1, tzinfo=UTC)
    states().replace_one({"_id": node.id}, state)
    assert not leases.is_held(state)
    node.add(numbers(2))


@pytest.mark.parametrize("paused_at", ["apply_additions", "insert", "transactions.completed"])
def test_a_paused_writer_leaves_alone_what_a_later_one_has_committed(large, paused_at):
    def later_writer_commits_and_dies():
        def die():
            raise KeyboardInterrupt

        expire()
        with writes.writing(current(), node._stored(current())):
            pass
        with before_first(pending, "apply_additions", die), pytest.raises(KeyboardInterrupt):
            node.add(numbers(5, 6))

    node = holding("n", numbers(1))
    owner = pending.transactions if "." in paused_at else pending
    with before_first(owner, paused_at.split(".")[-1], later_writer_commits_and_dies):
        if "." in paused_at:
            node.add(numbers(2, 3, 4))
        else:
            with pytest.raises(DataChanged, match="has settled this write"):
                node.add(numbers(2, 3, 4))
    assert (node.all(), staging()) == (numbers(1, 2, 3, 4, 5, 6), [])


@pytest.mark.parametrize("transaction_bytes", [0, 10**6], ids=["staged", "in a transaction"])
def test_a_writer_paused_after_it_chose_its_ids_adds_and_undoes_nothing(monkeypatch, transaction_bytes):
    def next_id(*arguments):
        monkeypatch.setattr(dataset, "next_id", collections.next_id)
        chosen = collections.next_id(*arguments)
        expire()
        node.add(numbers(3))
        return chosen

    node = holding("n", numbers(1))
    monkeypatch.setattr(dataset, "TRANSACTION_BYTES", transaction_bytes)
    monkeypatch.setattr(dataset, "next_id", next_id)
    with pytest.raises(DataflowError) as error:
        node.add(numbers(2))
    assert (node.all(), staging()) == (numbers(1, 3), [])
    assert "took over" in str(error.value)


def test_finishing_an_interrupted_add_deletes_nothing(large, mongo):
    def die():
        raise KeyboardInterrupt

    node = holding("n", numbers(1))
    with before_first(pending.transactions, "completed", die), pytest.raises(KeyboardInterrupt):
        node.add(numbers(2, 3, 4))
    mongo.main.n.delete_one({"n": 4})
    with mongo.main.n.watch() as changes:
        assert node.all() == numbers(1, 2, 3, 4)
        assert changes.next()["operationType"] == "insert"


def test_a_run_clears_what_a_forced_run_left_beside_a_fresh_node():
    node = WhereNode.create("node", dependency_ids=[holding("n", numbers(1))], where={"n": 1})
    node.compute()
    with pytest.raises(KeyboardInterrupt), writes.writing(current(), node.data_node._stored(current())) as (_, target):
        target.staging().write([numbers(*range(1000))])
        raise KeyboardInterrupt
    assert staging()
    assert (node.compute().steps["node"].state, staging()) == ("fresh", [])


def test_a_paused_upsert_does_not_undo_a_later_one(large):
    node = UpsertNode.create("n", index_key="n")
    node.add([{"n": 1, "by": "first"}])
    later = [{"n": 1, "by": "later"}]
    paused = before_first(pending.transactions, "transact", lambda: (expire(), node.add(later)))
    with paused, pytest.raises(DataChanged, match="has settled this write"):
        node.add([{"n": 1, "by": "paused"}])
    assert (node.all(), staging()) == (later, [])


def test_a_paused_clear_does_not_delete_a_later_record_with_the_same_id(monkeypatch):
    monkeypatch.setattr(dataset, "TRANSACTION_DELETES", 0)
    node = holding("n", numbers(1, 2))
    paused = before_first(pending.transactions, "transact", lambda: (expire(), node.add(numbers(3))))
    with paused, pytest.raises(DataChanged, match="has settled this write"):
        node.clear({"n": 2})
    assert (node.all(), staging()) == (numbers(1, 3), [])


def test_a_lease_on_another_servers_data_is_on_disk_before_anything_is_staged(store, mongo):
    node = holding("n", numbers(1), **store)
    mongo.dataflow.command("profile", 2)
    try:
        node.add(numbers(2), replace=True)
    finally:
        mongo.dataflow.command("profile", 0)
    [taken] = mongo.dataflow.system.profile.find({"command.findAndModify": "dataflow.states"})
    mongo.dataflow.system.profile.drop()
    assert taken["command"]["writeConcern"]["j"] is (store["db_backend"] != "mongodb")

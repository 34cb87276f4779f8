"""A user who may not read the oplog gets the same answers from a change stream."""

import random
from itertools import chain

import pymongo
import pytest

import dataflow
from dataflow import DataNode, MapNode, ServerError
from dataflow.stores.mongodb import history
from dataflow.stores.mongodb.client import forget
from dataflow.stores.mongodb.clock import now
from tests.support.mongod import own_server


def test_the_oplog_and_a_change_stream_name_the_writes_that_were_made(project, mongo):
    url, draw = dataflow.catalog.catalog.current().url, random.Random(1)
    db = mongo.main
    names = ["a", "b", "c.d"]

    def in_transaction(collection):
        with mongo.start_session() as session:
            session.with_transaction(lambda s: [each.insert_one({}, session=s) for each in (db.other, collection)])

    writes = [lambda c: c.insert_one({}), lambda c: c.insert_many([{}, {}]), in_transaction]
    writes += [lambda c: (c.insert_one({}), c.update_many({}, {"$inc": {"n": 1}}), c.delete_one({}))]
    for _ in range(25):
        after, written = now(url, "main"), draw.sample(names, draw.randrange(3))
        for name in written:
            draw.choice(writes)(db[name])
        mongo.elsewhere.a.insert_many([{}, {}])
        until = now(url, "main")
        db.a.insert_one({})
        found = history.writes_to(db, names, after, until)
        assert sorted(found) == sorted(written)
        assert {name: each[:2] for name, each in history.writes_in_stream(db, after, until, names)} == {
            name: each[:2] for name, each in found.items()
        }
        for name in names:
            each = list(chain.from_iterable(history.records_written(db, name, after, until)))
            assert each == list(chain.from_iterable(history.records_in_stream(db, after, until, name, None)))
            assert bool(each) == (name in written)


def test_a_user_with_only_read_write_is_never_wrongly_fresh(project, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "key").write_text("a0key0for0the0test")
    (folder / "key").chmod(0o400)
    with own_server(folder, f"--keyFile={folder}/key", replica_set=True) as url:
        with pymongo.MongoClient(url) as client:
            client.admin.command("createUser", "root", pwd="root", roles=["root"])
        with pymongo.MongoClient(url, username="root", password="root") as root:
            roles = [{"role": "readWrite", "db": name} for name in ("dataflow", "main")]
            root.admin.command("createUser", "app", pwd="s3cret-word", roles=roles)
            dataflow.connect(url.replace("//", "//app:wr0ng-word@"))
            with pytest.raises(ServerError, match="refused the login"):
                DataNode.create("source")
            dataflow.connect(url.replace("//", "//app:s3cret-word@"))
            source = DataNode.create("source")
            copy = MapNode.create("copy", dependency_ids=[source], function=dict)
            for count in (1, 2, 1000):
                source.add([{"n": 1}] * count, replace=True)
                copy.compute(jobs=1)
                assert not copy.is_stale()
                root.main.source.update_one({}, {"$inc": {"n": 1}})
                assert copy.is_stale()
            assert copy.compute(jobs=1).steps["copy"].mode == "incremental"
            assert not copy.is_stale()
            assert copy.count({"n": 2}) == 1
            assert "s3cret" not in str(list(root.dataflow["dataflow.logs"].find()))
        for password in ("wr0ng-word", "s3cret-word"):
            forget(url.replace("//", f"//app:{password}@"))

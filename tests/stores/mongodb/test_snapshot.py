import random

import bson
import pytest

from dataflow import DataNode
from dataflow.stores.mongodb import cursors, snapshot


@pytest.mark.parametrize("before", [[], [{"n": 1}]], ids=["made", "replaced"])
def test_a_read_succeeds_when_its_collection_comes_just_after_its_time(project, mongo, monkeypatch, before):
    def describe(*arguments):
        monkeypatch.setattr(snapshot, "describe", real)
        mongo.main.other.insert_one({"_id": 1, "n": 2})
        mongo.main.other.rename("numbers", dropTarget=True)
        return real(*arguments)

    node, real = DataNode.create("numbers"), snapshot.describe
    if before:
        node.add(before)
    monkeypatch.setattr(snapshot, "describe", describe)
    assert node.all() == [{"_id": 1, "n": 2}]


@pytest.mark.parametrize("seed", range(5))
def test_slices_hold_each_record_once_even_where_one_looks_like_the_start_of_another(seed):
    draw = random.Random(seed)
    lookalikes = [b"\x03%d\0" % draw.randrange(3000) for _ in range(3000)]
    records = [{"n": n, "data": b"".join(draw.sample(lookalikes, draw.randrange(seed + 1)))} for n in range(9000)]
    array = bson.encode({"": records})[6:-1]
    slices = list(cursors.slices_in(array))
    assert [record for some in slices for record in some] == cursors.records_in(array) == records
    assert seed or len(slices) > 1


def test_a_few_fields_of_large_records_take_few_round_trips(project, mongo):
    def fetches():
        return mongo.admin.command("serverStatus")["metrics"]["commands"]["getMore"]["total"]

    node = DataNode.create("large")
    node.add({"n": n, "text": "x" * 200_000} for n in range(250))
    before = fetches()
    assert node.all(fields=["n"]) == [{"n": n} for n in range(250)]
    assert fetches() - before < 20

import pytest

from dataflow import DataNode
from dataflow.stores.mongodb import snapshot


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

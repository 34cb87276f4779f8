import pytest

from dataflow import ComputeError, NewestNode, UsageError
from dataflow.engine.parts import buckets
from dataflow.engine.workers import pace
from tests.support.nodes import computed, holding

pytestmark = pytest.mark.usefixtures("project")


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("memory", [buckets.MEMORY_BYTES, 50_000])
def test_the_later_record_wins_a_tie_however_the_work_is_split(jobs, memory, monkeypatch):
    monkeypatch.setattr(buckets, "MEMORY_BYTES", memory)
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 0)
    records = [{"id": n % 500, "at": int(n < 29_000), "n": n} for n in range(30_000)]
    node = NewestNode.create("node", dependency_ids=[holding("source", records)], id_key="id", date_key="at")
    node.compute(jobs=jobs)
    assert node.all(sort={"n": 1}) == records[28_500:29_000]


def test_only_the_newest_of_each_key_is_spilt(monkeypatch):
    spilt, pack = [], buckets.pack
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 50_000)
    monkeypatch.setattr(buckets, "pack", lambda records, keys, ids: spilt.extend(keys) or pack(records, keys, ids))
    computed(NewestNode, [{"id": n % 3, "at": n} for n in range(5000)], id_key="id", date_key="at")
    assert sorted(spilt) == [0, 1, 2]


def test_null_and_missing_ids_are_one_key_and_a_null_date_is_the_oldest():
    records = [{"_id": 1, "id": None, "at": 1}, {"_id": 2, "at": 2}, {"_id": 3}, {"_id": 4, "id": 0, "at": None}]
    assert computed(NewestNode, records, id_key="id", date_key="at") == [records[1], records[3]]


@pytest.mark.parametrize("keys", [{"id_key": "ID", "date_key": "at"}, {"id_key": "id", "date_key": "AT"}])
def test_a_misspelt_key_is_an_error(keys):
    with pytest.raises(ComputeError, match=r'has the field "(ID|AT)". Did you mean "(id|at)"'):
        computed(NewestNode, [{"id": 1, "at": 1}], **keys)


def test_a_missing_option_fails_at_create():
    with pytest.raises(UsageError, match='"date_key" is required'):
        computed(NewestNode, [], id_key="id")

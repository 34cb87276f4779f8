from collections import Counter
from datetime import UTC, datetime

import pytest
from bson import Int64

from dataflow import ComputeError, DataNode, FileNode, JoinNode, UsageError
from dataflow.engine import crew
from dataflow.engine.parts import buckets
from dataflow.engine.workers import pace
from dataflow.records.values import key_of
from dataflow.stores.mongodb import tracing
from tests.support.nodes import computed, holding

pytestmark = pytest.mark.usefixtures("project")
KEYS = {"key1": "k", "key2": "k"}


@pytest.mark.parametrize(("right", "extra"), [([], {}), ([{"k": 3.0, "v": 1}, {"k": None, "v": 2}], {"v": 1})])
def test_a_left_join_keeps_every_left_record_whatever_its_key(right, extra):
    found = computed(JoinNode, [{"k": 3}, {"k": "x"}, {"k": None}], right, join_type="left", **KEYS)
    assert found == [{"k": 3, **extra}, {"k": "x"}, {"k": None}]


def test_visible_ids_are_passed_on_under_the_inputs_names():
    found = computed(JoinNode, [{"_id": 1, "k": "x"}], [{"_id": "x", "v": 2}], key1="k", key2="_id")
    assert found == [{"a_id": 1, "k": "x", "b_id": "x", "v": 2}]


@pytest.mark.parametrize("step", [1, -1])
def test_a_file_may_have_an_id_in_only_some_records(project, step):
    (project / "a.jsonl").write_text("\n".join(['{"_id": 7, "k": 1}', '{"k": 2}'][::step]))
    sources = [FileNode.create("a", path="a.jsonl"), holding("b", [{"k": 1}, {"k": 2}])]
    node = JoinNode.create("node", dependency_ids=sources, **KEYS)
    node.compute()
    assert node.all(sort={"k": 1}) == [{"a_id": 7, "k": 1}, {"k": 2}]


def test_a_spill_keeps_values_and_the_order_of_fields(monkeypatch):
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 20_000)
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999_000, UTC)]
    lefts = [{"k": n, "at": times[n % 2], "maybe": times[0] if n % 7 else None} for n in range(300)]
    rights = [{"k": n, "x": 1, "y": 2} if n % 50 else {"k": n, "y": 2, "x": 1} for n in range(300)]
    found = sorted(computed(JoinNode, lefts, rights, **KEYS), key=lambda record: record["k"])
    assert [list(each.items()) for each in found] == [list((a | b).items()) for a, b in zip(lefts, rights, strict=True)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key2": "kk"}, 'no record of "b" has the field "kk". Did you mean "k"'),
        ({"select_keys2": ["nmae"]}, 'no record of "b" has the field "nmae". Did you mean "name"'),
        ({"key2": "name"}, "holds number values .* holds string values"),
    ],
)
def test_a_field_that_cannot_have_been_meant_is_an_error(options, message):
    with pytest.raises(ComputeError, match=message):
        computed(JoinNode, [{"k": 1}], [{"k": 1, "name": "1"}], **KEYS | options)


def test_keys_of_different_lengths_fail_at_create():
    with pytest.raises(UsageError, match="same number of fields"):
        computed(JoinNode, [], [], key1=["a", "b"], key2="a")


@pytest.fixture
def carrying(monkeypatch):
    monkeypatch.setattr(tracing, "LEAST_CARRIED_BYTES", 0)


@pytest.mark.usefixtures("carrying")
@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize("join_type", ["inner", "left"])
@pytest.mark.parametrize("odd_name", ["plain", "a.dot", "a_id"])
@pytest.mark.parametrize("spilt_right", [None, "", "x" * 9000], ids=["in memory", "right held", "left held"])
def test_carried_records_join_as_decoded_ones_do(monkeypatch, ids, join_type, odd_name, spilt_right):
    lefts = [{"k": n % 5, "both": "left", "pad": {"name": "x" * 99}} for n in range(40)]
    lefts[7]["name"], lefts[8]["name"] = "mine", None
    del lefts[11]["both"], lefts[12]["k"]
    lefts = [{"_id": f"{n:02}", **each} for n, each in enumerate(lefts)] if ids else lefts
    rights = [{"both": "right", "name": f"name {n}", "k": n % 3, odd_name: n} for n in range(4)] + [{"k": 3}]
    if spilt_right is not None:
        monkeypatch.setattr(buckets, "MEMORY_BYTES", 1000)
        rights = [each | {"long": spilt_right} for each in rights]
    passed = [{"a_id" if name == "_id" else name: value for name, value in each.items()} for each in lefts]
    expected = [
        right | left
        for left in passed
        for right in [each for each in rights if each["k"] == left.get("k")] or [{}] * (join_type == "left")
    ]
    found = computed(JoinNode, lefts, rights, join_type=join_type, **KEYS)
    assert found == expected if spilt_right is None else Counter(map(key_of, found)) == Counter(map(key_of, expected))


@pytest.mark.parametrize("jobs", [1, 2])
@pytest.mark.parametrize("memory", [buckets.MEMORY_BYTES, 200])
def test_a_field_that_is_only_passed_on_is_never_decoded(mongo, monkeypatch, jobs, memory):
    monkeypatch.setattr(buckets, "MEMORY_BYTES", memory)
    monkeypatch.setattr(pace, "SPLIT_SECONDS", 0)
    monkeypatch.setattr(pace, "QUICK_SECONDS", 1e-9)
    monkeypatch.setattr(crew, "processors", lambda: 4)
    mongo.main.a.insert_many([{"k": n % 2, "small": Int64(n), "pad": "x" * 1000} for n in range(2000)])
    sources = [DataNode.create("a"), holding("b", [{"k": 1, "v": 2}])]
    JoinNode.create("node", dependency_ids=sources, **KEYS).compute(jobs=jobs)
    assert mongo.main.node.count_documents({"small": {"$type": "long"}, "a_id": {"$type": "objectId"}, "v": 2}) == 1000


@pytest.mark.usefixtures("carrying")
def test_a_carried_record_that_grows_too_large_is_refused_by_name():
    with pytest.raises(ComputeError, match=r'16 MB at most\. Its largest field is "big"'):
        computed(JoinNode, [{"k": 1, "big": "x" * 3 * 2**22}], [{"k": 1, "more": "y" * 2**22}], **KEYS)


def test_a_made_id_is_a_key_only_where_it_is_selected(store):
    right = holding("b", [{"v": 1}, {"v": 2}], **store)
    left = holding("a", [{"k": right.find({"v": 2}, ["_id"])["_id"]}])
    options = {"dependency_ids": [left, right], "key1": "k", "key2": "_id"}
    with pytest.raises(ComputeError, match="no `_id` but the hidden one"):
        JoinNode.create("node", **options).compute()
    node = JoinNode.create("node", select_keys2=["_id", "v"], **options)
    node.compute()
    assert node.all() == [{"k": (key := left.find()["k"]), "b_id": key, "v": 2}]
    assert node.verify()

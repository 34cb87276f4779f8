import os
import tracemalloc
from collections import defaultdict
from pathlib import Path

import pytest

from dataflow import ComputeError, DataNode, FileNode, MapReduceNode, Param, UsageError
from dataflow.engine.parts import buckets, pairs

pytestmark = pytest.mark.usefixtures("project")


def source(records, **store):
    node = DataNode.create("source", **store)
    node.add(records)
    return node


def result(of, map, reduce=lambda key, values: values, jobs=1, **options):
    node = MapReduceNode.create("result", dependency_ids=[of], map=map, reduce=reduce, **options)
    node.compute(jobs=jobs)
    return node.all()


def by_id(records):
    return {record["_id"]: record["value"] for record in records}


def words(record):
    for word in record["text"].split():
        yield word, record["n"]


def test_each_key_gets_its_values_in_order_in_any_store(store):
    texts = source([{"n": 1, "text": "a b a"}, {"n": 2, "text": ""}, {"n": 3, "text": "b"}], **store)
    found = result(texts, words, data_node_id=DataNode.create("out", **store))
    assert by_id(found) == {"a": [1, 1], "b": [1, 3]}


def test_it_follows_its_input_into_a_file():
    texts = source([{"n": 1, "text": "a b"}, {"n": 2, "text": "c"}])
    options = {"reduce": lambda _, values: sum(values), "data_node_id": FileNode.create("out", path="out.csv")}
    assert by_id(result(texts, words, **options)) == {"a": 1, "b": 1, "c": 2}
    texts.add([{"n": 5, "text": "a"}])
    texts.clear({"n": 2})
    assert by_id(result(texts, words, **options)) == {"a": 6, "b": 1}


def test_a_refresh_redoes_only_the_keys_that_changed():
    texts = source([{"n": n, "text": f"a{n % 500} b{n}"} for n in range(5000)])
    node = MapReduceNode.create("result", dependency_ids=[texts], map=words, reduce=lambda _, values: values)
    node.compute(jobs=1)
    expected = by_id(node.all())
    texts.add([{"n": -1, "text": "a1 new"}])
    texts.clear({"n": 2})
    step = node.compute(jobs=1).steps["result"]
    assert step.mode == "incremental"
    assert step.rows_read < 100
    del expected["b2"]
    assert by_id(node.all()) == expected | {"new": [-1], "a1": [*expected["a1"], -1], "a2": expected["a2"][1:]}


def test_parameters_reach_the_function_that_takes_them():
    params = {"factor": Param(int, default=10)}
    found = result(source([{"n": 2, "text": "a"}]), words, lambda _, ns, factor: sum(ns) * factor, params=params)
    assert by_id(found) == {"a": 20}


def test_keys_compare_as_in_where():
    keys = [1, True, "1", 1.0, None, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    found = result(source([{"key": key, "n": n} for n, key in enumerate(keys)]), lambda r: [(r["key"], r["n"])])
    assert [(record["_id"], record["value"]) for record in found] == [
        (None, [4]), (1, [0, 3]), ("1", [2]), ({"a": 1, "b": 2}, [5, 6]), (True, [1]),
    ]  # fmt: skip


def test_map_may_give_nothing_or_reuse_a_dict_and_reduce_may_yield():
    def counted(record):
        value = {}
        for value["n"] in range(record["n"]):
            yield "key", value

    found = result(source([{"n": 0}, {"n": 2}]), lambda r: counted(r) if r["n"] else None, lambda _, vs: iter(vs))
    assert found == [{"_id": "key", "value": [{"n": 0}, {"n": 1}]}]


@pytest.mark.parametrize(
    ("map", "reduce", "message", "record"),
    [
        (lambda r: ("US", "NY"), lambda k, v: v, r"must yield \(key, value\) pairs, but gave 'US'", {"n": 0}),
        (lambda r: [(1, 1 / r["n"])], lambda k, v: v, "ZeroDivisionError", {"n": 0}),
        (lambda r: [("k", 0)], lambda k, v: 1 / v[0], "ZeroDivisionError", {"key": "k"}),
        (lambda r: [("k", iter(x for x in r))], lambda k, v: 1, "not data", None),
        (lambda r: [(("a", 1), 0)], lambda k, v: 1, "cannot be a tuple or a list", {"key": ("a", 1)}),
    ],
)
def test_a_failure_names_its_record_or_its_key(map, reduce, message, record):
    with pytest.raises(ComputeError, match=message) as failure:
        result(source([{"n": 0}]), map, reduce)
    assert failure.value.record == record


def test_mistakes_fail_at_create():
    texts = source([])
    with pytest.raises(UsageError, match='"reduce" is required'):
        MapReduceNode.create("result", dependency_ids=[texts], map=words)
    with pytest.raises(UsageError, match=r"`reduce` must be a function of \(key, values\)"):
        MapReduceNode.create("result", dependency_ids=[texts], map=words, reduce=len)


def test_workers_share_one_log():
    Path("a.log").write_text("".join(f"n:{n}\tkey:{n % 7}\n" for n in range(5000)))
    log = FileNode.create("log", path="a.log", format="ltsv")
    found = by_id(result(log, lambda r: [(r["key"], int(r["n"])), (f"pid {os.getpid()}", 1)], jobs=2))
    assert [found.pop(str(key)) for key in range(7)] == [list(range(key, 5000, 7)) for key in range(7)]
    assert len(found) == 2
    assert f"pid {os.getpid()}" not in found


def test_a_large_input_is_not_held_in_memory(monkeypatch):
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 2_000_000)
    monkeypatch.setattr(pairs, "_MOST_HELD", 500)
    Path("a.lines").write_text("".join(f"{n}\n" for n in range(40_000)))
    functions = {"map": lambda r: [(int(r["line"]) % 100, r["line"].rjust(1000))], "reduce": lambda _, vs: len(vs)}
    node = MapReduceNode.create("result", dependency_ids=[FileNode.create("log", path="a.lines")], **functions)
    tracemalloc.start()
    try:
        node.compute(jobs=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert by_id(node.all()) == dict.fromkeys(range(100), 400)
    assert peak < 40_000 * 1000 / 4


def test_the_public_rails_log_is_collected_by_action(public_data):
    def by_action(request):
        if request["controller"]:
            yield f"{request['controller']}#{request['action']}", [request["time"], request["duration_ms"]]

    log = FileNode.create("log", path=public_data / "rails/development.log", format="rails")
    expected = defaultdict(list)
    for key, value in (pair for request in log.all() for pair in by_action(request)):
        expected[key].append(value)
    assert (log.count(), len(expected["ArticlesController#index"])) == (656, 22)
    assert by_id(result(log, by_action, jobs=2)) == expected

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dataflow
from dataflow import ComputeError, FileNode, MergeNode, Param, SqlQueryNode, WhereNode
from dataflow.stores.files.matches import covered, matches
from tests.support.nodes import holding

NAMES = ["a.csv", "b.txt", ".h.csv", "x/a.csv", "x/.h/a.csv", "x/y/b.csv", ".d/a.csv"]


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tree")
    for name in NAMES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@given(
    st.lists(st.sampled_from(["*", "**", "x", "y", "?.csv", "*.csv", ".*", "[ab].*", "a.csv"]), min_size=1, max_size=4)
)
def test_a_path_is_covered_if_the_glob_finds_it(tree, steps):
    pattern = str(tree.joinpath(*steps))
    assert {*covered(pattern, [str(tree / name) for name in NAMES])} == {*map(str, matches(pattern).values())}


@pytest.mark.parametrize("between", [False, True])
def test_a_node_does_not_feed_on_its_own_output(project, between):
    Path("a.csv").write_text("n\n1\n")
    source = FileNode.create("parts", path="*.csv")
    if between:
        source = WhereNode.create("ones", dependency_ids=[source], where={"n": 1})
    node = MergeNode.create("all", dependency_ids=[source, source], data_node_id=FileNode.create("out", path="all.csv"))
    with pytest.raises(ComputeError, match='feed on its own output, since its input "parts"'):
        node.compute()
    assert not Path("all.csv").exists()


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_reader_of_a_glob_waits_for_its_writer_but_does_not_start_it(project, jobs):
    sales, day = holding("sales", [{"n": 1}]), {"day": "monday"}
    out = FileNode.create("out", path="out/{day}.csv")
    daily = SqlQueryNode.create(
        "daily", query="FROM sales", data_node_id=out, params={"day": Param(str, required=True)}
    )
    FileNode.create("days", path="out/*.csv")
    total = SqlQueryNode.create("total", query="SELECT sum(n) AS n FROM days")
    dataflow.compute(total, daily, params=day, jobs=jobs)
    sales.add([{"n": 2}])
    assert [step.state for step in total.plan()] == ["fresh"]
    assert [(step.name, step.state) for step in dataflow.plan(total, daily, params=day)] == [
        ("daily", "stale"),
        ("total", "stale"),
    ]
    dataflow.compute(total, daily, params=day, jobs=jobs)
    assert total.all() == [{"n": 3}]

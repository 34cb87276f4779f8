"""What a user's type checker and editor see."""

import os
import subprocess
import sys
from pathlib import Path

import dataflow
from tests.support import stub
from tests.support.processes import python

ROOT = Path(dataflow.__file__).parents[1]

# With --strict, an ignore that is not needed is an error too, so each one asserts that its line is refused.
PROGRAM = """
from collections.abc import Iterator
from datetime import date, timedelta
from pathlib import Path
from typing import Any, assert_type

from mongoengine import IntField  # type: ignore[import-untyped]

import dataflow
from dataflow import ComputeNode, DataNode, FileNode, GroupNode, JoinNode, MapNode, Param, Record, UpsertNode
from dataflow.checks import Unique

people = assert_type(DataNode.create("people", indexes=[{"key": "id", "unique": True}]), DataNode)
assert_type(UpsertNode.create(name="stock", index_key=["a", "b"], schema={"a": "integer"}), UpsertNode)
assert_type(FileNode.create("log", path=Path("a.csv"), params={"day": Param(date)}).path, str)
join = JoinNode.create(
    "join", dependency_ids=[people, "stock"], key1="id", key2="a", checks=[Unique("id")], timeout=timedelta(hours=1)
)
assert_type(join, JoinNode)
assert_type(join.prefix1, str | None)
assert_type(join.save().name, str)
assert_type(join.data_node, DataNode | None)
assert_type(JoinNode.find_by(name="join"), JoinNode | None)
assert_type(dataflow.data_node("people").all(), list[Record])
assert_type(dataflow.compute_node("join"), ComputeNode)
assert_type(join.plan().steps["join"].reasons, list[str])
assert_type(join.compute().steps["join"].rows_written, int)
join.key1 = ["id"]


@dataflow.map(people, batch_size=None, retries=2)
def doubled(person: Record, factor: int = 2) -> dict[str, int]:
    return {"id": person["id"] * factor}


@dataflow.node(doubled, name="counted", data_node_id=None)
def report(doubled: DataNode) -> None:
    doubled.count()


as_node: MapNode = doubled
assert_type(doubled({"id": 1}, factor=3), dict[str, int])
assert_type(report.compute(), dataflow.Run)


class Largest(GroupNode):
    top: int = IntField(default=3)

    def group_key(self, record: Record) -> Any:
        return record["id"]

    def compute_group(self, key: Any, records: list[Record]) -> Iterator[Record]:
        yield from records[: self.top]


class Owned(DataNode):
    team = IntField()


class Weighted(JoinNode):
    weight = IntField()


assert_type(Largest.create("largest", dependency_ids=[people], top=2).top, int)
assert_type(Owned.create("owned", team=1), Owned)
assert_type(Weighted.create("weighted", dependency_ids=[people, join], key1="id", key2="id", weight=2), Weighted)


def mistakes() -> None:
    JoinNode.create("j", key1="id", key2="id", prefix="a")  # type: ignore[call-arg]
    JoinNode.create("j", key1="id")  # type: ignore[call-arg]
    JoinNode.create("j", key1=1, key2="id")  # type: ignore[arg-type]
    JoinNode.create("j", key1="id", key2="id", join_type="outer")  # type: ignore[arg-type]
    JoinNode.create("j", key1="id", key2="id", data_node_id=join)  # type: ignore[arg-type]
    DataNode.create("d", index=[])  # type: ignore[call-arg]
    Largest.create("l", retries="2")  # type: ignore[arg-type]
    dataflow.map(people, retry=2)  # type: ignore[call-arg]
    doubled({"id": 1}, factor="3")  # type: ignore[arg-type]
    join.key1 = 1  # type: ignore[assignment]
    join.kye1 = "id"  # type: ignore[attr-defined]
    join.cuont()  # type: ignore[attr-defined]
"""


def test_the_stub_is_in_step_with_the_fields():
    assert stub.STUB.read_text() == stub.text(), "run: python -m tests.support.stub"


def test_each_node_type_with_options_of_its_own_is_in_the_stub():
    kinds = {getattr(dataflow, name) for name in dataflow.__all__ if name.endswith("Node")}
    assert kinds - set(stub.TYPES) == {dataflow.RecordNode, dataflow.GroupNode}


def test_a_users_program_runs_and_mypy_refuses_only_its_mistakes(project):
    Path("program.py").write_text(PROGRAM)
    python("program.py")
    heavy = ["flask", "numpy", "polars", "psycopg", "pymongo", "rattler", "rich", "ruamel", "sqlalchemy", "sqlglot"]
    Path("mypy.ini").write_text(f"[mypy]\n[mypy-{','.join(f'{name}.*' for name in heavy)}]\nfollow_imports = skip\n")
    # On PYTHONPATH the package counts as installed, so it needs its py.typed, and none of our own settings apply.
    command, environment = [sys.executable, "-m", "mypy", "--strict"], {**os.environ, "PYTHONPATH": str(ROOT)}
    said = subprocess.run([*command, "program.py"], env=environment, capture_output=True, text=True).stdout
    assert said == "Success: no issues found in 1 source file\n"

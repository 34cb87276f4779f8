"""Keeps derived data up to date: a stored graph that recomputes only what is stale, in parallel."""

from typing import TYPE_CHECKING

from dataflow import checks
from dataflow.engine.journal import Event, on
from dataflow.engine.params import Param
from dataflow.engine.plan import Plan
from dataflow.engine.results import Run, Step
from dataflow.engine.verify import Verdict
from dataflow.errors import (
    CheckFailed,
    CodeError,
    ComputeError,
    DataChanged,
    DataError,
    DataflowError,
    NodeNotFound,
    ServerError,
    UsageError,
)
from dataflow.nodes.archive import dump, restore
from dataflow.nodes.command import CommandNode
from dataflow.nodes.compute import ComputeNode, GroupNode, RecordNode
from dataflow.nodes.computing import compute, plan
from dataflow.nodes.data import DataNode
from dataflow.nodes.drop_while import DropWhileNode
from dataflow.nodes.file import FileNode
from dataflow.nodes.function import FunctionNode
from dataflow.nodes.join import JoinNode
from dataflow.nodes.keyed import SnapshotNode, UpsertNode
from dataflow.nodes.lookup import compute_node, data_node
from dataflow.nodes.map import MapNode
from dataflow.nodes.map_reduce import MapReduceNode
from dataflow.nodes.merge import MergeNode
from dataflow.nodes.newest import NewestNode
from dataflow.nodes.node import Node as _Node
from dataflow.nodes.read_only import ReadOnlyDataNode
from dataflow.nodes.runtime import RuntimeQueryNode
from dataflow.nodes.select_keys import SelectKeysNode
from dataflow.nodes.sql import SqlQueryNode, query
from dataflow.nodes.to_time import ToTimeNode
from dataflow.nodes.where import WhereNode
from dataflow.records.values import Record
from dataflow.settings import connect, secret
from dataflow.web import display_in_notebooks as _display_in_notebooks
from dataflow.workflows.events import EventLogger

if TYPE_CHECKING:
    from dataflow.nodes.creating import map as map
    from dataflow.nodes.creating import node
else:
    from dataflow.nodes.decorators import map as map
    from dataflow.nodes.decorators import node

_display_in_notebooks(_Node, Plan, Run)

# `map` is left out, so that `from dataflow import *` keeps the built-in.
__all__ = [
    "CheckFailed",
    "CodeError",
    "CommandNode",
    "ComputeError",
    "ComputeNode",
    "DataChanged",
    "DataError",
    "DataNode",
    "DataflowError",
    "DropWhileNode",
    "Event",
    "EventLogger",
    "FileNode",
    "FunctionNode",
    "GroupNode",
    "JoinNode",
    "MapNode",
    "MapReduceNode",
    "MergeNode",
    "NewestNode",
    "NodeNotFound",
    "Param",
    "Plan",
    "ReadOnlyDataNode",
    "Record",
    "RecordNode",
    "Run",
    "RuntimeQueryNode",
    "SelectKeysNode",
    "ServerError",
    "SnapshotNode",
    "SqlQueryNode",
    "Step",
    "ToTimeNode",
    "UpsertNode",
    "UsageError",
    "Verdict",
    "WhereNode",
    "checks",
    "compute",
    "compute_node",
    "connect",
    "data_node",
    "dump",
    "node",
    "on",
    "plan",
    "query",
    "restore",
    "secret",
]  # fmt: skip

# The signatures of `create` and the decorators, which editors and type checkers cannot derive from fields.
# Written by `python -m tests.support.stub`. To change an option, edit its field and run that.
# mypy: disable-error-code="override, overload-overlap"

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Literal, ParamSpec, Protocol, Self, TypeVar, overload

from bson import ObjectId

from dataflow import (
    CommandNode,
    DataNode,
    DropWhileNode,
    FileNode,
    FunctionNode,
    JoinNode,
    MapNode,
    MapReduceNode,
    MergeNode,
    NewestNode,
    Param,
    ReadOnlyDataNode,
    Record,
    SelectKeysNode,
    SnapshotNode,
    SqlQueryNode,
    ToTimeNode,
    UpsertNode,
    WhereNode,
)
from dataflow.checks import Check
from dataflow.nodes.fields import Function, Paths, Seconds
from dataflow.nodes.node import Reference

_N = TypeVar("_N")
_Exact = TypeVar("_Exact", contravariant=True)
_P = ParamSpec("_P")
_R = TypeVar("_R")

# Fits a node type and none of its subclasses, which may have options of their own.
class _Exactly(Protocol[_Exact]):
    def _takes(self, node: _Exact, /) -> None: ...

class CreateOwnDataNode(Generic[_N]):
    def __call__(
        self,
        name: str,
        *,
        db_name: str | None = ...,
        db_backend: str = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        replace: bool = ...,
        **options: Any,
    ) -> _N: ...

class CreateOwnComputeNode(Generic[_N]):
    def __call__(
        self,
        name: str,
        *,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
        **options: Any,
    ) -> _N: ...

class CreateCommandNode(CreateOwnComputeNode[CommandNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[CommandNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        command: str | Sequence[str | float | os.PathLike[str]],
        folder: str | os.PathLike[str] | None = ...,
        format: Literal["jsonl", "json", "csv", "tsv", "parquet"] = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> CommandNode:
        """Runs `command`, a program and its arguments, with `{input}`, `{output}` and its parameters filled in."""

class CreateComputeNode:
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...

class CreateDataNode(CreateOwnDataNode[DataNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[DataNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        db_name: str | None = ...,
        db_backend: str = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        replace: bool = ...,
    ) -> DataNode:
        """Records in an ordinary collection or table, which any other tool can read."""

class CreateDropWhileNode(CreateOwnComputeNode[DropWhileNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[DropWhileNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        id_key: Paths,
        sort_by: Paths,
        sort_asc: bool = ...,
        drop_mode: Literal["both", "left", "right"] = ...,
        field: str,
        op: Literal["eq", "ne", "lt", "le", "gt", "ge"],
        value: Any = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> DropWhileNode:
        """Per `id_key`, sorted by `sort_by`, drops records from the ends for as long as `field` `op` `value` holds."""

class CreateFileNode(CreateOwnDataNode[FileNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[FileNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        path: str | os.PathLike[str],
        format: str | None = ...,
        path_key: str | None = ...,
        types: Mapping[str, str] | str | None = ...,
        date_order: str | None = ...,
        decimal: str | None = ...,
        encoding: str | None = ...,
        separator: str | None = ...,
        header_line: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        db_name: str | None = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        db_backend: Literal["file"] = ...,
        replace: bool = ...,
    ) -> FileNode:
        """The records of a file, or of every file that a glob matches. Once it is saved, `path` is absolute."""

class CreateFunctionNode(CreateOwnComputeNode[FunctionNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[FunctionNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        function: Function,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> FunctionNode:
        """Calls `function` once with the dependencies. It returns or yields records, or returns a table."""

class CreateJoinNode(CreateOwnComputeNode[JoinNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[JoinNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        key1: Paths,
        key2: Paths,
        join_type: Literal["inner", "left", "full"] = ...,
        select_keys1: Paths | None = ...,
        select_keys2: Paths | None = ...,
        prefix1: str | None = ...,
        prefix2: str | None = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> JoinNode:
        """Gives a record for each pair whose keys match. The left value wins a field that both have."""

class CreateMapNode(CreateOwnComputeNode[MapNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[MapNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        function: Function | None = ...,
        batch_size: int | None = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> MapNode:
        """Transforms each record: with a `function`, or by the rules of a second dependency, a mapping table."""

class CreateMapReduceNode(CreateOwnComputeNode[MapReduceNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[MapReduceNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        map: Function,
        reduce: Function,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> MapReduceNode:
        """`map(record)` yields `(key, value)` pairs."""

class CreateMergeNode(CreateOwnComputeNode[MergeNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[MergeNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        merge_key: str | None = ...,
        merge_values: Sequence[Any] | None = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> MergeNode:
        """Puts its inputs end to end."""

class CreateNewestNode(CreateOwnComputeNode[NewestNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[NewestNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        id_key: Paths,
        date_key: str,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> NewestNode:
        """Per `id_key`, the record with the highest `date_key`. The later record wins a tie."""

class CreateReadOnlyDataNode(CreateOwnDataNode[ReadOnlyDataNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[ReadOnlyDataNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        db_name: str | None = ...,
        db_backend: str = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        replace: bool = ...,
    ) -> ReadOnlyDataNode:
        """A collection, table or view that another program owns. It is never written to or indexed."""

class CreateRuntimeQueryNode:
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...

class CreateSelectKeysNode(CreateOwnComputeNode[SelectKeysNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[SelectKeysNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        keys: Paths,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> SelectKeysNode:
        """Keeps only the given fields of each record."""

class CreateSnapshotNode(CreateOwnDataNode[SnapshotNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[SnapshotNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        index_key: Paths,
        updated_at_key: str,
        db_name: str | None = ...,
        db_backend: str = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        replace: bool = ...,
    ) -> SnapshotNode:
        """`add` keeps a record only if it differs from the newest with the same key, the time aside."""

class CreateSqlQueryNode(CreateOwnComputeNode[SqlQueryNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[SqlQueryNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        query: str,
        engine: Literal["duckdb", "native"] | None = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> SqlQueryNode:
        """One SELECT. Its tables are nodes, and they are its dependencies."""

class CreateToTimeNode(CreateOwnComputeNode[ToTimeNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[ToTimeNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        keys: Paths,
        format: str | None = ...,
        timezone: str | None = ...,
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> ToTimeNode:
        """Parses the fields `keys` to datetimes. `timezone` is that of text which names none."""

class CreateUpsertNode(CreateOwnDataNode[UpsertNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[UpsertNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnDataNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        index_key: Paths,
        db_name: str | None = ...,
        db_backend: str = ...,
        connection: str | None = ...,
        dataset_name: str | None = ...,
        schema: Mapping[str, str] | None = ...,
        indexes: Sequence[Mapping[str, Any]] | None = ...,
        update_expected_within: Seconds | None = ...,
        replace: bool = ...,
    ) -> UpsertNode:
        """`add` replaces the record with the same key. The last one wins."""

class CreateWhereNode(CreateOwnComputeNode[WhereNode]):
    @overload
    def __get__(self, node: object, owner: _Exactly[WhereNode]) -> Self: ...
    @overload
    def __get__(self, node: object, owner: type[_N]) -> CreateOwnComputeNode[_N]: ...
    def __call__(
        self,
        name: str,
        *,
        where: Mapping[str, Any],
        dependency_ids: Sequence[Reference] | Reference | None = ...,
        data_node_id: DataNode | str | ObjectId | None = ...,
        write: Literal["replace", "append"] = ...,
        checks: Sequence[Check | Callable[[Record], object]] | None = ...,
        retries: int | None = ...,
        timeout: Seconds | None = ...,
        recompute_interval: Seconds | None = ...,
        max_parallel_processes: int | None = ...,
        params: Mapping[str, Param] | None = ...,
        replace: bool = ...,
    ) -> WhereNode:
        """Keeps the records that match `where`."""

class CallableMapNode(MapNode, Generic[_P, _R]):
    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R: ...

def map(
    *dependencies: Reference,
    name: str = ...,
    batch_size: int | None = ...,
    data_node_id: DataNode | str | ObjectId | None = ...,
    write: Literal["replace", "append"] = ...,
    checks: Sequence[Check | Callable[[Record], object]] | None = ...,
    retries: int | None = ...,
    timeout: Seconds | None = ...,
    recompute_interval: Seconds | None = ...,
    max_parallel_processes: int | None = ...,
    params: Mapping[str, Param] | None = ...,
    replace: bool = ...,
) -> Callable[[Callable[_P, _R]], CallableMapNode[_P, _R]]:
    """Defines a MapNode: the function gets each record of the first dependency, then any further dependencies."""

class CallableFunctionNode(FunctionNode, Generic[_P, _R]):
    def __call__(self, *arguments: _P.args, **keywords: _P.kwargs) -> _R: ...

def node(
    *dependencies: Reference,
    name: str = ...,
    data_node_id: DataNode | str | ObjectId | None = ...,
    write: Literal["replace", "append"] = ...,
    checks: Sequence[Check | Callable[[Record], object]] | None = ...,
    retries: int | None = ...,
    timeout: Seconds | None = ...,
    recompute_interval: Seconds | None = ...,
    max_parallel_processes: int | None = ...,
    params: Mapping[str, Param] | None = ...,
    replace: bool = ...,
) -> Callable[[Callable[_P, _R]], CallableFunctionNode[_P, _R]]:
    """Defines a FunctionNode: the function is called once, with the dependencies."""

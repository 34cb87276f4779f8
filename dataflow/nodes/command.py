"""A program as a compute node."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bson import ObjectId
from mongoengine import StringField

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.datasets import open_dataset
from dataflow.engine import placeholders
from dataflow.engine.shapes import Shape, Whole
from dataflow.engine.tasks import scope
from dataflow.errors import DataError, UsageError, did_you_mean
from dataflow.nodes import command_line
from dataflow.nodes.compute import OWN_TARGET, ComputeNode
from dataflow.nodes.fields import ValueField
from dataflow.nodes.file import BYTES, FileNode
from dataflow.records.batches import Batches, cut
from dataflow.records.values import show
from dataflow.stores.staging import Staging, Written

if TYPE_CHECKING:
    from dataflow.nodes import creating


class CommandNode(ComputeNode):
    """Runs `command`, a program and its arguments, with `{input}`, `{output}` and its parameters filled in.

    An input or a target that is no FileNode passes through a temporary file in `format`.
    """

    command: list[str] = ValueField(required=True)
    folder: str = ValueField()
    format: str = StringField(default="jsonl", choices=["jsonl", "json", "csv", "tsv", "parquet"], required=True)

    create: ClassVar[creating.CreateCommandNode]

    def clean(self) -> None:
        given = command_line.split(self.command) if isinstance(self.command, str) else self.command
        listed = [_as_text(each) for each in given] if isinstance(given, list | tuple) else []
        if not listed or not all(isinstance(each, str) and "\0" not in each for each in listed):
            raise UsageError(f'`command` must be a list such as ["gzip", "-t", "{{input}}"], not {show(given)}.')
        if not isinstance(folder := _as_text(self.folder or "."), str):
            raise UsageError(f"`folder` must be a path, not {show(folder)}.")
        self.command, self.folder = listed, os.path.abspath(os.path.expanduser(folder))
        count = len(self._given_dependencies())
        known = [*["input"] * bool(count), *(f"input[{at}]" for at in range(count)), "output", *self._values]
        for name in self._placeholders():
            if name not in known:
                hint = did_you_mean(name, known) or f" It has {', '.join(known)}."
                raise UsageError(
                    f"its command holds {{{name}}}, which it cannot fill.{hint} As text, it is {{{{{name}}}}}."
                )

    def _placeholders(self) -> list[str]:
        return [name for argument in self.command for name in placeholders.names(argument)]

    def _target(self, catalog: Catalog) -> ObjectId | None:
        has_output = "output" in self._placeholders()
        if not has_output and self.data_node_id is OWN_TARGET:
            return None
        if has_output != (self.data_node_id is not None):
            raise UsageError("a command has a target if it writes to {output}, and only then. Give both, or neither.")
        return super()._target(catalog)

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        own: Document = {"_speaks": True, "_fills": [name for name in self._placeholders() if name in self._values]}
        in_code = [
            [each["name"], by] for each, by in command_line.in_code(self.command) if each["name"] in self._values
        ]
        own |= {"_in_code": in_code} if in_code else {}
        own |= {"_writes_as": BYTES} if self.write == "replace" else {}
        return super()._prepare(catalog, old, new | own) | own

    def _shape(self, inputs: Sequence[Any]) -> Shape:
        def produce(*_: Any) -> Batches:
            target = self.data_node
            with _scratch() as folder:
                output = folder / (Path(target.path).name if isinstance(target, FileNode) else f"output.{self.format}")
                self._run(inputs, output if target else None)
                yield from _records(output, target) if target else ()

        def keep_the_file(staging: Staging) -> Written | None:
            from dataflow.stores.files.staging import FileStaging

            if not isinstance(staging, FileStaging):
                return None
            self._run(inputs, staging.ready)
            return staging.written_elsewhere(_records(staging.ready, self.data_node) if self.checks else ())

        return Whole(produce, ordered=True, direct=keep_the_file)

    def _run(self, inputs: Sequence[Any], output: Path | None) -> None:
        from dataflow.engine.programs import run_program

        def texts_of(found: re.Match[str]) -> list[str]:
            name, _, at = found["name"].rstrip("]").partition("[")
            if name == "input":
                chosen = [int(at)] if at else [at for at, node in enumerate(inputs) if node._kind == FileNode._kind]
                return [path for at in chosen for path in files_of(at)]
            return [str(output)] if name == "output" else [placeholders.formatted(found, self._values)]

        with _scratch() as folder:
            files_of = cache(lambda at: _files(inputs[at], folder / f"input{at}.{self.format}"))
            run_program(command_line.filled(self.command, texts_of), self.folder)
        if output and (output.is_symlink() or not output.is_file()):
            raise DataError(f"{self.command[0]} ended well, but wrote no regular file at {{output}}. Check `command`.")


def _files(node: Any, spare: Path) -> list[str]:
    from dataflow.stores.files.matches import matches

    if not isinstance(node, FileNode):
        node.export_file(spare)
        return [str(spare)]
    if not (found := matches(node.path)):
        raise DataError(open_dataset(current(), node._document).absence(node.name))
    return list(map(str, found.values()))


def _records(path: Path, target: Any) -> Batches:
    from dataflow.stores.files.dataset import READING
    from dataflow.stores.formats.files import read_records

    reading = {name: target._document.get(name) for name in READING}
    return cut(read_records(path, target.schema, **reading))


@contextmanager
def _scratch() -> Iterator[Path]:
    """Within the node's spill folder, which the run clears even if this process is killed."""
    from tempfile import TemporaryDirectory

    running = scope.get()
    assert running
    parent = settings.project().spill / str(running.recipe.node["_id"])
    parent.mkdir(0o700, parents=True, exist_ok=True)
    with TemporaryDirectory(prefix="command-", dir=parent) as folder:
        yield Path(folder)


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value) if type(value) in (int, float) else value

"""A file or a glob, as a source or a target."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from mongoengine import IntField, StringField

from dataflow.catalog.catalog import Catalog, Document
from dataflow.engine import placeholders
from dataflow.engine.params import Param
from dataflow.errors import UsageError
from dataflow.nodes.data import DataNode
from dataflow.nodes.fields import ValueField
from dataflow.nodes.params import ParamsField
from dataflow.records.values import show

if TYPE_CHECKING:
    from dataflow.nodes import creating

BYTES = "bytes"  # how a program replaces a file: in any format, or none
_SPELLING = ("date_order", "decimal", "encoding", "separator", "header_line")


class FileNode(DataNode):
    """The records of a file, or of every file that a glob matches. Once it is saved, `path` is absolute."""

    db_backend: str = StringField(default="file", choices=["file"], required=True)
    path: str = ValueField(required=True)
    format: str | None = StringField()
    path_key: str | None = StringField()
    types: Mapping[str, str] | str | None = ValueField()
    date_order: str | None = StringField()
    decimal: str | None = StringField()
    encoding: str | None = StringField()
    separator: str | None = StringField()
    header_line: int | None = IntField()
    params: Mapping[str, Param] | None = ParamsField()

    create: ClassVar[creating.CreateFileNode]

    def clean(self) -> None:
        from dataflow.stores.formats.files import check_options

        super().clean()
        path = os.fspath(self.path) if isinstance(self.path, os.PathLike) else self.path
        if not isinstance(path, str) or "\0" in path or "://" in path or os.path.basename(path) in ("", ".", ".."):
            raise UsageError(f'`path` must name a local file, or be a glob such as "logs/*.csv", not {show(path)}.')
        self.path = os.path.abspath(os.path.expanduser(path))
        for name in ("indexes", "connection", "dataset_name"):
            if self._data.get(name):
                raise UsageError(f"a file has no `{name}`. Leave that option out.")
        check_options(Path(self.path), self.format, {name: self._data.get(name) for name in ("types", *_SPELLING)})

    def _unwritable(self, write: str) -> str | None:
        from dataflow.stores.formats.files import named_format

        if write not in ("replace", BYTES):
            return "a file is only written whole. Make it the target of a node that replaces it, or use export_file."
        if set("*?") & set(self.path):
            return "a glob can only be read. Give the path of one file."
        if write == BYTES:
            return None
        if (kind := named_format(Path(self.path), self.format)) is None:
            return f"{self.path} is in no format that holds records. Change its suffix, or pass `format`."
        if kind.write is None:
            return "its format can only be read, or written by a CommandNode. Choose another, such as .csv or .jsonl."
        given = [name for name in _SPELLING if self._data.get(name)]
        return f"`{given[0]}` is only for reading a file. Leave that option out." if given else None

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        from dataflow.stores.files.dataset import name_for
        from dataflow.stores.formats.files import named_format

        opaque = named_format(Path(self.path), self.format) is None
        own = {"_dataset": name_for(new), "_must_exist": True, "_unlisted": opaque, **_pattern(new["path"])}
        if old and old["db_backend"] == new["db_backend"]:  # a file stays in plain sight when the node moves on
            old = {name: value for name, value in old.items() if name != "_location"}
        return super()._prepare(catalog, old, new | own) | own


def _pattern(path: str) -> Document:
    """The folder, and the rest of a path that holds parameters. As with a glob, what exists as it is spelt is meant."""
    from dataflow.stores.files.matches import root_of

    folder = root_of(path)
    rest = str(Path(path).relative_to(folder))
    return {"_pattern": [str(folder), rest]} if placeholders.names(rest) and not os.path.isfile(path) else {}

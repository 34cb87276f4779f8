"""A file or a glob as a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from dataflow.stores.dataset import Database, Index
from dataflow.stores.evaluated import WholeDataset
from dataflow.stores.files.history import TracedFiles
from dataflow.stores.files.matches import identity_of, matches
from dataflow.stores.files.snapshot import FileSnapshot
from dataflow.stores.files.staging import FileStaging, drop_stagings
from dataflow.stores.formats.csv.options import NAMES

READING = ["format", *NAMES]  # the options that say how a file is read


def name_for(options: Mapping[str, Any]) -> str:
    """A dataset's name: its path, then a mark of how it is read, since that changes the records as an edit does."""
    reading = [(name, options[name]) for name in (*READING, "path_key", "schema") if options.get(name)]
    return f"{options['path']}#{xxhash.xxh3_64_hexdigest(ascii(reading).encode())}"


class Files(Database):
    def dataset(self, name: str, indexes: Sequence[Index], options: Mapping[str, Any]) -> FileDataset:
        reading = {option: options.get(option) for option in READING} | ({"own": True} if options.get("_own") else {})
        return FileDataset(self, name, (), options["schema"] or {}, options["path"], options["path_key"], reading)

    def observe(self, names: Sequence[str], memory: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        parts = {name: name.rpartition("#") for name in names}
        return {name: f"{identity_of(matches(path).items())}/{mark}" for name, (path, _, mark) in parts.items()}, memory

    def versions_can_recur(self) -> bool:
        return True


@dataclass(frozen=True)
class FileDataset(WholeDataset):
    path: str = ""
    path_key: str | None = None
    reading: dict[str, Any] = field(default_factory=dict, compare=False)

    def snapshot(self) -> FileSnapshot:
        return TracedFiles.take(matches(self.path), self.schema, self.path_key, self.reading)

    def info(self) -> dict[str, Any]:
        return {"size": sum(file.stamp.size for file in self.snapshot().files), "indexes": []}

    def exists(self) -> bool:
        return bool(matches(self.path))

    def absence(self, node_name: str) -> str:
        if Path(self.path).is_dir():
            return f'"{node_name}" reads {self.path}, which is a folder. Give it a glob, such as "**/*.parquet" there.'
        return (
            f'"{node_name}" reads {self.path}, which matches no file. '
            "Put the file there, or, if it or the project has moved, define the node again with its `path`."
        )

    def is_empty(self) -> bool:
        return not self.info()["size"]

    def holds_others(self, published: dict[str, int]) -> bool:
        return not self.is_empty() and identity_of(matches(self.path).items()) not in published

    def staging(self) -> FileStaging:
        return FileStaging(Path(self.path), self.reading, self.schema)

    def settle(self, token: str | None = None) -> bool:
        drop_stagings(Path(self.path))
        return False

    def drop(self) -> None:
        Path(self.path).unlink(missing_ok=True)

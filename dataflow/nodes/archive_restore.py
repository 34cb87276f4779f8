"""Brings an archive's nodes and data into the project. Nothing in the archive is trusted, and none of it runs."""

from __future__ import annotations

import os
import shutil
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from bson import ObjectId
from bson.errors import InvalidId
from pymongo.errors import DuplicateKeyError

from dataflow.catalog import bindings, definitions, reads, writes
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.catalog.datasets import open_dataset
from dataflow.catalog.definitions import DATA, subject
from dataflow.engine import binding
from dataflow.errors import DataError, UsageError, about
from dataflow.nodes import live, saving
from dataflow.nodes.archive_layout import (
    DOCUMENTS,
    RECORDS,
    is_for_data,
    project_folder,
    read_documents,
    read_manifest,
    read_records,
)
from dataflow.nodes.command import CommandNode
from dataflow.nodes.file import FileNode
from dataflow.nodes.node import CLASS, from_document
from dataflow.records.batches import cut, rare_collection
from dataflow.stores.formats.packing import DAMAGED
from dataflow.stores.mongodb import codec
from dataflow.stores.mongodb.client import driver_errors

_MALFORMED = (*DAMAGED, LookupError, TypeError, ValueError, AttributeError, InvalidId)
_CODE: dict[str, Any] = {"name": str, "folder": str, "roots": list, "origin": str, "file": str | None}
_CODE |= {"source": str | None}
_COPY = {"copy": bytes, "python": str, "sources": list, "imports": list, "missing": list}
_IMPORT_PATH = {"module": str, "qualname": str, "decorated": bool}


def read_archive(file: Path) -> list[Any]:
    try:
        with zipfile.ZipFile(file) as archive, driver_errors(), rare_collection(), ExitStack() as undo:
            nodes = _Restore(current(), archive, read_manifest(archive, file), undo).run()
            undo.pop_all()
    except _MALFORMED as error:
        cause = f"{type(error).__name__}: {error}"
        raise DataError(f"{file} is damaged, or is not an archive ({cause}). Make it with `dataflow dump`.") from error
    except OSError as error:
        raise UsageError(f"{file} was not restored: {error}.") from error
    return list(map(from_document, nodes))


class _Restore:
    """Each step that makes something puts its reverse on `undo`."""

    def __init__(self, catalog: Catalog, archive: zipfile.ZipFile, manifest: Document, undo: ExitStack) -> None:
        self._catalog, self._archive, self._entries, self._undo = catalog, archive, manifest["nodes"], undo
        self._was, self._folder = manifest["project"], project_folder()
        self._ids = {ObjectId(entry["node"]["_id"]): ObjectId() for entry in self._entries}
        self._own = set(self._ids.values())
        self._targets = {self._ids.get(entry["node"].get("data_node_id")) for entry in self._entries}
        self._files: set[Path] = set()

    def run(self) -> list[Document]:
        nodes = []
        for entry in self._entries:
            with about(subject(entry["node"])):
                nodes.append(self._define(entry))
        pairs = list(zip(self._entries, nodes, strict=True))
        # At once, since each look at a database costs in proportion to the datasets that it holds.
        versions = reads.observe(self._catalog, [node for entry, node in pairs if entry.get("records")])
        for at, (entry, node) in enumerate(pairs):
            with about(subject(node)):
                if entry.get("files"):
                    self._put_files(at, entry["files"], node)
                elif entry.get("records"):
                    self._put_records(at, entry, node, versions[node["_id"]])
        return nodes

    def _define(self, entry: Document) -> Document:
        new = self._checked(self._renumbered(entry["node"]))
        if not {*new.get("_needs", ()), new.get("_writes", new["_id"])} <= self._own:
            raise ValueError("a node names another that is not in the archive")
        if entry.get("records") and ("_location" not in new or "_must_exist" in new):
            raise ValueError("a node that takes no records has some")
        try:
            saving.write(self._catalog, None, new)
        except DuplicateKeyError:
            raise UsageError(
                "a node of this name exists, and a restore overwrites none. Delete it, or restore in another project."
            ) from None
        self._undo.callback(self._catalog.collection("states").delete_one, {"_id": new["_id"]})
        self._undo.callback(bindings.forget, self._catalog, new["_id"])
        self._undo.callback(self._catalog.nodes.delete_one, {"_id": new["_id"]})
        if entry.get("records") or entry.get("files") or new["_id"] in self._targets:
            self._refuse_existing(new)
        return new

    def _checked(self, given: Document) -> Document:
        """The document as `create` would have made it from these options."""
        codes = {name: self._code(code) for name, code in given["_code"].items()}
        node = from_document({**given, "_code": codes})
        if CLASS not in codes:
            node._refuse_unknown({name for name in given if name[0] != "_"})
        if isinstance(node, FileNode):
            is_target = given["_id"] in self._targets
            node.path = str(self._inside(node.path) if is_target else self._folder / node.path)
        if isinstance(node, CommandNode):
            node.folder = self._moved(node.folder)
        node._document = {name: value for name, value in node._document.items() if name != "dependency_ids"}
        node._check_options()
        new = {**node.to_mongo(), "_id": given["_id"], "_cls": str(given["_cls"]), "_type": str(given["_type"])}
        new |= {"_defined_in": None, "_kind": node._kind, "_code": codes, "_stored": live.stored_digest(codes)}
        return saving.as_stored(new | node._prepare(self._catalog, None, new))

    def _renumbered(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._renumbered(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self._renumbered, value))
        return self._ids.get(value, value) if isinstance(value, ObjectId) else value

    def _code(self, code: Document) -> Document:
        """Where this project has the code's file too, the code moves here. Else it stays where it was written."""
        for name, kind in (_CODE | (_COPY if "copy" in code else _IMPORT_PATH)).items():
            if not isinstance(code[name], kind):
                raise TypeError(f'stored code has a wrong "{name}"')
        if code["file"] and not os.path.isfile(self._moved(code["file"])):
            return code
        places = {"folder": self._moved(code["folder"]), "file": self._moved(code["file"])}
        sources = [{**source, "file": self._moved(source["file"])} for source in code.get("sources", ())]
        return (
            code | places | {"roots": list(map(self._moved, code["roots"]))} | ({"sources": sources} if sources else {})
        )

    def _moved(self, path: Any) -> Any:
        """Its place in this project, if it was in the archive's."""
        inside = path and Path(path).is_relative_to(self._was)
        return str(self._folder / Path(path).relative_to(self._was)) if inside else path

    def _inside(self, name: str) -> Path:
        path = Path(os.path.realpath(self._folder / name))  # a link may lead anywhere
        if not (path.is_relative_to(self._folder) and is_for_data(path.relative_to(self._folder))):
            raise DataError(f'the archive would write "{name}", which is no place for data in {self._folder}.')
        return path

    def _refuse_existing(self, node: Document) -> None:
        if node["_kind"] != DATA or open_dataset(self._catalog, node).exists():
            place = node.get("path") or f'its data in the database "{node["db_name"]}"'
            raise UsageError(f"{place} exists already, and a restore overwrites nothing. Remove or rename that first.")

    def _put_records(self, at: int, entry: Document, node: Document, version: str) -> None:
        producer = definitions.producer(self._catalog, node["_id"])
        memory, is_bson = entry.get("memory"), entry.get("bson")
        if memory and not isinstance(codec.decode(memory)["state"], dict):
            raise TypeError("a `state` is not a dict")
        outcome = {"producer": producer and producer["_id"], "status": None, "memory": memory}
        with (
            writes.writing(self._catalog, node) as (lease, dataset),
            writes.staged(dataset.staging()) as staging,
            self._archive.open(f"{at}/{DOCUMENTS if is_bson else RECORDS}") as member,
        ):
            if is_bson and not staging.takes_carried:
                raise ValueError("a node that cannot take BSON has some")
            written = staging.write(cut(read_documents(member) if is_bson else read_records(member)))
            self._refuse_existing(node)
            writes.publish(lease, dataset, staging, [written], version, outcome)
            self._undo.callback(dataset.drop)

    def _put_files(self, at: int, names: list[str], node: Document) -> None:
        for number, path in enumerate(map(self._inside, names)):
            if path in self._files:  # two nodes read it
                continue
            for folder in reversed([folder for folder in path.parents if not folder.exists()]):
                folder.mkdir()
                self._undo.callback(_remove_if_empty, folder)
            with self._archive.open(f"{at}/{number}") as member, path.open("xb") as file:
                self._undo.callback(path.unlink, missing_ok=True)
                shutil.copyfileobj(member, file)
            self._files.add(path)
        self._claim_files(names, node)

    def _claim_files(self, names: list[str], node: Document) -> None:
        """Records which files the node's pattern has given, and that a target's are its producer's own."""
        producer = definitions.producer(self._catalog, node["_id"])
        for file in binding.every_file(node, [str(self._folder / name) for name in names]):
            own = {} if file is node else {"template": node["_id"], "path": file["path"]}
            with writes.writing(self._catalog, file) as (lease, _):
                if producer:
                    key = producer["_id"] if file is node else binding.derived_id(producer["_id"], file["path"])
                    identity = reads.observe(self._catalog, [file])[file["_id"]].partition("/")[0]
                    own |= {"producer": key, "published": {identity: 0}}
                lease.conclude(**own)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()

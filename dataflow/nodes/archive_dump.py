"""Writes a node, its ancestors and their data to an archive."""

from __future__ import annotations

import os
import pickle
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from dataflow.catalog import bindings, reads, writes
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.catalog.definitions import subject
from dataflow.code.secrets import SHORTEST_SECRET, known_secrets, leak
from dataflow.engine.binding import every_file
from dataflow.engine.graph import Graph
from dataflow.errors import UsageError, about
from dataflow.nodes.archive_layout import (
    DOCUMENTS,
    FORMAT,
    MANIFEST,
    RECORDS,
    as_lines,
    is_for_data,
    project_folder,
    record_lines,
)
from dataflow.nodes.computing import opened
from dataflow.nodes.file import FileNode
from dataflow.nodes.node import from_document
from dataflow.stores.files.matches import matches, root_of
from dataflow.stores.files.snapshot import FileSnapshot
from dataflow.stores.formats.packing import DAMAGED
from dataflow.stores.formats.publishing import replacing
from dataflow.stores.mongodb.codec import documents
from dataflow.stores.snapshot import Snapshot

_KEPT = ("_id", "_cls", "_type", "_code")  # a restore works the other entries out again


def write_archive(node: Any, path: Path, data: bool) -> int:
    _refuse_other_file(path)
    with (
        opened([node]) as (catalog, graph, [wanted]),
        replacing(path) as stream,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        entries = []
        for at, each in enumerate(_with_ancestors(graph, wanted)):
            with about(subject(each)):
                entry = {"node": {name: value for name, value in each.items() if name[0] != "_" or name in _KEPT}}
                if isinstance(from_document(each), FileNode):
                    paths = [file["path"] for file in every_file(each, bindings.paths(catalog, each["_id"]))]
                    entry |= _dump_files(archive, at, entry["node"], paths if data else [], bool(graph.producer(each)))
                elif data and "_location" in each:
                    entry |= _dump_records(archive, at, catalog, each, graph.producer(each))
                _refuse_secrets(entry)
            entries.append(entry)
        archive.writestr(MANIFEST, as_lines([{"format": FORMAT, "project": str(project_folder()), "nodes": entries}]))
    return len(entries)


def _with_ancestors(graph: Graph, node: Document) -> list[Document]:
    computed = graph.with_ancestors(filter(None, [graph.producer(node)]))
    around = [node, *(other for each in computed for other in graph.dependencies(each)), *computed]
    return [*{data["_id"]: data for data in map(graph.target, around) if data}.values(), *computed]


def _dump_records(
    archive: zipfile.ZipFile, at: int, catalog: Catalog, node: Document, producer: Document | None
) -> Document:
    def write(snapshot: Snapshot) -> Document:
        bodies = None if node["schema"] else snapshot.bodies()  # a restore checks a schema, and so must decode
        with archive.open(f"{at}/{DOCUMENTS if bodies else RECORDS}", "w", force_zip64=True) as member:
            member.writelines(
                (documents(some, None) for some in bodies) if bodies else map(record_lines, snapshot.scan())
            )
        return {"records": True, "bson": bool(bodies)}

    if not open_dataset(catalog, node).exists():
        return {}
    if not producer:
        return write(reads.snapshot(catalog, node))
    with writes.writing(catalog, node) as (lease, dataset):  # the producer's `state` must describe these very records
        memory = lease.state.get("memory") if lease.state.get("producer") == producer["_id"] else None
        return write(dataset.snapshot()) | {"memory": memory}


def _dump_files(archive: zipfile.ZipFile, at: int, node: Document, paths: list[str], is_target: bool) -> Document:
    """Makes the node's path relative to the project. A file from elsewhere gets a folder in the project."""
    root = root_of(node["path"])
    folder = Path(os.path.relpath(root.resolve(), project_folder()))
    if folder.parts and not is_for_data(folder):
        if not paths and not is_target:
            return {}
        folder = Path("restored", str(node["_id"]))
    found = (file for path in paths for file in matches(path).values() if file.is_relative_to(root))
    files = FileSnapshot.take({str(file.relative_to(root)): file for file in found}, {}, None, {}).files
    node["path"] = str(folder / Path(node["path"]).relative_to(root))
    for number, file in enumerate(files):
        if not is_for_data(folder / file.name):
            raise UsageError(f"an archive carries no code, settings or hidden files: {file.path}. Pass --no-data.")
        with file.path.open("rb") as source, archive.open(f"{at}/{number}", "w", force_zip64=True) as member:
            shutil.copyfileobj(source, member)
        file.confirm_unchanged()
    return {"files": [str(folder / file.name) for file in files]}


def _refuse_secrets(entry: Document) -> None:
    """A value may have become a secret since the node was defined, and `state` holds whatever the code put there."""
    if where := leak(pickle.dumps(entry), known_secrets(SHORTEST_SECRET)):
        raise UsageError(f"its options, code or `state` hold {where}. Read that with dataflow.secret() instead.")


def _refuse_other_file(path: Path) -> None:
    if not os.path.isfile(path) or not path.stat().st_size:
        return
    with suppress(OSError, *DAMAGED), zipfile.ZipFile(path) as archive:
        if MANIFEST in archive.namelist():
            return
    raise UsageError(f"{path} exists, and is no archive. Choose another name. For the records alone, use export.")

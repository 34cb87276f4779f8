"""Packs a part for a host that shares no disk with this one, and runs it there.

There it has an empty home of its own. The user's modules are laid out in it, so that no path of the submitting host
leads to a file of the worker's.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle
import xxhash
from pymongo.errors import PyMongoError

from dataflow import settings
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.datasets import open_dataset
from dataflow.code import imports
from dataflow.code.capture import PYTHON, Code
from dataflow.code.loader import Loader
from dataflow.code.places import is_installed, root_of
from dataflow.engine.failures import Failure
from dataflow.engine.parts.buckets import Chunk
from dataflow.engine.shapes import Part
from dataflow.engine.tasks import Recipe, perform
from dataflow.errors import DataflowError
from dataflow.stores.mongodb.client import driver_errors

ABANDONED = "abandoned"  # in the place of a job's claims
_PREFIX, _HOME = "DATAFLOW_", "DATAFLOW_HOME"
_REMEDIES = {
    "ModuleNotFoundError": "Install that library there. A module of your own is sent if an `import` names it.",
    "FileNotFoundError": "It has none of this host's files: make the file a FileNode, and a dependency.",
}


def digest_of(package: str) -> str | None:
    """Of an installed package's source. Its version number would miss an install from a checkout."""
    if (spec := find_spec(package)) is None:
        return None
    folders = spec.submodule_search_locations
    files = [file for each in folders for file in sorted(Path(each).rglob("*.py"))] if folders else [spec.origin]
    return xxhash.xxh3_64_hexdigest(b"".join(Path(file).read_bytes() for file in files if file))


VERSIONS = {"Python": PYTHON, "dataflow": digest_of("dataflow")}  # as this process loaded them


def mismatch(wanted: dict[str, Any], found: dict[str, Any] = VERSIONS) -> str | None:
    for name in wanted:
        if found[name] != wanted[name]:
            has = f"Python {PYTHON}, not {wanted[name]}" if name == "Python" else f"another version of {name}"
            return f"has {has if found[name] else f'no {name}'}. Install the same as here, and restart it."
    return None


class Surroundings(NamedTuple):
    """What a node's parts would have found on the submitting host."""

    recipe: Recipe
    settings: dict[str, str]
    files: dict[str, bytes]  # the user's modules, as the run fingerprinted them
    roots: list[str]
    packages: dict[str, str | None]  # the installed ones that the node's code is stored by reference to
    data: list[tuple[Document, bool]]  # its data nodes, and whether each has a dataset

    @classmethod
    def of(cls, recipe: Recipe, loader: Loader) -> Surroundings:
        files, roots, packages = {}, list[str](), {}
        for code in recipe.node["_code"].values():
            with loader.inside(code["folder"]):
                loader.load(code)
                for name in imports.own_modules():
                    if file := getattr(module := sys.modules[name], "__file__", None):
                        files[file] = getattr(module.__loader__, "text", None) or Path(file).read_bytes()
                        roots += filter(None, [root_of(name, file)])
            package = "copy" not in code and not code["file"] and code["module"].partition(".")[0]
            if package and package not in (*sys.stdlib_module_names, *VERSIONS):
                packages[package] = digest_of(package)
        given = {_PREFIX + name: value for name, value in recipe.project.in_file().items()}
        given |= {name: value for name, value in os.environ.items() if name.startswith(_PREFIX) and value}
        data = [(node, open_dataset(recipe.catalog, node).exists()) for node in recipe.data]
        return cls(recipe, given, files, roots, packages, data)


@dataclass
class Parcel:
    """`pieces` are the spilt chunks that the part reads, by the worker that has them."""

    versions: dict[str, Any]
    content: bytes = field(repr=False)
    pieces: dict[str, list[tuple[str, int, int]]]


class Order(NamedTuple):
    """One part of a job. The run's document has each open job under `jobs`, with the worker that claimed each part."""

    catalog: Catalog
    run_id: str
    job: str
    name: str
    parcel: Parcel
    timeout: float | None
    staging: bytes  # pickled

    def clean_up(self) -> None:
        """A late write may have made an abandoned staging dataset anew."""
        with suppress(PyMongoError, DataflowError):
            abandoned = {"_id": self.run_id, f"jobs.{self.job}": ABANDONED}
            if self.catalog.collection("runs").count_documents(abandoned) and (staging := pickle.loads(self.staging)):
                staging.discard()


class _Packer(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, home: Path, holder: Callable[[str], str]) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._home, self._holder = home, holder
        self.pieces: dict[str, list[Any]] = {}
        self._sizes: dict[str, int] = {}

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is Chunk:
            holder = self._holder(obj.file)
            self.pieces.setdefault(holder, []).append(tuple(obj))
            self._sizes[holder] = self._sizes.get(holder, 0) + obj.length
            return _fetched_chunk, (holder, self._sizes[holder] - obj.length, obj.length)
        if isinstance(obj, Path):  # for a spill or a trail
            return _folder_in_home, (str(obj.relative_to(self._home)),)
        return NotImplemented


def pack(around: Surroundings, part: Part, holder: Callable[[str], str]) -> Parcel:
    """`holder` gives the worker that has a spill file."""
    stream = io.BytesIO()
    pickle.dump(around, stream)
    packer = _Packer(stream, around.recipe.project.home, holder)
    packer.dump(part)
    return Parcel(VERSIONS, stream.getvalue(), packer.pieces)


def fetched_file(home: Path, holder: str) -> Path:
    """Where that worker's pieces must lie, end to end, before the parcel is run."""
    return home / "fetched" / xxhash.xxh3_64_hexdigest(holder.encode())


def _fetched_chunk(holder: str, offset: int, length: int) -> Chunk:
    return Chunk(str(fetched_file(Path(os.environ[_HOME]), holder)), offset, length)


def _folder_in_home(relative: str) -> Path:
    (folder := Path(os.environ[_HOME], relative)).mkdir(parents=True, exist_ok=True)
    return folder


def run(order: Order, home: Path, worker: str) -> bytes:
    """In a process that runs nothing else meanwhile. Gives a Done, pickled, or raises Failure."""
    if problem := mismatch(order.parcel.versions):
        raise Failure(f"{worker} {problem}")
    stream, under = io.BytesIO(order.parcel.content), f"{home}/code"
    around: Surroundings = pickle.load(stream)
    recipe = _moved_in(around, home, under)
    if problem := mismatch(around.packages, {name: digest_of(name) for name in around.packages}):
        raise Failure(f"{worker} {problem}")
    with settings.pinned(recipe.project):
        _reach(recipe, around.data, worker)
    try:
        return cloudpickle.dumps(perform(recipe, pickle.load(stream), Loader()))
    except Failure as failure:
        message, trace = failure.message.replace(under, ""), failure.traceback.replace(under, "")
        message += "".join(f"\n  on {worker}. {remedy}" for error, remedy in _REMEDIES.items() if error in message)
        raise Failure(message, trace, failure.record, failure.transient) from None
    finally:
        order.clean_up()


def _moved_in(around: Surroundings, home: Path, under: str) -> Recipe:
    """Puts the submitter's settings and modules in the place of this host's."""
    for name in [name for name in os.environ if name.startswith(_PREFIX)]:
        del os.environ[name]
    os.environ.update({**around.settings, _HOME: str(home)})
    sys.path[:] = filter(is_installed, sys.path)
    imports.moved_under = under
    for file, text in around.files.items():
        Path(under + file).parent.mkdir(parents=True, exist_ok=True)
        Path(under + file).write_bytes(text)

    def moved(code: Code) -> Code:
        os.makedirs(under + code["folder"], exist_ok=True)
        roots = [under + root for root in (*code["roots"], code["folder"], *around.roots)]
        return {**code, "folder": under + code["folder"], "roots": roots, "sources": []}

    recipe = around.recipe
    node = {**recipe.node, "_code": {name: moved(code) for name, code in recipe.node["_code"].items()}}
    project = settings.Project(Path(f"{under}{recipe.project.file.parent}"), home, recipe.catalog.url)
    return replace(recipe, node=node, project=project)


def _reach(recipe: Recipe, data: list[tuple[Document, bool]], worker: str) -> None:
    """Here, a URL such as localhost's may name another server, on which the data would read as empty."""
    for node, exists in data:
        try:
            with driver_errors():
                found = open_dataset(recipe.catalog, node).exists()
        except DataflowError as error:
            raise Failure(f'{worker} cannot use "{node["name"]}": {error}') from None
        if exists and not found:
            message = f'{worker} does not find "{node["name"]}". Its URL must name the same server from every host.'
            raise Failure(message, transient=True)  # it may have just been dropped

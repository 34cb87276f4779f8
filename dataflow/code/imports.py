"""Imports users' modules afresh from their source, apart from the modules of the host process."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import islice
from types import CodeType, ModuleType
from typing import Any

from dataflow.code.places import attribute, is_installed, is_own, root_of, without_node

_libraries: set[str] = set()  # names in sys.modules that need no second look
_settled = 0, ""  # how many modules, and which last, were left when users' modules were last put away
moved_under = ""  # on a cluster's worker, the folder that stands for the submitting host's root


class FreshLoader(SourceFileLoader):
    """Skips the .pyc file, which misses an edit of the same size within the same second."""

    text = b""

    def get_code(self, fullname: str) -> CodeType:
        self.text = self.get_data(self.path)
        return compile(self.text, self.path, "exec", dont_inherit=True)


class FreshFinder:
    """Finds what the other finders find, and has users' files read by `FreshLoader`."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            if isinstance(finder, FreshFinder) or not hasattr(finder, "find_spec"):
                continue
            if spec := finder.find_spec(name, path, target):
                if spec.origin and spec.origin.endswith(".py") and not is_installed(spec.origin):
                    spec.loader = FreshLoader(name, spec.origin)
                return spec
        return None


@contextmanager
def from_source() -> Iterator[None]:
    finder = FreshFinder()
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


class Imports:
    """One working folder and search path, with the users' modules that were imported through them."""

    def __init__(self, folder: str, roots: Sequence[str]) -> None:
        self.folder = folder
        self.path = list(dict.fromkeys([*roots, folder, *sys.path]))
        self.modules: dict[str, ModuleType] = {}

    @classmethod
    def of_host(cls) -> Imports:
        try:
            return cls(os.getcwd(), ())
        except FileNotFoundError:
            return cls("", ())

    def put_away(self) -> None:
        """Takes users' modules and the search path out of the process."""
        global _settled
        self.path = sys.path[:]
        self.modules = {name: sys.modules.pop(name) for name in own_modules()}
        _settled = len(sys.modules), next(reversed(sys.modules))

    def install(self) -> None:
        sys.path[:] = self.path
        sys.modules.update(self.modules)
        with suppress(OSError):  # a copy that needs no files still runs when its folder is gone
            os.chdir(self.folder)


def own_modules() -> list[str]:
    """The names of users' modules in sys.modules."""
    count, last = _settled
    newest = list(islice(reversed(sys.modules), max(len(sys.modules) - count + 1, 0)))
    unknown = set(newest if newest[-1:] == [last] else sys.modules) - _libraries
    own = [name for name in unknown if is_own(sys.modules.get(name))]
    _libraries.update(unknown.difference(own))
    return own


def would_be_own(name: str) -> bool | None:
    """Whether a top-level name imports a module of the user's, found without importing it. None if nothing has it."""
    if name in sys.modules:
        return is_own(sys.modules[name])
    spec = find_spec(name)
    if spec is None:
        return None
    folders = spec.submodule_search_locations or ([spec.origin or ""] if spec.has_location else [])
    return bool(folders) and not any(map(is_installed, folders))


def forget_listings() -> None:
    """Makes imports see the files that were added to users' folders."""
    for folder in list(sys.path_importer_cache):
        if not is_installed(folder):
            sys.path_importer_cache.pop(folder, None)


def fetch(name: str, file: str | None, qualname: str = "") -> Any:
    """A module, or something in it. Stored copies call this by name."""
    module = _import(name, file)
    if not qualname:
        return module
    parent, _, last = qualname.rpartition(".")
    return getattr(attribute(module, parent) if parent else module, last)


def fetch_function(name: str, file: str | None, qualname: str) -> Any:
    """As `fetch`, for a function that a node's decorator may have wrapped. Stored copies call this by name."""
    return without_node(fetch(name, file, qualname))


def execute(name: str, file: str) -> ModuleType:
    """Runs a file of any name as the module `name`."""
    loader = FreshLoader(name, file)
    spec = spec_from_file_location(name, file, loader=loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    _libraries.discard(name)
    try:
        loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


def _import(name: str, file: str | None) -> ModuleType:
    if file is None:
        return import_module(name)
    file = moved_under + file
    if getattr(sys.modules.get(name), "__file__", None) == file:
        return sys.modules[name]
    root = root_of(name, file)
    if root is None:
        return execute(name, file)
    if root not in sys.path:
        sys.path.append(root)
    return import_module(name)

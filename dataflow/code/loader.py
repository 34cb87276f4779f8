"""Loads stored code, and runs it in its own folder among its own modules."""

from __future__ import annotations

import os
import pickle
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any, NamedTuple

from dataflow import settings
from dataflow.code.bytecode import short_hash
from dataflow.code.capture import PYTHON, Code
from dataflow.code.documents import registry_kept
from dataflow.code.fingerprint import Fingerprinter
from dataflow.code.imports import Imports, execute, fetch, forget_listings, from_source, own_modules
from dataflow.code.paths import as_passed
from dataflow.code.places import attribute, is_installed, is_own, without_node
from dataflow.code.sources import Source, edited, record
from dataflow.errors import CodeError, UsageError

_lock = threading.RLock()  # the working folder and sys.modules belong to the whole process
_entered: list[Imports] = []  # the host's first; the last one is installed
_thread = threading.local()
_left_by_run_file: set[str] = set()


class Fingerprint(NamedTuple):
    digest: str
    sources: list[Source]  # for `sources.edited`


class Loader:
    """Loads each of the users' modules and copies once. A new loader sees the files as they are then."""

    def __init__(self) -> None:
        self._imports: dict[tuple[str, ...], Imports] = {}
        self._latest: dict[str, Imports] = {}
        self._loaded: dict[tuple[Any, ...], Any] = {}
        self._fingerprints: dict[tuple[Any, ...], Fingerprint] = {}
        self._failures: dict[tuple[Any, ...], BaseException] = {}
        self._files: dict[Any, Any] = {}
        self._fingerprinter = Fingerprinter()

    @contextmanager
    def inside(self, folder: str) -> Iterator[None]:
        """Works in `folder`, with the search path and modules of the code that was last loaded for it."""
        with _lock, _entering(self._latest.get(folder) or self._imports_for(folder, [])):
            yield

    def load(self, code: Code) -> Any:
        """The function or class. It should be called `inside` its folder."""
        with _lock:
            imports = self._latest[code["folder"]] = self._imports_for(code["folder"], code["roots"])
            if _entered and _entered[-1].folder == imports.folder and _entered[-1] in self._imports.values():
                _switch(_entered[-1], imports)
                _entered[-1] = imports
            if "copy" in code:
                self._check_copy(code)
            key = _key(code)
            if key not in self._loaded:
                with _entering(imports), _loading():
                    self._loaded[key] = self._load(code)
            return self._loaded[key]

    def fingerprint(self, code: Code) -> Fingerprint:
        """The fingerprint of the code as loaded. Take it before the code runs and changes its own globals."""
        key = _key(code)
        with _lock, self.inside(code["folder"]) if key not in self._fingerprints else nullcontext():
            obj = self.load(code)
            if key not in self._fingerprints:
                with _loading():
                    self._fingerprints[key] = self._fingerprint(code, obj)
        digest, sources = self._fingerprints[key]
        return Fingerprint(digest, code.get("sources", []) + sources)

    def _imports_for(self, folder: str, roots: list[str]) -> Imports:
        key = folder, *roots
        if key not in self._imports:
            forget_listings()
            self._imports[key] = Imports(folder, roots)
        return self._imports[key]

    def _check_copy(self, code: Code) -> None:
        subject = f'the stored copy of "{code["name"]}"'
        if code["python"] != PYTHON:
            raise CodeError(f"{subject} needs Python {code['python']}, and this is {PYTHON}. {_remedy(code)}")
        for source in code["sources"]:
            if edited([source], self._files):
                raise CodeError(f"{subject} is out of date: its code in {source['file']} has changed. {_remedy(code)}")
        if code["missing"]:
            names = ", ".join(f'"{name}"' for name in code["missing"])
            raise CodeError(f"{subject} was taken before {names} had been defined. {_remedy(code)}")

    def _load(self, code: Code) -> Any:
        module_key = code["folder"], code.get("module"), code["file"]
        try:
            if "copy" in code:
                return pickle.loads(code["copy"])
            if module_key in self._failures:  # a thousand nodes must not run a broken module a thousand times
                raise self._failures[module_key]
            module = fetch(code["module"], code["file"])
        except (Exception, SystemExit) as error:
            self._failures[module_key] = error
            where = "its stored copy" if "copy" in code else code["file"] or code["module"]
            cause = settings.redact(f"{type(error).__name__}: {error}")
            raise CodeError(
                f'"{code["name"]}" cannot be loaded from {where}: {cause}. Fix that, or define the node again.'
            ) from error
        value = attribute(module, code["qualname"])
        if value is None:
            raise CodeError(
                f'{code["file"] or code["module"]} no longer defines "{code["qualname"]}". '
                "Put it back, or define the node again."
            )
        return as_passed(value, code["qualname"]) if code["decorated"] else without_node(value)

    def _fingerprint(self, code: Code, obj: Any) -> Fingerprint:
        digest, reached = self._fingerprinter.walk(obj)
        places = {each.place for each in reached if each.place}
        places |= {place for each in reached for place in each.members}
        if "copy" in code:
            places |= {(file, name) for file, name in code["imports"]}
        elif code["file"]:
            places.add((code["file"], code["qualname"]))
        sources = record(places, copied=False)
        if any(each.opaque for each in reached):  # the statement that made such a value is all there is to see
            digest = short_hash(" ".join([digest, *sorted(source["digest"] for source in sources)]).encode())
        return Fingerprint(digest, sources)


def is_loading() -> bool:
    """Whether this thread is importing users' modules for a loader. Nodes then define and write nothing."""
    return getattr(_thread, "loading", False)


def run_file(path: str | os.PathLike[str]) -> None:
    """Runs a file of definitions as a module. As after an import, it and its folder stay importable."""
    file = os.path.abspath(path)
    if not os.path.isfile(file):
        raise UsageError(f"there is no file {file}.")
    for name in _left_by_run_file:
        sys.modules.pop(name, None)
    _left_by_run_file.clear()
    name = _module_name(file)
    sys.path[:] = dict.fromkeys([os.path.dirname(file), *sys.path])
    forget_listings()
    before = set(own_modules())
    try:
        with from_source():
            execute(name, file)
    finally:
        _left_by_run_file.update(set(own_modules()) - before)


def _module_name(file: str) -> str:
    """The name that a sibling would import the file by, unless a library has that name."""
    stem = os.path.basename(file).removesuffix(".py")
    if stem.isidentifier() and not stem.startswith("__") and stem not in sys.stdlib_module_names:
        if stem in sys.modules:
            is_free = is_own(sys.modules[stem])
        else:
            spec = find_spec(stem)
            is_free = not (spec and spec.origin and is_installed(spec.origin))
        if is_free:
            return stem
    return "_file_" + re.sub(r"\W", "_", stem)


def _key(code: Code) -> tuple[Any, ...]:
    return code["folder"], *code["roots"], code.get("copy") or (code["module"], code["file"], code["qualname"])


def _remedy(code: Code) -> str:
    if code["origin"] == "script":
        return f"Run the script again: python {code['file']}"
    if code["origin"] == "closure":
        return f"Define the node again: import its module, or pass -f {code['file']}"
    return "Define the node again."


@contextmanager
def _entering(imports: Imports) -> Iterator[None]:
    outermost = not _entered
    if outermost:
        _entered.append(Imports.of_host())
    _switch(_entered[-1], imports)
    _entered.append(imports)
    try:
        with from_source() if outermost else nullcontext():
            yield
    finally:
        _switch(_entered.pop(), _entered[-1])
        if outermost:
            _entered.clear()


def _switch(old: Imports, new: Imports) -> None:
    if old is not new:
        old.put_away()
        new.install()


@contextmanager
def _loading() -> Iterator[None]:
    before, _thread.loading = is_loading(), True
    try:
        with registry_kept():
            yield
    finally:
        _thread.loading = before

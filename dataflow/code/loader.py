"""Loads stored code, and runs it in its own folder among its own modules."""

from __future__ import annotations

import os
import pickle
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from dataflow import settings
from dataflow.code.bytecode import short_hash
from dataflow.code.capture import PYTHON, Code
from dataflow.code.documents import registry_kept
from dataflow.code.fingerprint import Fingerprinter
from dataflow.code.imports import Imports, execute, fetch, forget_listings, from_source, own_modules, would_be_own
from dataflow.code.paths import as_passed
from dataflow.code.places import attribute, without_node
from dataflow.code.remedies import remedy
from dataflow.code.sources import Source, edited, record
from dataflow.errors import CodeError, UsageError

_lock = threading.RLock()  # the working folder and sys.modules belong to the whole process
_entered: list[Imports] = []  # the host's first; the last one is installed
_thread = threading.local()
_left_by_run_file: set[str] = set()


class Fingerprint:
    """`digest` changes with the code. `sources`, for `sources.edited`, costs a parse, so it is made when first read."""

    def __init__(self, digest: str, sources: list[Source] | Callable[[], list[Source]]) -> None:
        self.digest = digest
        self._sources = sources

    @property
    def sources(self) -> list[Source]:
        if callable(self._sources):
            self._sources = self._sources()
        return self._sources

    def __iter__(self) -> Iterator[Any]:
        return iter((self.digest, self.sources))


class Loader:
    """Loads each of the users' modules and copies once. A new loader sees the files as they are then."""

    def __init__(self) -> None:
        self._imports: dict[tuple[str, ...], Imports] = {}
        self._latest: dict[str, Imports] = {}
        self._loaded: dict[tuple[Any, ...], Any] = {}  # modules and copies, or the error from loading them
        self._fingerprints: dict[tuple[Any, ...], Fingerprint] = {}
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
                    self._loaded[key] = _load(code)
            return _pick(code, self._loaded[key])

    def fingerprint(self, code: Code) -> Fingerprint:
        """The fingerprint of the code as loaded. Take it before the code runs and changes its own globals."""
        with _lock:
            obj, key = self.load(code), (*_key(code), code.get("qualname"), code.get("decorated"))
            if key not in self._fingerprints:
                self._fingerprints[key] = self._fingerprint(code, obj, self._latest[code["folder"]])
            found = self._fingerprints[key]
        return Fingerprint(found.digest, lambda: code.get("sources", []) + found.sources)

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

    def _fingerprint(self, code: Code, obj: Any, imports: Imports) -> Fingerprint:
        with _entering(imports), _loading():
            digest, reached = self._fingerprinter.walk(obj)

        def sources() -> list[Source]:
            places = {place for each in reached for place in each.places}
            places |= {(file, name) for file, name in code.get("imports", ())}
            if "copy" not in code and code["file"]:
                places.add((code["file"], code["qualname"]))
            with _lock, _entering(imports):
                return record(places, copied=False)

        if not any(each.opaque for each in reached):
            return Fingerprint(digest, sources)
        found = sources()  # the statement that made an opaque value is all there is to see of it
        return Fingerprint(short_hash(" ".join([digest, *sorted(each["digest"] for each in found)]).encode()), found)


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
    is_plain = stem.isidentifier() and not stem.startswith("__") and stem not in sys.stdlib_module_names
    if is_plain and would_be_own(stem) is not False:
        return stem
    return "_file_" + re.sub(r"\W", "_", stem)


def _key(code: Code) -> tuple[Any, ...]:
    return code["folder"], *code["roots"], code.get("copy") or (code["module"], code["file"])


def _load(code: Code) -> Any:
    """The copy or the module. An error is returned, so that a thousand nodes run a broken module once."""
    try:
        return pickle.loads(code["copy"]) if "copy" in code else fetch(code["module"], code["file"])
    except (Exception, SystemExit) as error:
        return error


def _pick(code: Code, loaded: Any) -> Any:
    where = "its stored copy" if "copy" in code else code["file"] or code["module"]
    if isinstance(loaded, BaseException):
        cause = settings.redact(f"{type(loaded).__name__}: {loaded}")
        if "copy" not in code and code["file"] and not os.path.exists(code["file"]):
            raise CodeError(
                f'"{code["name"]}" cannot be loaded from {where}, which is gone. Put it back, or define the node '
                "again from where it is now: dataflow compute -f FILE."
            )
        advice = remedy(loaded) or "Fix that, or define the node again."
        raise CodeError(f'"{code["name"]}" cannot be loaded from {where}: {cause}. {advice}') from loaded
    if "copy" in code:
        return loaded
    value = attribute(loaded, code["qualname"])
    if value is None:
        raise CodeError(f'{where} no longer defines "{code["qualname"]}". Put it back, or define the node again.')
    return as_passed(value, code["qualname"]) if code["decorated"] else without_node(value)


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

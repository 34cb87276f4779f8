"""The files that a path or a glob names, and what they hold."""

from __future__ import annotations

import glob
import os
import secrets
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, cast

import xxhash

from dataflow.stores.dataset import MISSING


def root_of(pattern: str) -> Path:
    """The nearest folder that exists as it is spelt, so that a `[` in a folder's name is no wildcard."""
    return next(folder for folder in Path(pattern).parents if os.path.isdir(folder))


def matches(pattern: str) -> dict[str, Path]:
    """The files in the order of their names, which start where the wildcards do. A file of that very name wins."""
    root = root_of(pattern)
    rest = str(Path(pattern).relative_to(root))
    names = [rest] if os.path.isfile(pattern) else sorted(glob.glob(rest, root_dir=root, recursive=True))
    return {name: root / name for name in names if os.path.isfile(root / name)}


def covered(pattern: str, paths: Collection[str]) -> list[str]:
    """Those of the paths that `matches` will give once their files exist."""
    if os.path.isfile(pattern) or not glob.has_magic(pattern):
        return [pattern] if pattern in paths else []
    root = root_of(pattern)
    steps, start = Path(pattern).relative_to(root).parts, os.path.join(root, "")
    return [path for path in paths if path.startswith(start) and _fits(steps, path.removeprefix(start).split("/"))]


def _fits(steps: Sequence[str], names: Sequence[str]) -> bool:
    if not steps or not names:
        return not steps and not names
    visible = steps[0].startswith(".") or not names[0].startswith(".")
    if steps[0] == "**":
        return _fits(steps[1:] or ["*"], names) or (visible and _fits(steps, names[1:]))
    return visible and fnmatchcase(names[0], steps[0]) and _fits(steps[1:], names[1:])


def identity_of(files: Iterable[tuple[str, Path]]) -> str:
    """A checksum of the names and the contents. It always reads them, since a size and a time can be restored."""
    import hashlib

    found = []
    for name, path in files:
        try:
            with path.open("rb") as file:
                found.append((name, hashlib.file_digest(file, cast(Any, xxhash.xxh3_128)).digest()))
        except OSError:  # it counts as changed, and whoever reads it says why
            return secrets.token_hex(16)
    return xxhash.xxh3_128_hexdigest(ascii(found).encode()) if found else MISSING

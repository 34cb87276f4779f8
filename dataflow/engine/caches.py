"""Where the local caches lie. Each is safe to delete at any time: the cost is a rebuild, or a full read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import xxhash

from dataflow import settings
from dataflow.catalog.catalog import Catalog

COLUMNS_BYTES = 2_000_000_000
LARGEST_COPY_BYTES = COLUMNS_BYTES // 2


def root() -> Path:
    return settings.project().home / "cache"


def lineages(catalog: Catalog) -> Path:
    """Holds a folder for each target. One home may serve several catalogs."""
    return root() / f"lineage-{xxhash.xxh3_64_hexdigest(catalog.label.encode())}"


def columns() -> Path:
    return root() / "columns"


def made(folder: Path) -> Path | None:
    """The folder, readable by its owner alone. None if it cannot be made."""
    try:
        if not folder.is_dir():
            root().parent.mkdir(0o700, parents=True, exist_ok=True)
            for each in (root(), folder.parent, folder):
                each.mkdir(0o700, exist_ok=True)
    except OSError:
        return None
    return folder


def keep_only(folder: Path, names: Iterable[str]) -> None:
    with suppress(OSError):
        for name in set(os.listdir(folder)).difference(names):
            os.unlink(folder / name)


def trim_columns() -> None:
    """Removes the copies that were written longest ago, until the rest fit."""
    with suppress(OSError):
        total = 0
        for path in sorted(columns().iterdir(), key=os.path.getmtime, reverse=True):
            if (total := total + path.stat().st_size) > COLUMNS_BYTES:
                path.unlink()

"""Refuses CSV files that are read as one, but spell a column in two ways. A join would drop one's rows unnoticed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dataflow.errors import DataError, DataflowError
from dataflow.stores.formats.csv.options import SEPARATORS, Options
from dataflow.stores.formats.csv.table import Table
from dataflow.stores.formats.packing import Source


def header(path: Path, options: Mapping[str, Any]) -> list[str]:
    """Empty for a file that has none. Whoever reads its records says what is wrong with it."""
    with suppress(DataflowError, OSError):
        source = Source(path)
        if separator := SEPARATORS.get(options.get("format") or Path(source.name).suffix.lower()[1:]):
            layout: dict[str, Any] = {name: options.get(name) for name in ("separator", "encoding", "header_line")}
            return Table(source, separator, Options(**layout)).names
    return []


def refuse_respelt(path: Path, names: Collection[str], model: Path, known: Collection[str]) -> None:
    missing = {name.casefold(): name for name in known if name not in names}
    for name in names if missing else ():
        if name not in known and name.casefold() in missing:
            raise DataError(
                f'{path} has the column "{name}" where {model.name} has "{missing[name.casefold()]}". '
                "Spell them alike, or read them through two nodes."
            )

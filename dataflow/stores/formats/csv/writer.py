"""Writes records as CSV or TSV."""

from __future__ import annotations

import codecs
import logging
import re
from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import IO, Any, TextIO, cast
from uuid import UUID

from bson import ObjectId

from dataflow.errors import DataError
from dataflow.records.batches import Read
from dataflow.records.extended_json import iso_text, to_json
from dataflow.records.paths import field
from dataflow.records.schema import field_names
from dataflow.records.values import from_numpy, show
from dataflow.stores.formats import text
from dataflow.stores.formats.csv.formulas import guard, needs_guard
from dataflow.stores.spool import spooled

log = logging.getLogger("dataflow")

NO_COLUMNS = '""'  # the header of a table that has none, as R and pandas write it. A failed download leaves no header.
# Every usual separator is quoted, since whoever opens the file has to work out which one it uses.
_needs_quotes = re.compile('[",;|\t\r\n\ufeff]').search
_not_unicode = re.compile("[\ud800-\udfff]").search
_SPELL: dict[type, Callable[[Any], str]] = {
    type(None): lambda _: "",
    bool: lambda value: "true" if value else "false",
    int: int.__repr__,
    float: float.__repr__,
    Decimal: str,
    datetime: iso_text,
    date: date.isoformat,
    bytes: lambda value: b64encode(value).decode(),
    UUID: str,
    ObjectId: str,
}


def write(separator: str, stream: IO[bytes], read: Read, fields: Sequence[str] | None) -> int:
    """`write_csv`, in UTF-8."""
    return write_csv(cast(TextIO, codecs.getwriter("utf-8")(stream)), read, fields, separator)


def write_csv(stream: TextIO, read: Read, fields: Sequence[str] | None = None, separator: str = ",") -> int:
    """Writes a header and a row for each record, and returns their number. It reads them once."""
    speller, names, widths = _Speller(), [] if fields is None else list(fields), []
    count = 0

    def rows() -> Iterator[list[str]]:
        nonlocal count
        for batch in filter(None, read()):
            names[:] = {**dict.fromkeys(names), **dict.fromkeys(field_names(batch))} if fields is None else fields
            if len(names) > text.MAX_COLUMNS:
                raise DataError(
                    f"the records have more than {text.MAX_COLUMNS:,} distinct fields. Export them as JSON."
                )
            columns = [speller.column(name, field(batch, name), count) for name in names]
            lines = list(map(separator.join, zip(*columns, strict=True))) or [""] * len(batch)
            widths.append((max(1, len(names)), count))
            count += len(batch)
            yield lines

    with spooled(rows()) as spelt:  # the last record may bring a new column
        if count and not names:
            raise DataError("the records have no fields, so CSV cannot hold them. Export them as JSON.")
        stream.write((separator.join(map(speller.cell, names)) if names else NO_COLUMNS) + "\n")
        empty = separator * (len(names) - 1)
        for lines, (width, before) in zip(spelt(), widths, strict=True):
            padding = separator * (len(names) - width)
            if len(longest := max(lines, key=len)) + len(padding) > text.MAX_RECORD_CHARACTERS:
                raise text.too_long_to_write(before + lines.index(longest) + 1)
            # The quotes tell a record of nulls from the empty rows that spreadsheets leave, which an import skips.
            blank = empty[len(padding) :]
            stream.write("".join([f"{line}{padding}\n" if line != blank else f'""{empty}\n' for line in lines]))
    if speller.guarded:
        log.warning(
            "%d cell(s) that a spreadsheet would run as a formula were exported as text, behind an apostrophe. "
            "An import removes it.",
            speller.guarded,
        )
    return count


class _Speller:
    """Turns values into cells, and counts those that it guards against being run as formulas."""

    def __init__(self) -> None:
        self.guarded = 0

    def column(self, name: str, values: list[Any], records_before: int) -> list[str]:
        kind, *others = set(map(type, values))
        if not others and kind in _SPELL and kind is not bytes:
            return list(map(_SPELL[kind], values))
        if not others and kind is str:
            whole = "".join(values)
            if not (_needs_quotes(whole) or _not_unicode(whole) or any(map(needs_guard, set(values)))):
                return values
        cells: list[str] = []
        try:
            for value in values:
                cells.append(self.cell(value))
        except DataError as error:
            raise DataError(f'record {records_before + len(cells) + 1}, field "{name}": {error}') from None
        return cells

    def cell(self, value: Any) -> str:
        if not isinstance(value, str):
            value = from_numpy(value)
            spell = next((_SPELL[kind] for kind in type(value).__mro__ if kind in _SPELL), to_json)
            if spell is not to_json and not isinstance(value, bytes):  # base64 can start with a plus
                return spell(value)
            value = spell(value)
        if _not_unicode(value):
            raise DataError(f"{show(value)} is not valid Unicode, so CSV cannot hold it. Export it as JSON.")
        cell = guard(value)
        self.guarded += len(cell) > len(value)
        return '"' + cell.replace('"', '""') + '"' if _needs_quotes(cell) else cell

"""The options of a CSV or TSV import. Each settles something that a file can leave open."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from dataflow.errors import UsageError, did_you_mean
from dataflow.records.schema import DECLARABLE

SEPARATORS = {"csv": ",", "tsv": "\t"}  # by format, unless a file shows another


@dataclass(frozen=True)
class Options:
    """What the caller said. Anything left as None is worked out from the file."""

    types: Mapping[str, str] | str = field(default_factory=dict)
    date_order: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    separator: str | None = None
    header_line: int | None = None
    schema: Mapping[str, str] = field(default_factory=dict)  # the node's own; unlike `types`, it may name other fields
    own: bool = False  # dataflow wrote it: the first line has the names, and a cell that could be read two ways is text

    def __post_init__(self) -> None:
        types, separator, line = self.types, self.separator, self.header_line
        _require(isinstance(types, Mapping | str), "types", types, 'a dict such as {"zip": "string"}')
        for name in [types] if isinstance(types, str) else types.values():
            if name not in DECLARABLE:
                hint = did_you_mean(str(name), DECLARABLE)
                raise UsageError(f"types: {name!r} is not a type. Use one of {', '.join(DECLARABLE)}.{hint}")
        _require(self.date_order in (None, "dmy", "mdy", "ymd"), "date_order", self.date_order, '"dmy", "mdy" or "ymd"')
        _require(self.decimal in (None, ".", ","), "decimal", self.decimal, '"." or ","')
        one_character = isinstance(separator, str) and len(separator) == 1 and separator not in '"\r\n'
        _require(separator is None or one_character, "separator", separator, 'one character, such as ";"')
        _require(line is None or (type(line) is int and line > 0), "header_line", line, "a line number, from 1")

    def types_of(self, names: list[str]) -> list[str | None]:
        """The type that was asked for, if any, of each column."""
        if isinstance(self.types, str):
            return [self.types] * len(names)
        for name in self.types:
            if name not in names:
                raise UsageError(f'types names "{name}", which is not a column.{did_you_mean(str(name), names)}')
        return [self.types.get(name) or self.schema.get(name) for name in names]


def _require(valid: bool, option: str, value: Any, wanted: str) -> None:
    if not valid:
        raise UsageError(f"{option}={value!r} is not valid. It must be {wanted}.")


NAMES = [option.name for option in fields(Options) if option.name not in ("schema", "own")]

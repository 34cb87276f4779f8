"""Schemas: the one that records have, and the one that a user declares."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from dataflow.errors import DataError, UsageError, did_you_mean
from dataflow.records.paths import column
from dataflow.records.values import TYPE_NAMES, Record, from_numpy, show, type_name

DECLARABLE = [name for name in TYPE_NAMES.values() if name != "null"]
_ALSO_FITS = {"float": "integer", "decimal": "integer", "datetime": "date", "date": "datetime", "list": "tuple"}


def infer(batches: Iterable[list[Record]]) -> dict[str, dict[str, Any]]:
    """Each field with its `types`, the commonest first, and the `null_share` of records where it is null or missing."""
    pairs, total = Counter[tuple[str, type]](), 0
    for batch in batches:
        total += len(batch)
        kinds = map(type, chain.from_iterable(map(dict.values, batch)))
        pairs.update(zip(chain.from_iterable(batch), kinds, strict=True))
    seen: dict[str, Counter[type]] = {}
    for (name, kind), count in pairs.items():
        seen.setdefault(name, Counter())[kind] = count
    for counts in seen.values():
        del counts[type(None)]
    return {
        name: {"types": [type_name(kind) for kind, _ in counts.most_common()], "null_share": 1 - counts.total() / total}
        for name, counts in seen.items()
    }


def field_names(records: list[Record]) -> list[str]:
    """Every field of the records, in the order first met."""
    names = dict.fromkeys(records[0] if records else ())
    if len(set().union(*records)) > len(names):
        for record in records:
            names.update(record)
    return list(names)


def check_declaration(schema: Any) -> None:
    if not isinstance(schema, Mapping):
        raise UsageError(f'`schema` must give a type for each field, such as {{"id": "integer"}}, not {show(schema)}.')
    for name, declared in schema.items():
        if declared not in DECLARABLE:
            raise UsageError(
                f'`schema` gives "{name}" the unknown type {show(declared)}.'
                f"{did_you_mean(str(declared), DECLARABLE)} Types: {', '.join(DECLARABLE)}."
            )


def check_records(records: list[Record], schema: Mapping[str, str]) -> None:
    """Refuses a value that is not of its field's declared type. Nulls and undeclared fields pass."""
    for path, declared in schema.items():
        fitting = {declared, _ALSO_FITS.get(declared), "null"}
        values = column(records, path)
        if {type_name(kind) for kind in set(map(type, values))} <= fitting:
            continue
        for record, value in zip(records, values, strict=True):
            if type_name(type(from_numpy(value))) not in fitting:
                raise DataError(
                    f'the field "{path}" is declared {declared}, but holds {show(value)} in the record '
                    f"{show(record)}. Correct the value or the schema."
                )

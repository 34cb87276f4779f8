"""What to do about the commonest errors of users' code."""

from __future__ import annotations

import re
import sys
from typing import Any

from dataflow.errors import did_you_mean

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def remedy(error: BaseException, record: Any = None) -> str:
    """Advice for an error that arose on this record, if any. Empty when the error says all that is known."""
    if isinstance(error, ModuleNotFoundError):
        return (
            f"If that module is a library, install it with `{sys.executable} -m pip install`. "
            "If it is yours, put it back, or define the node again from where it is now."
        )
    if not isinstance(record, dict):
        return ""
    if isinstance(error, KeyError) and isinstance(key := next(iter(error.args), None), str) and key not in record:
        nearest = did_you_mean(key, (name for name in record if isinstance(name, str)))
        return f'The record has no field "{key}".{nearest or " If a field may be missing, read it with .get()."}'
    if isinstance(error, TypeError) and re.search(r"'str'|\bto str\b|non-int", str(error)):
        for name, value in record.items():
            if isinstance(value, str) and _NUMBER.fullmatch(value):
                return (
                    f'The field "{name}" holds a number as text. Convert it, or give its source a `schema`: '
                    "one stray cell makes a CSV column text."
                )
    return ""

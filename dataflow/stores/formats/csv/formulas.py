"""Keeps a spreadsheet from running exported text as a formula, in a way that an import can undo."""

from __future__ import annotations

import re

_NUMBER_OR_PHONE = r"[+-][0-9 ().,/-]*+(?:(?:[eE][+-]?|x|ext\.? ?)[0-9]+)?\Z"
# Text that already has apostrophes before a formula gets one more, or the import would take one of its own.
_FORMULA = rf"'*+\s*+(?!{_NUMBER_OR_PHONE})[=+\-@＝＋－＠]"

needs_guard = re.compile(_FORMULA).match
_is_guarded = re.compile("'" + _FORMULA).match


def guard(cell: str) -> str:
    """The cell, behind an apostrophe if it could be taken for a formula."""
    return "'" + cell if needs_guard(cell) else cell


def unguard(cell: str) -> str:
    """The inverse of `guard`."""
    return cell[1:] if _is_guarded(cell) else cell

"""Fills in templates. Every value is escaped, and has its secrets masked, unless it is Markup."""

from __future__ import annotations

from contextvars import ContextVar
from datetime import datetime
from decimal import Decimal
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from dataflow.code.secrets import known_secrets, masked
from dataflow.records.extended_json import to_json
from dataflow.records.schema import field_names

_LONGEST_CELL = 500
_secrets: ContextVar[dict[str, str]] = ContextVar("secrets")


def render(template: str, **values: Any) -> str:
    _secrets.set(known_secrets())
    return templates.get_template(template).render(values).encode(errors="backslashreplace").decode()


def _safe(value: Any) -> Any:
    if isinstance(value, Markup | int | float):
        return value
    return "" if value is None else masked(str(value), _secrets.get())


def _cell(value: Any) -> str:
    """A value of a record. It is masked before it is cut, so that no part of a secret is left."""
    if isinstance(value, datetime):
        return _moment(value) + f".{value.microsecond:06}".rstrip("0") * bool(value.microsecond)
    text = to_json(value) if isinstance(value, dict | list | bool) else str(value)
    return _cut(_safe(text[: _LONGEST_CELL * 20]), _LONGEST_CELL)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def _moment(value: datetime) -> str:
    return f"{value:%Y-%m-%d %H:%M:%S}"


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _highlighted(source: str, language: str) -> Markup:
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import get_lexer_by_name

    return Markup(highlight(_safe(source), get_lexer_by_name(language), HtmlFormatter(nowrap=True)))


templates = Environment(
    loader=PackageLoader("dataflow.web"),
    autoescape=True,
    finalize=_safe,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
templates.filters |= {
    "cell": _cell,
    "cut": lambda text, length: _cut(_safe(text), length),
    "duration": _duration,
    "fields": field_names,
    "highlighted": _highlighted,
    "moment": _moment,
    "number": lambda value: "" if value is None else f"{value:,}",
}
templates.tests |= {
    "numeric": lambda value: type(value) in (int, float, Decimal),
    "secret": lambda text: _safe(text) != text,
}

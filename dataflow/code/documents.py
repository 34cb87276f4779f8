"""What a user wrote in a mongoengine class, apart from what its metaclass generated."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_GENERATED = {
    *("_meta", "_is_document", "_is_base_cls", "_cached_reference_fields", "_cls", "_class_name", "_collection"),
    *("_fields", "_fields_ordered", "_db_field_map", "_reverse_db_field_map", "_superclasses", "_subclasses"),
    *("_types", "id", "objects", "DoesNotExist", "MultipleObjectsReturned"),
    *("__dict__", "__weakref__", "__slotnames__"),
}


def is_document_class(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("mongoengine.base"), "DocumentMetaclass", ()))


def is_field(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("mongoengine.base"), "BaseField", ()))


def written_attributes(cls: type) -> dict[str, Any]:
    return {name: value for name, value in vars(cls).items() if name not in _GENERATED}


def field_state(field: object) -> dict[str, Any]:
    return {name: value for name, value in vars(field).items() if name not in ("creation_counter", "_owner_document")}


def reduce_field(field: object) -> tuple[Any, ...]:
    return object.__new__, (type(field),), {**field_state(field), "_owner_document": None}


def reduce_class(cls: Any) -> tuple[Any, ...]:
    """The metaclass needs the fields at once. Methods follow, since `super()` makes them refer to the class."""
    rest = written_attributes(cls)
    first = {name: rest.pop(name) for name in list(rest) if is_field(rest[name]) or name == "__module__"}
    first["__qualname__"] = cls.__qualname__
    first["meta"] = {name: cls._meta[name] for name in ("abstract", "allow_inheritance") if name in cls._meta}
    return type(cls), (cls.__name__, cls.__bases__, first), rest, None, None, set_attributes


def set_attributes(cls: type, attributes: dict[str, Any]) -> None:
    """Stored copies call this by name."""
    for name, value in attributes.items():
        setattr(cls, name, value)


@contextmanager
def registry_kept() -> Iterator[None]:
    """Keeps a class that is loaded again from displacing the host's own in mongoengine's registry."""
    registry = getattr(sys.modules.get("mongoengine.base"), "_document_registry", {})
    before = dict(registry)
    try:
        yield
    finally:
        registry.update(before)

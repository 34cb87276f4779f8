"""A mongoengine document with a name, whose fields are a node's options. A wrong one is refused in our words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import mongoengine
from bson import ObjectId

from dataflow.catalog import definitions
from dataflow.catalog.catalog import Document
from dataflow.errors import UsageError, about, did_you_mean
from dataflow.nodes.fields import CodeField
from dataflow.stores.mongodb.client import driver_errors

if TYPE_CHECKING:

    class _Base:
        """What is used of mongoengine's Document. That has no types, and would make every attribute of a node Any."""

        id: ObjectId
        _class_name: ClassVar[str]
        _fields: ClassVar[dict[str, Any]]
        _fields_ordered: ClassVar[tuple[str, ...]]
        _data: dict[str, Any]
        _initialised: bool

        def __init__(self, **options: Any) -> None: ...
        def clean(self) -> None: ...
        @classmethod
        def _takes(cls, node: Self, /) -> None: ...  # how creating.pyi tells a type from its subclasses
else:
    _Base = mongoengine.Document

_LONGEST_NAME = 200
_WRITING = ("add", "clear", "import_file")


class Options(_Base):
    meta: ClassVar[dict[str, bool]] = {"abstract": True}

    name: str = mongoengine.StringField(required=True)

    _document: Document = {}  # as last read or saved
    _constructed = False  # by calling its class, which saves nothing

    def __init__(self, **options: Any) -> None:
        self._refuse_unknown({name for name in options if name[0] != "_"} - {"id", "pk"})
        super().__init__(**options)
        self._constructed = True

    def to_mongo(self, *_: Any, **__: Any) -> Document:
        """The options as the catalog stores them. Unlike mongoengine, it keeps those that are None or empty."""
        options = definitions.options_of(self._document)
        for name, field in self._options().items():
            value = self._data.get(name)
            if not isinstance(field, CodeField):
                options[name] = None if value is None else field.to_mongo(value)
        return options

    if not TYPE_CHECKING:  # a type checker would take any name for an attribute

        def __setattr__(self, name: str, value: Any) -> None:
            if name[0] != "_" and self._initialised:
                if name not in self._fields and name in self._document:  # an option of a type that is not imported
                    self._document = {**self._document, name: value}
                    return
                if value is None and name in self._fields:  # mongoengine would put the default in its place
                    self._data[name] = None
                    return
                if self._is_built_in() and not hasattr(type(self), name):  # a user's type may have others
                    with self._named_errors():
                        self._refuse_unknown({name})
            super().__setattr__(name, value)

        def __getattr__(self, name: str) -> Any:
            if name[0] != "_" and name in self._document and name not in self._fields:
                return self._document[name]
            only_data = " Only a data node takes records: use one of its inputs." * (name in _WRITING)
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{only_data}")

        def __getitem__(self, name: Any) -> Any:
            if isinstance(name, str) and name in self._fields:
                return getattr(self, name)
            raise KeyError(f"{self!r} is a node, not a record or a table. Read it with .all() or .to_pandas().")

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        kind = self._document.get("_type", type(self).__name__)
        with about(definitions.subject({"_type": kind, "name": self.name})), driver_errors():
            yield

    @classmethod
    def _is_built_in(cls) -> bool:
        return cls.__module__.startswith("dataflow.nodes.")

    @classmethod
    def _options(cls) -> dict[str, Any]:
        return {name: cls._fields[name] for name in cls._fields_ordered if name not in ("id", "_cls")}

    @classmethod
    def _refuse_unknown(cls, names: Any) -> None:
        for name in sorted(names - cls._options().keys()):
            known = list(cls._options())
            raise UsageError(f'"{name}" is not an option.{did_you_mean(name, known)} Options: {", ".join(known)}.')

    @classmethod
    def _from_options(cls, options: dict[str, Any]) -> Self:
        cls._refuse_unknown(options.keys())
        node = cls._blank()
        node._data.update(options)
        return node

    @classmethod
    def _blank(cls) -> Self:
        """A node with its defaults. mongoengine's constructor takes five times as long, which a large graph feels."""
        if cls.__init__ is not Options.__init__:
            return cls()
        node = cls.__new__(cls)
        defaults = {name: f.default() if callable(f.default) else f.default for name, f in cls._fields.items()}
        inner = {"_data": defaults | {"_cls": cls._class_name}, "_dynamic_fields": {}, "_changed_fields": []}
        for name, value in {**inner, "_created": True, "_initialised": True}.items():
            object.__setattr__(node, name, value)
        return node

    def _check_options(self) -> None:
        for name, field in self._options().items():
            value = self._data.get(name)
            if field.required and (value is None or value in ("", [], ())):
                raise UsageError(f'the option "{name}" is required.')
            if value is not None and field.choices and value not in field.choices:
                raise UsageError(f'"{name}" must be one of {", ".join(map(repr, field.choices))}, not {value!r}.')
            try:
                if value is not None:
                    field._validate(value)
            except mongoengine.ValidationError as error:
                raise UsageError(f'"{name}" cannot be {value!r}: {error.message}.') from None
        if len(self.name) > _LONGEST_NAME or not self.name.isprintable() or self.name != self.name.strip():
            raise UsageError(f"a name has up to {_LONGEST_NAME} printable characters, and no space at either end.")
        try:
            self.clean()
        except mongoengine.ValidationError as error:
            raise UsageError(str(error.message)) from None

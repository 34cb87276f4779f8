"""What every node is: a mongoengine document with a name, whose fields are its options."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, ClassVar, Self

import mongoengine
from bson import ObjectId
from pymongo.errors import DuplicateKeyError

from dataflow.catalog import definitions
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.code.capture import capture, defining_file
from dataflow.code.loader import is_loading
from dataflow.errors import NodeNotFound, UsageError, about, did_you_mean
from dataflow.nodes import dropping, live, saving
from dataflow.nodes.fields import CodeField, Stored
from dataflow.stores.mongodb.client import driver_errors

if TYPE_CHECKING:
    from dataflow.nodes.compute import ComputeNode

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

CLASS = "_class"  # the entry of a document's `_code` that holds a user's node type
_LONGEST_NAME = 200
_WRITING = ("add", "clear", "import_file")
_types: dict[str, type[Node]] = {}


class Node(_Base):
    meta = {"allow_inheritance": True, "auto_create_index": False, "index_cls": False}

    name: str = mongoengine.StringField(required=True)

    _kind: ClassVar[str]
    _document: Document = {}  # as last read or saved
    _functions: dict[str, Any] = {}  # by their entry in its `_code`
    _constructed = False  # by calling its class, which saves nothing

    def __init__(self, **options: Any) -> None:
        self._refuse_unknown({name for name in options if name[0] != "_"} - {"id", "pk"})
        super().__init__(**options)
        self._constructed = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for field in cls._fields.values():
            field.set_auto_dereferencing(False)
        if not is_loading():
            _types[cls._class_name] = cls

    @classmethod
    def create(cls, name: str | None = None, *, replace: bool = False, **options: Any) -> Self:
        """Defines a node. With the name of an existing one, it replaces the definition and keeps the data."""
        with about(definitions.subject({"_type": cls.__name__, "name": name})):
            node = cls._from_options({"name": name, **options})
            if is_loading():
                return node
            with driver_errors():
                node._store(redefine=True, replace=replace)
        return node

    @classmethod
    def find_by(cls, **options: Any) -> Self | None:
        """The node of this type that has these options, or None."""
        cls._refuse_unknown(options.keys() - {"id"})
        query: Document = {
            key: {"$eq": value.id if isinstance(value, Node) else value} for key, value in options.items()
        }
        if "id" in query:
            query["_id"] = ObjectId(key) if ObjectId.is_valid(key := query.pop("id")["$eq"]) else None
        with driver_errors():
            found = list(current().nodes.find({**query, "_cls": re.compile(rf"^{re.escape(cls._class_name)}(\.|$)")}))
        if found and "name" in options:
            definitions.only(found, options["name"])
        return from_document(found[0]) if found else None

    def save(self) -> Self:
        """Saves edited options."""
        if not is_loading():
            with self._named_errors():
                self._store(redefine=self.id is None, replace=False)
        return self

    def reload(self) -> Self:
        """Reads the options from the catalog again."""
        with self._named_errors():
            self._adopt(self._stored(current()))
        return self

    def delete(self, drop_data: bool = False) -> None:
        """Removes the node, unless others depend on it. Its data stays unless `drop_data`."""
        if not is_loading():
            with self._named_errors():
                catalog = current()
                dropping.delete(catalog, self._stored(catalog), drop_data)

    def required_by(self) -> list[ComputeNode]:
        """The compute nodes that read this one."""
        with self._named_errors():
            catalog = current()
            return list(map(from_document, definitions.dependents(catalog, self._stored(catalog))))

    def to_mongo(self, *_: Any, **__: Any) -> Document:
        """The options as the catalog stores them. Unlike mongoengine, it keeps those that are None or empty."""
        options = {name: value for name, value in self._document.items() if not name.startswith("_")}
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
                if (
                    not hasattr(type(self), name) and self._is_built_in()
                ):  # a user's type may have attributes of its own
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

    def __repr__(self) -> str:
        return f"<{self._document.get('_type', type(self).__name__)} {definitions.full_name(self._identity())}>"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        """In a stored copy of some code, a node is its name."""
        return _rebuilt, (self._identity(), vars(self).get("__wrapped__"))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """Calls the function that the node was made from."""
        return (vars(self).get("__wrapped__") or self.function)(*arguments, **keywords)  # type: ignore[attr-defined]

    def _prepare(self, catalog: Catalog, old: Document | None, new: Document) -> Document:
        """Checks the options against the catalog, and gives the entries that the document gains or changes."""
        return {}

    def _committing(self, catalog: Catalog, old: Document | None, new: Document) -> None:
        """The last step before the document is written, once nothing can refuse it."""

    def _identity(self) -> Document:
        return {"_kind": self._kind, "name": self.name}

    def _stored(self, catalog: Catalog) -> Document:
        """The node's document as it is now."""
        if self.id is not None:
            return definitions.with_id(catalog, self.id)
        identity = self._identity()
        found = catalog.nodes.find_one(identity)
        if not found and self._constructed:
            raise NodeNotFound(f"{self!r} was never saved. Define it with {type(self).__name__}.create(...).")
        return found or definitions.named(catalog, definitions.full_name(identity), self._kind)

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
        if cls.__init__ is not Node.__init__:
            return cls()
        node = cls.__new__(cls)
        defaults = {name: f.default() if callable(f.default) else f.default for name, f in cls._fields.items()}
        inner = {"_data": defaults | {"_cls": cls._class_name}, "_dynamic_fields": {}, "_changed_fields": []}
        for name, value in {**inner, "_created": True, "_initialised": True}.items():
            object.__setattr__(node, name, value)
        return node

    def _adopt(self, document: Document, loaded: Mapping[str, Any] = {}) -> None:
        """Takes on a document's options. `loaded` holds those of its functions that this process has."""
        self._document = document
        self._functions = {name: loaded.get(name) or Stored(code) for name, code in document["_code"].items()}
        self._data["id"] = document.get("_template", document["_id"])
        for name, field in self._options().items():
            if isinstance(field, CodeField):
                self._data[name] = self._functions.get(name)
            elif name in document:
                self._data[name] = None if document[name] is None else field.to_python(document[name])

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

    def _code_objects(self) -> dict[str, Any]:
        """The node's functions, live or Stored, by their entry in the document's `_code`."""
        return {name: self._data.get(name) for name, field in self._options().items() if isinstance(field, CodeField)}

    def _store(self, redefine: bool, replace: bool) -> None:
        if "_template" in self._document:
            raise UsageError("this is the node for one value of its parameters. Edit the node itself.")
        self._check_options()
        catalog = current()
        objects = self._code_objects()
        if self._document.get("_cls", self._class_name) != self._class_name:  # its own class is not imported
            objects = {name: value for name, value in self._functions.items() if name[0] != "_"} | objects
        codes = {name: value.code for name, value in objects.items() if isinstance(value, Stored)}
        objects = {name: value for name, value in objects.items() if value is not None and name not in codes}
        if CLASS in self._document.get("_code", ()):
            codes[CLASS] = self._document["_code"][CLASS]
        elif not self._is_built_in():
            objects[CLASS] = type(self)
        codes |= {name: capture(value) for name, value in objects.items()}
        kept = {"_cls": self._class_name, "_type": type(self).__name__, "_defined_in": defining_file()}
        kept |= {name: self._document[name] for name in kept if name in self._document}
        for last_try in (False, True):
            old = catalog.nodes.find_one(self._identity()) if redefine else self._stored(catalog)
            new = {**self.to_mongo(), **kept, "_kind": self._kind, "_code": codes, "_stored": live.stored_digest(codes)}
            new |= {"_id": old["_id"] if old else ObjectId()}
            new = saving.as_stored(new | self._prepare(catalog, old, new))
            if old and redefine and not replace:
                saving.refuse_takeover(old, new)
            try:
                self._committing(catalog, old, new)
                saving.write(catalog, old, new)
                break
            except DuplicateKeyError:  # another process has just made it, or it is being renamed onto another
                if last_try:
                    raise UsageError("another node already has this name or this target. Choose another.") from None
        self._adopt(new, objects)
        live.remember(catalog, dict(new), objects)

    @classmethod
    def _get_collection(cls) -> Any:
        return current().nodes

    @classmethod
    def _from_son(cls, son: Document, *_: Any, **__: Any) -> Node:
        return from_document(son)


Reference = Node | str | ObjectId  # a node, its name or its id


def from_document(document: Document, loaded: Mapping[str, Any] = {}) -> Any:
    """The node, as the nearest of its classes that this process has imported."""
    node_type, chain = loaded.get(CLASS), document["_cls"]
    while not node_type and chain:
        node_type, chain = _types.get(chain), chain.rpartition(".")[0]
    node = (node_type or Node)._blank()
    node._adopt(document, loaded)
    return node


def by_reference(node_id: ObjectId, name: str) -> Node:
    """A node to read from, which looks itself up when it is first used."""
    node = _rebuilt({"_kind": definitions.DATA, "name": name}, None)
    node._data["id"] = node_id
    return node


def _rebuilt(identity: Document, function: Any) -> Node:
    """A node that looks itself up when it is first used."""
    node = _types[f"Node.{identity['_kind'].title()}Node"]._blank()
    node._data.update({name: value for name, value in identity.items() if name != "_kind"})
    if function:
        vars(node)["__wrapped__"] = function
    return node

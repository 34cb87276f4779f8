"""What every node is: options that are saved to the catalog, and found there again."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from bson import ObjectId
from pymongo.errors import DuplicateKeyError

from dataflow.catalog import definitions
from dataflow.catalog.catalog import Catalog, Document, current
from dataflow.code.capture import capture, defining_file
from dataflow.code.loader import is_loading
from dataflow.errors import NodeNotFound, UsageError, about
from dataflow.nodes import dropping, live, saving
from dataflow.nodes.fields import CodeField, Stored
from dataflow.nodes.options import Options
from dataflow.stores.mongodb.client import driver_errors

if TYPE_CHECKING:
    from dataflow.nodes.compute import ComputeNode

CLASS = "_class"  # the entry of a document's `_code` that holds a user's node type
_types: dict[str, type[Node]] = {}


class Node(Options):
    meta = {"allow_inheritance": True, "auto_create_index": False, "index_cls": False}

    _kind: ClassVar[str]
    _functions: dict[str, Any] = {}  # by their entry in its `_code`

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

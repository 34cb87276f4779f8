"""The functions and classes that this process has stored copies of, so that the copies can be taken again."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Iterable
from typing import Any

import bson
import xxhash
from bson import ObjectId

from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import subject
from dataflow.code import loops
from dataflow.code.capture import Code, retake
from dataflow.errors import DataflowError, about
from dataflow.stores.mongodb.client import driver_errors

_live: dict[ObjectId, tuple[Catalog, Document, dict[str, Any]]] = {}
_taken_again: set[ObjectId] = set()
_variables: dict[ObjectId, list[loops.Variable]] = {}  # of each node's code, as they were at its definition


def stored_digest(codes: dict[str, Code]) -> str:
    """Tells a listing, which loads nothing, whether these are the copies and import paths that last ran."""
    essential = [[code.get(key) for key in ("copy", "module", "qualname", "file")] for _, code in sorted(codes.items())]
    return xxhash.xxh3_64_hexdigest(bson.encode({"": essential}))


def remember(catalog: Catalog, node: Document, objects: dict[str, Any]) -> None:
    """`objects` are the live ones behind the entries of the node's `_code` that were just captured."""
    earlier = _live.pop(node["_id"], (None, None, {}))[2]
    copied = {name: obj for name, obj in (earlier | objects).items() if "copy" in node["_code"].get(name, ())}
    _taken_again.discard(node["_id"])
    if copied:
        _live[node["_id"]] = catalog, node, copied
        typed = any(code["origin"] == "prompt" for code in node["_code"].values())
        _variables[node["_id"]] = [] if typed else loops.noted(copied.values())
        # Last in, first out: this must run before the catalog's connection is closed.
        atexit.unregister(_complete_copies)
        atexit.register(_complete_copies)


def original(node: Document, name: str) -> Any:
    """The live object that an entry of the node's `_code` is a copy of, if this process has it."""
    _, known, objects = _live.get(node["_id"], (None, {}, {}))
    return objects.get(name) if known.get("_stored") == node["_stored"] else None


def take_again(nodes: Iterable[Document]) -> None:
    """Updates the nodes' copies, in the catalog and in place, unless another process has redefined them since."""
    for node in nodes:
        if node["_id"] not in _live:
            continue
        catalog, known, objects = _live[node["_id"]]
        if node["_stored"] != known["_stored"]:
            del _live[node["_id"]]
            continue
        _taken_again.add(node["_id"])
        with about(subject(node)), loops.rewound(_variables[node["_id"]]):
            codes = {**node["_code"], **{name: retake(node["_code"][name], obj) for name, obj in objects.items()}}
        if codes != node["_code"]:
            changes = {"_code": codes, "_stored": stored_digest(codes)}
            catalog.nodes.update_one({"_id": node["_id"], "_stored": node["_stored"]}, {"$set": changes})
            node.update(changes)
            known.update(changes)


def _complete_copies() -> None:
    """A file may define a helper, or fill a table, below the node that uses it, and exit without computing."""
    for _, node, _ in list(_live.values()):
        from_file = node["_id"] not in _taken_again
        if any(code.get("missing") or (from_file and code["origin"] != "prompt") for code in node["_code"].values()):
            try:
                with driver_errors():
                    take_again([node])
            except DataflowError as error:
                print(f"dataflow: {error}", file=sys.stderr)

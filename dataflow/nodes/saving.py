"""Writes and removes nodes' documents."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping
from typing import Any

from dataflow import settings
from dataflow.catalog import definitions, writes
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import DATA, options_of, subject
from dataflow.code.secrets import SHORTEST_SECRET
from dataflow.errors import DataError, UsageError
from dataflow.records.values import show
from dataflow.stores.mongodb import codec

log = logging.getLogger("dataflow")


def as_stored(node: Document) -> Document:
    """The document as the catalog will give it back, so that it compares equal to itself after a reload."""
    options = options_of(node)
    secrets = [secret for secret in settings.project().secrets() if len(secret) >= SHORTEST_SECRET]
    for name, value in options.items():
        if any(repr(secret)[1:-1] in repr(value) for secret in secrets):
            raise UsageError(
                f'the option "{name}" holds a secret, which must stay out of the catalog. Read it in code.'
            )
    try:
        return codec.decode(codec.document(node))
    except DataError:
        for name, value in options.items():
            codec.encode([{name: value}])  # names the option, and leaves the node's code out of the message
        raise


def check_params(given: Mapping[str, Any]) -> None:
    """The history and the queue keep these values, so none may be a secret."""
    if given:
        as_stored({"params": [value for value in given.values() if isinstance(value, str)]})


def changes(old: Document, new: Document) -> list[str]:
    before, after = options_of(old), options_of(new)
    found = [
        name if name.endswith(("_id", "_ids")) else f"{name} from {show(before.get(name))} to {show(after.get(name))}"
        for name in before | after
        if repr(before.get(name)) != repr(after.get(name))
    ]
    found += [f"type from {old['_type']} to {new['_type']}"] * (old["_type"] != new["_type"])
    return found + ["code"] * (old["_stored"] != new["_stored"])


def refuse_takeover(old: Document, new: Document) -> None:
    """Two files may define one node alike, but neither may silently change the other's."""
    owner = old["_defined_in"]
    if owner and owner != new["_defined_in"] and os.path.exists(owner):
        if changed := changes(old, new):
            raise UsageError(
                f"{owner} defines this node, and this would change its {'; '.join(changed)}. "
                "Choose another name, or pass replace=True to take it over."
            )
        new["_defined_in"] = owner


def write(catalog: Catalog, old: Document | None, new: Document) -> None:
    if old is None:
        catalog.nodes.insert_one(new)
        log.info("%s: created", subject(new))
    elif repr(sorted(old.items())) != repr(sorted(new.items())):
        catalog.nodes.replace_one({"_id": new["_id"]}, new)
        if changed := changes(old, new):
            log.info("%s: changed %s", subject(new), "; ".join(changed))


def delete(catalog: Catalog, node: Document, drop_data: bool) -> None:
    is_data = node["_kind"] == DATA
    users = definitions.dependents(catalog, node)
    if is_data and (producer := definitions.producer(catalog, node["_id"])):
        users.append(producer)
    if users:
        names = ", ".join(f'"{user["name"]}"' for user in users)
        raise UsageError(f"it is needed by {names}. Delete or redefine {'it' if len(users) == 1 else 'them'} first.")
    if drop_data and is_data and "_location" not in node:
        raise UsageError("its data is not dataflow's to drop. Delete the node without `drop_data`.")
    if drop_data and (is_data or node["data_node_id"]):
        with writes.writing(catalog, definitions.data_of(catalog, node)) as (lease, dataset):
            ours = lease.state.get("producer") == node["_id"]
            if not is_data and dataset.holds_others(lease.state.get("published", {}) if ours else {}):
                raise UsageError("its target holds records that it did not write. Drop them through the data node.")
            dataset.drop()
    catalog.nodes.delete_one({"_id": node["_id"]})
    catalog.collection("states").delete_one({"_id": node["_id"]})
    log.info("%s: deleted", subject(node))

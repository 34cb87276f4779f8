"""Gathers what a plan needs, in a few queries however many nodes there are."""

from __future__ import annotations

import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import groupby
from typing import Any

from bson import ObjectId

from dataflow.catalog import reads
from dataflow.catalog.catalog import Catalog, Document
from dataflow.catalog.definitions import DATA
from dataflow.code.loader import Fingerprint, Loader
from dataflow.code.sources import edited
from dataflow.engine import staleness
from dataflow.engine.feeding import Feeding
from dataflow.engine.graph import Graph, accumulates, state_key
from dataflow.errors import CodeError
from dataflow.stores.snapshot import Snapshot

_REUSE_SECONDS = 5


class Survey:
    """The states, versions and code fingerprints of some compute nodes. A run keeps it current as it goes.

    With no `loader`, no code is loaded: edits are noticed by parsing the files that the last run recorded.
    """

    def __init__(self, catalog: Catalog, graph: Graph, nodes: Sequence[Document], loader: Loader | None) -> None:
        self.catalog, self.graph, self.nodes, self.loader = catalog, graph, nodes, loader
        keys = {state_key(each) for node in nodes for each in (node, *graph.parents(node))}
        found = catalog.collection("states").find({"_id": {"$in": list(keys)}}, batch_size=100_000)
        self.states = {state["_id"]: state for state in found}
        self.versions: dict[ObjectId, str] = {}
        self._snapshots: dict[ObjectId, tuple[str, float, Snapshot]] = {}
        self.observe(nodes)
        self.feeding = Feeding(graph, nodes)
        self.errors = dict(self.feeding.refused)  # why a node cannot run, such as code that does not load
        if not loader:  # a listing gives each node's state as if it alone were computed
            self.feeding.feeders.clear()
        if self.feeding.feeders:
            names = {node["name"] for node in nodes}
            self.nodes = [node for node in graph.with_ancestors(nodes, self.feeding.parents) if node["name"] in names]
        self._files: dict[Any, Any] = {}
        self.fingerprints: dict[ObjectId, Fingerprint | None] = {}
        for folder, same in groupby((node for node in nodes if node["_code"]), _folder):
            with loader.inside(folder) if loader else nullcontext():  # entered once, rather than for each node
                self.fingerprints |= {node["_id"]: self._fingerprint(node) for node in same}

    def observe(self, nodes: Iterable[Document]) -> None:
        """Notes the current versions of the nodes' inputs and targets."""
        around = (each for node in nodes for each in (*self.graph.inputs(node), self.graph.target(node)))
        data = {each["_id"]: each for each in around if each and each["_kind"] == DATA}
        self.versions.update(reads.observe(self.catalog, data.values()))
        self._snapshots.clear()

    def published(self, data: Document, version: str, snapshot: Snapshot | None) -> None:
        self.versions[data["_id"]] = version
        if snapshot:
            self._snapshots[data["_id"]] = version, time.monotonic(), snapshot

    def snapshot(self, data: Document) -> Snapshot:
        """A snapshot no older than the noted version. Small steps that follow one another share it."""
        version = self.versions[data["_id"]]
        known = self._snapshots.get(data["_id"])
        if known and known[0] == version and time.monotonic() - known[1] < _REUSE_SECONDS:
            return known[2]
        taken = reads.snapshot(self.catalog, data)
        if taken.reusable:
            self._snapshots[data["_id"]] = version, time.monotonic(), taken
        return taken

    def definition(self, node: Document) -> Document:
        """What a state records of the node's options and code."""
        fingerprint = self.fingerprints.get(node["_id"])
        code, sources = fingerprint or (None, [])
        return {
            "options": staleness.option_digests(node, self.graph.target(node)),
            "code": code,
            "stored": node["_stored"],
            "sources": sources,
        }

    def state(self, node: Document) -> Document:
        return self.states.get(state_key(node), {})

    def facts(self, node: Document) -> staleness.Facts:
        fingerprint = self.fingerprints.get(node["_id"])
        code = fingerprint.digest if fingerprint else None
        adds = accumulates(node, self.graph.target(node))
        inputs = [[each["_id"], each["name"], self._version(each)] for each in self.graph.inputs(node)]
        target = node["data_node_id"] and self.versions[node["data_node_id"]]
        return staleness.Facts(
            node, staleness.option_digests(node, self.graph.target(node)), code, inputs, target, adds, time.time()
        )

    def reasons(self, node: Document) -> list[str]:
        """Why the node is stale, its ancestors aside."""
        if error := self.errors.get(node["_id"]):
            return [str(error)]
        return staleness.reasons(self.facts(node), self.state(node))

    def _version(self, node: Document) -> str:
        return self.versions[node["_id"]] if node["_kind"] == DATA else str(self.state(node).get("run"))

    def _fingerprint(self, node: Document) -> Fingerprint | None:
        if self.loader is None:
            state = self.state(node)
            same = state.get("stored") == node["_stored"] and not edited(state.get("sources", []), self._files)
            return Fingerprint(state.get("code", "") if same else "edited", [])
        try:
            parts = [self.loader.fingerprint(code) for _, code in sorted(node["_code"].items())]
        except CodeError as error:
            self.errors[node["_id"]] = error
            return None
        return Fingerprint(" ".join(part.digest for part in parts), lambda: [each for p in parts for each in p.sources])


def _folder(node: Document) -> str:
    return next(iter(node["_code"].values()))["folder"]

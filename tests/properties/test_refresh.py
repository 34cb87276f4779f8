"""Random graphs on all three databases, under random writes, edits and failures, against a naive rebuild.

REFRESH_GRAPHS=200 makes it a long run.
"""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest
from bson import ObjectId
from hypothesis import note

import dataflow
from dataflow import ComputeError
from dataflow.engine import caches
from dataflow.engine.parts import buckets
from dataflow.engine.refreshing import lineage, refresh
from dataflow.engine.sql import copies
from dataflow.engine.workers import pace
from dataflow.stores.mongodb import tracing
from tests.conftest import wipe
from tests.properties import custom, model
from tests.properties.conftest import Place
from tests.properties.draws import seeded
from tests.support.stores import BACKENDS

KEYS = [0, 1, 2, 3, 4, 5, None]


class Source:
    """A data node, or another program's collection, and the writes that it can get."""

    def __init__(self, name, kind, places, mongo, draw):
        self.name, self.kind, self.draw, self.count, self.parents = name, kind, draw, 0, []
        self.outside = mongo[places["mongodb"].options["db_name"]][name]
        options = places[kind if kind in BACKENDS else "mongodb"].options
        if kind == "foreign":
            self.outside.insert_many(self.records(25))
            self.node = dataflow.ReadOnlyDataNode.create(name, **options)
        elif kind == "upsert":
            self.node = dataflow.UpsertNode.create(name, index_key="n", **options)
        else:
            self.node = dataflow.DataNode.create(name, **options)
        if kind != "foreign":
            self.node.add(self.records(25))

    def records(self, count):
        self.count += count
        made = [{"n": n, "k": self.draw.choice(KEYS), "v": self.draw.randrange(4)} for n in range(count)]
        made = [record | {"n": self.count - record["n"]} for record in made]
        odd_ids = self.kind == "foreign"
        return [{"_id": self.draw.choice([ObjectId(), f"id{each['n']}"]), **each} for each in made] if odd_ids else made

    def write(self):
        """Says whether the write was a small one, that a change stream shows."""
        draw, n = self.draw, self.draw.randint(1, self.count)
        outside = [
            lambda: self.outside.update_one({"n": n}, {"$set": {"k": draw.choice(KEYS)}}),
            lambda: self.outside.update_one({"n": n}, {"$inc": {"v": 1}}),
            lambda: self.outside.delete_one({"n": n}),
            lambda: self.outside.insert_many(self.records(2)),
        ]
        own = [lambda: self.node.add(self.records(2)), lambda: self.node.clear({"n": [n, n + 1]})]
        if self.kind == "upsert":
            own.append(lambda: self.node.add([self.records(1)[0] | {"n": n}]))
        if self.kind != "foreign" and draw.random() < 0.07:
            self.node.clear()
            self.node.add(self.records(20))
            return False
        draw.choice(outside if self.kind == "foreign" else own if self.kind in BACKENDS[1:] else own + outside)()
        return self.kind not in BACKENDS[1:]


class Derived:
    def __init__(self, name, earlier, places, draw):
        self.name, self.draw = name, draw
        self.kind = draw.choice(["map", "map", "where", "join", "join", "newest", "group", "merge", "sql"])
        self.parents = [draw.choice(earlier) for _ in range(2 if self.kind in ("join", "merge") else 1)]
        self.backend = draw.choice(["mongodb"] * 4 + list(BACKENDS))
        self.place = places[self.backend]
        self.target = self.place.node(f"{name}_data")
        self.define()

    def define(self):
        draw, parent = self.draw, self.parents[0].name
        kind, self.options = {
            "map": (dataflow.MapNode, {"function": draw.choice([custom.fanned_out, custom.halved])}),
            "where": (dataflow.WhereNode, {"where": {"v": draw.sample(range(5), 4)}}),
            "join": (
                dataflow.JoinNode,
                {"key1": "k", "key2": draw.choice("kn"), "join_type": draw.choice(["inner", "left", "full"])}
                | {"select_keys1": ["n", "k", "v"], "select_keys2": ["n", "k", "v"], "prefix2": draw.choice(["", "r"])},
            ),
            "newest": (dataflow.NewestNode, {"id_key": "k", "date_key": draw.choice("vn")}),
            "group": (custom.Totals, {}),
            "merge": (dataflow.MergeNode, {}),
            "sql": (
                dataflow.SqlQueryNode,
                {"query": f"SELECT k, count(*) AS n, {draw.choice(['min', 'max'])}(v) AS v FROM {parent} GROUP BY k"},
            ),
        }[self.kind]
        parents = [each.node for each in self.parents]
        self.node = kind.create(self.name, dependency_ids=parents, data_node_id=self.target, **self.options)

    def expected(self):
        first, *others = (each.node.all() for each in self.parents)
        options = self.options
        match self.kind:
            case "map":
                return [made for record in first for made in options["function"](record)]
            case "where":
                return model.where(first, options["where"])
            case "join":
                return model.join(first, others[0], prefix1=None, **options)
            case "newest":
                return model.newest(first, **options)
            case "group":
                return [custom.totals(group) for group in model.groups(first, "k")]
            case "merge":
                return first + others[0]
        pick = min if "min" in options["query"] else max
        return [
            {"k": group[0].get("k"), "n": len(group), "v": pick(values, default=None)}
            for group in model.groups(first, "k")
            for values in [[each["v"] for each in group if each.get("v") is not None]]
        ]

    def is_ordered(self):
        return self.kind == "merge" and not any("_id" in each for each in self.node.all())

    def lineage(self):
        return [each for parent in self.parents if parent.parents for each in parent.lineage()] + [self]


@pytest.fixture
def outcomes():
    counted = Counter()
    yield counted
    print(counted)
    assert counted["incremental"] >= 20, counted


@seeded(int(os.environ.get("REFRESH_GRAPHS", 5)))
def test_a_computed_node_always_equals_a_naive_rebuild(request, project, monkeypatch, mongo, outcomes, draw):
    wipe(dataflow.catalog.catalog.current().url)
    places = {backend: Place(backend, request, monkeypatch) for backend in BACKENDS}
    monkeypatch.setattr(copies, "FEWEST_ROWS", 1)
    monkeypatch.setattr(tracing, "LEAST_CARRIED_BYTES", 0)
    monkeypatch.setattr(refresh, "_MOST_FILES", draw.choice([3, 200]))
    monkeypatch.setattr(lineage, "_WORTH_ARROW", draw.choice([1, 10**6]))
    monkeypatch.setattr(buckets, "MEMORY_BYTES", draw.choice([5000, 10**8]))
    monkeypatch.setattr(pace, "SPLIT_SECONDS", draw.choice([0, 1]))
    monkeypatch.setattr(pace, "QUICK_SECONDS", 1e-9 if not pace.SPLIT_SECONDS else 1)
    kinds = ["mongodb", draw.choice(["foreign", "upsert"]), draw.choice(["foreign", *BACKENDS])]
    sources = [Source(f"source{number}", kind, places, mongo, draw) for number, kind in enumerate(kinds)]
    derived = []
    for number in range(5):
        small = [each for each in derived if not any(one.kind == "join" for one in each.lineage()[:-1])]
        derived.append(Derived(f"node{number}", sources + small, places, draw))
        note((number, derived[-1].kind, derived[-1].backend, [each.name for each in derived[-1].parents]))

    def compute(*nodes, check=True):
        covered = {each.name: each for node in nodes for each in node.lineage()}
        try:
            run = dataflow.compute(*(node.node for node in nodes))
        except ComputeError as error:
            run = error.run
        for name, step in run.steps.items():
            note(f"{name} {step.state} {step.mode} {step.how}")
            outcomes["how", step.how.split('"')[-1]] += step.mode == "full"
            outcomes[step.mode if step.state == "computed" else step.state] += 1
            if step.state in ("computed", "fresh") and check:
                node = covered[name]
                node.place.assert_same(node.node.all(), node.expected(), ordered=node.is_ordered())
            elif step.state == "failed":
                assert any(cause in step.error for cause in EXPECTED_ERRORS), step.error + step.traceback
        return run

    excused = ()
    for _ in range(6):
        settled = {step.state for step in compute(*derived).steps.values()} <= {"computed", "fresh"}
        source = draw.choice(sources)
        if source.write() and settled:  # so one small change is all that each child of the source has to face
            for name, step in compute(*derived).steps.items():
                node = next(each for each in derived if each.name == name)
                if step.mode == "full" and step.state == "computed" and all(not each.parents for each in node.parents):
                    assert any(cause in step.how for cause in EXCUSES[node.kind] + excused), step
        for _ in range(draw.randrange(4)):
            draw.choice(sources).write()
            compute(draw.choice(derived))
        match draw.randrange(8):
            case 0 | 1:
                draw.choice(derived).define()
            case 2:
                shutil.rmtree(caches.root(), ignore_errors=True)
                excused = (lineage.GONE,)
            case 3 | 4:
                Path(os.environ["DATAFLOW_HOME"], custom.BROKEN).touch()
                source.write()
                compute(*derived, check=False)
                Path(os.environ["DATAFLOW_HOME"], custom.BROKEN).unlink()
    assert all(node.node.verify() for node in derived if not node.node.is_stale())


EXPECTED_ERRORS = ("out of order", "`_id`", "must be unique", "no record of")
_ANY = ("its target's columns must change", "gain or lose their own `_id`", "may have to change")
EXCUSES = dict.fromkeys(["map", "where", "newest", "group"], _ANY) | {
    "join": (*_ANY, "must look for the matches"),
    "merge": (*_ANY, "is not at the end", "kept no lineage"),
    "sql": ("all its input at once",),
}

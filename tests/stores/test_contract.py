"""What every store promises."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import IntEnum, StrEnum
from functools import reduce
from itertools import chain
from pickle import dumps, loads
from uuid import UUID

import numpy
import pytest
from bson import ObjectId

from dataflow import DataNode, SnapshotNode, UpsertNode, WhereNode
from dataflow.catalog.catalog import current
from dataflow.catalog.datasets import open_database, open_dataset
from dataflow.errors import ComputeError, DataChanged, DataError, UsageError
from dataflow.records.paths import get
from dataflow.records.query import Query
from dataflow.records.values import rank
from dataflow.records.where import matching, parse

NOON = datetime(2024, 1, 31, 12, tzinfo=UTC)
VALUES = {
    "boolean": [True, False],
    "integer": [2**53 + 1, -(2**63), 0, 7],
    "float": [0.1, 1700000000.25, 1e300, 5e-324, 1 / 3, 7.0],
    "decimal": [Decimal(5), Decimal("0.125"), Decimal("0.12345678901234"), Decimal("1E+3")],
    "text": ["", "a", "A", "a ", "é", "e", "🙂", "\\N", "it's 100% \\ \t\n\r\"", "NULL", "\\.", "7"],
    "binary": [b"", bytes(range(256)), b"a"],
    "datetime": [NOON, datetime(1901, 12, 31, 23, 59, 59, 750_000, UTC), datetime(9999, 1, 1, tzinfo=UTC)],
    "uuid": [UUID(int=2**127), UUID(int=10)],
    "nested": [[{}], [], {"a": {"b": [1, None, 2.0, "é\\'"]}}, {"at": NOON, "n": Decimal("1.10"), "raw": b"\0"}],
}


def held(store, records, name="things", **options):
    node = DataNode.create(name, **store, **options)
    node.add(records)
    return node


def present(records):
    """A SQL table reads a missing field as None."""
    return [{name: value for name, value in record.items() if value is not None} for record in records]


def dataset_of(node):
    return open_dataset(current(), node._stored(current()))


def version(node):
    return open_database(current(), node._stored(current())).observe([node.name], {})[0][node.name]


def flat(batches):
    return list(chain.from_iterable(batches))


def every_kind():
    return [
        {"n": n} | {name: [*values, None][n % (len(values) + 1)] for name, values in VALUES.items()} for n in range(26)
    ]


class TestValues:
    def test_read_back_as_written_whether_first_or_appended(self, store):
        records = every_kind()
        node = held(store, records)
        node.add(records)
        found = node.all()
        assert found == records * 2
        assert [list(map(type, each.values())) for each in found] == [list(map(type, r.values())) for r in records * 2]

    def test_take_their_plain_form(self, store):
        colour, level = StrEnum("Colour", ["red"]).red, IntEnum("Level", ["low"]).low
        tokyo = NOON.astimezone(timezone(timedelta(hours=9)))
        given = {"naive": NOON.replace(tzinfo=None), "tokyo": tokyo, "n": numpy.int32(3), "x": numpy.float64(0.5)}
        node = held(store, [given | {"pair": (1, 2), "colour": colour, "level": level}])
        assert node.all() == [
            {"naive": NOON, "tokyo": NOON, "n": 3, "x": 0.5, "pair": [1, 2], "colour": "red", "level": 1}
        ]
        assert node.find()["tokyo"].utcoffset() == timedelta(0)

    def test_dates_and_object_ids_differ_only_as_documented(self, store):
        day, oid = date(2024, 1, 31), ObjectId()
        mongodb = store["db_backend"] == "mongodb"
        expected = {"day": NOON.replace(hour=0), "oid": oid} if mongodb else {"day": day, "oid": str(oid)}
        assert held(store, [{"day": day, "oid": oid}]).all() == [expected]

    @pytest.mark.parametrize("how", ["in one batch", "in later batches", "appended"])
    def test_of_any_two_types_share_a_field(self, store, how):
        firsts = {name: values[:2] for name, values in VALUES.items()} | {"none": [None, None], "small": [1, 2]}
        pairs = [(a, b) for a in firsts for b in ("text", "float", "decimal") if a != b]
        before = [{f"{a} {b}": firsts[a][n] for a, b in pairs} for n in (0, 1)] * (
            8 if how == "in later batches" else 1
        )
        after = [{f"{a} {b}": firsts[b][1] for a, b in pairs}]
        node = held(store, before if how == "appended" else before + after)
        if how == "appended":
            node.add(after)
        assert node.all() == before + after
        assert node.find()["boolean float"] is True

    def test_a_field_of_only_the_last_record_and_one_always_null_both_exist(self, store):
        node = held(store, [{"n": n, "fax": None} for n in range(19_999)] + [{"n": -1, "fax": None, "coupon": "x"}])
        assert node.find(offset=19_999) == {"n": -1, "fax": None, "coupon": "x"}
        assert node.count() == 20_000

    def test_decimals_gain_places_one_add_after_another(self, store):
        node = DataNode.create("prices", **store)
        for price in VALUES["decimal"]:
            node.add([{"price": price}])
        assert [record["price"] for record in node] == VALUES["decimal"]

    @pytest.mark.parametrize(
        "value", [math.inf, "a\0b", "\ud800", 10**40, Decimal("1E-40"), [2**70], timedelta(1), {1: 2}, object()]
    )
    def test_are_kept_or_refused_by_record_and_field(self, store, value):
        node = held(store, [{"n": 1}])
        try:
            node.add([{"n": 2}, {"n": 31337, "odd": value}])
        except DataError as error:
            assert '"odd' in str(error) and "31337" in str(error)
            assert node.all() == [{"n": 1}]
        else:
            assert node.find({"n": 31337})["odd"] == value

    def test_a_declared_schema_refuses_what_does_not_fit(self, store):
        node = held(store, [{"id": 1, "price": 2}], schema={"id": "integer", "price": "decimal"})
        with pytest.raises(DataError, match='"id" is declared integer'):
            node.add([{"id": 2}, {"id": "3"}])
        assert node.all() == [{"id": 1, "price": 2}]

    def test_many_fields_and_deep_ones_are_kept_or_refused(self, store):
        wide, deep = {f"text{n}": "x" for n in range(300)}, reduce(lambda inner, _: [inner], range(150), "]")
        assert held(store, [wide]).all() == [wide]
        try:
            assert held(store, [{"deep": deep}], "other").all() == [{"deep": deep}]
        except DataError as error:
            assert "deep" in str(error)

    def test_records_with_no_fields_count(self, store):
        node = held(store, [{}, {}])
        node.add([{}])
        assert node.all() == [{}, {}, {}]


class TestNames:
    def test_never_become_syntax(self, store):
        names = ["mass (kg)", "tax %", "order", 'a"b', "a`b", "a'b", "%(x)s", ":x", "{x}", "a\\", "No. of items", "é"]
        record = {name: n for n, name in enumerate(names)}
        node = UpsertNode.create("a \"b\" `c` 'd' %s; --", index_key=names[:8], **store)
        for _ in range(2):
            node.add([record])
        assert node.all(record, sort=dict.fromkeys(names, 1)) == [record]
        assert node.clear({"tax %": 1}) == 1

    @pytest.mark.parametrize("record", [{"sku": 1, "SKU": 2}, {"x" * 70 + "a": 1, "x" * 70 + "b": 2}, {"": 1}])
    def test_of_fields_are_kept_or_refused(self, store, record):
        try:
            assert held(store, [record]).all() == [record]
        except DataError as error:
            assert any(repr(name) in str(error) for name in record)

    def test_that_differ_only_at_their_end_both_build(self, store):
        nodes = [held(store, [{"n": end}], "x" * 61 + end, indexes=[{"key": "n"}]) for end in "ab"]
        assert [node.all() for node in nodes] == [[{"n": "a"}], [{"n": "b"}]]


class TestIds:
    def test_made_ones_are_hidden_unless_named(self, store):
        node = held(store, [{"n": 1}, {"n": 2}])
        first, second = node.all(fields=["_id"])
        assert first["_id"] < second["_id"]
        assert node.all(second) == [{"n": 2}]
        assert node.all(sort={"_id": -1}) == [{"n": 2}, {"n": 1}]

    @pytest.mark.parametrize("ids", [[3, 1, 2], ["b", "a", "B"], ["x", 10, 9], [None, 2, 1]])
    def test_given_ones_come_back_set_the_order_and_cannot_repeat(self, store, ids):
        node = held(store, [{"_id": each} for each in ids[:2]])
        node.add([{"_id": ids[2]}])
        with pytest.raises(DataError, match="unique"):
            node.add([{"_id": ids[0]}])
        assert node.all() == [{"_id": each} for each in sorted(ids, key=rank)]
        assert node.clear({"_id": ids[1]}) == 1

    def test_are_all_made_or_all_given(self, store):
        node = held(store, [{"n": 1}])
        with pytest.raises(DataError, match="_id"):
            node.add([{"_id": 5}])
        for records in ([{"_id": 5}], [{"n": 2}]):
            node.clear()
            dataset_of(node).append([records])
            assert present(node.all()) == records


class TestReading:
    def test_where_means_what_python_says(self, store):
        records = every_kind()
        node = held(store, records)
        operands = [None, True, 7, 7.0, 0.125, Decimal("0.1"), 2**53, 10**30, "a", "7", "\0", NOON.date(), math.inf]
        for name, values in {**VALUES, "nested.a.b.0": [1], "absent": [1]}.items():
            wheres = [{name: [each]} for each in (*operands, *values)] + [{name: {"!=": values[:2]}}, {name: []}]
            if name != "nested":
                wheres += [{name: {way: each}} for each in (*operands[1:], values[0]) for way in ("<", ">=")]
            for where in wheres:
                assert node.all(where) == matching(records, parse(where)), where
            for where in wheres[:: len(wheres) // 6]:
                assert node.count(where) == len(matching(records, parse(where))), where

    def test_sort_means_what_rank_says(self, store):
        records = [
            record | {"inner": {"n": record["n"] % 3}, "long": "x" * 2000 + str(record["n"] % 4)}
            for record in every_kind()
        ]
        node = held(store, records)
        for name in [*VALUES.keys() - {"nested", "binary"}, "inner.n", "long", "absent"]:
            for way in (1, -1):
                expected = sorted(records, key=lambda record, name=name: rank(get(record, name)), reverse=way < 0)
                assert node.all(sort={name: way}, fields=["n"], offset=1, limit=20) == [
                    {"n": r["n"]} for r in expected[1:21]
                ], name

    @pytest.mark.parametrize("sort", [None, {"n": -1}])
    def test_pages_hold_each_match_once(self, store, sort):
        node = held(store, [{"n": n, "odd": n % 2} for n in range(15)])
        found, cursor = node.page({"odd": 1}, sort=sort, size=3)
        while cursor:
            more, cursor = node.page({"odd": 1}, sort=sort, size=3, cursor=cursor)
            found += more
        assert found == node.all({"odd": 1}, sort=sort) and len(found) == 7
        with pytest.raises(UsageError, match="cursor"):
            node.page(cursor="nonsense!")

    def test_a_node_with_no_data_is_empty(self, store):
        node = DataNode.create("nothing", **store)
        assert (node.all(), node.count(), node.clear({"a": 1}), node.page().records) == ([], 0, 0, [])

    def test_parts_hold_each_record_once_in_order(self, store):
        records = [{"n": n} for n in range(3000)]
        snapshot = dataset_of(held(store, records)).snapshot()
        parts = loads(dumps(snapshot.split(3)))
        assert len(parts) == 3
        assert flat(chain.from_iterable(part.scan() for part in parts)) == records
        few = Query.of({"n": {">=": 2990}})
        assert flat(chain.from_iterable(part.read(few) for part in parts)) == records[2990:]

    @pytest.mark.parametrize("replace", [False, True])
    def test_a_snapshot_gives_its_version_or_says_that_it_changed(self, store, replace):
        records = [{"n": n} for n in range(300)]
        node = held(store, records)
        snapshot = dataset_of(node).snapshot()
        sent = dumps(snapshot)
        node.add([{"n": -1}], replace=replace)
        for each in (snapshot, loads(sent)):
            try:
                assert flat(each.scan()) == records
            except DataChanged:
                continue

    def test_an_abandoned_read_leaves_the_snapshot_readable(self, store):
        snapshot = dataset_of(held(store, [{"n": n, "text": "x" * 100} for n in range(30_000)])).snapshot()
        assert flat(snapshot.read(Query.of({"text": {"~": "x"}}, ["n"], limit=1))) == [{"n": 0}]
        assert next(snapshot.scan())[0]["n"] == 0
        assert len(flat(snapshot.scan())) == 30_000


class TestWriting:
    def test_a_failed_add_changes_nothing(self, store):
        node = held(store, [{"id": 1}], indexes=[{"key": "id", "unique": True}])
        for replace in (False, True):
            with pytest.raises(DataError, match="unique"):
                node.add([{"id": 2, "new": 1}, {"id": 2}], replace=replace)
            assert node.all() == [{"id": 1}]

    def test_indexes_follow_the_definition(self, store):
        indexes = [{"key": "id", "unique": True}, {"key": ["a", "b"], "unique": False}]
        node = held(store, [{"id": 1, "a": "x", "b": "y"}], indexes=indexes)
        assert node.info()["indexes"] == indexes
        node.add([{"id": "now text", "a": "x", "b": 1}])
        assert sorted(node.info()["indexes"], key=str) == sorted(indexes, key=str)
        assert DataNode.create("things", indexes=indexes[1:], **store).info()["indexes"] == indexes[1:]

    def test_an_upsert_replaces_by_key_in_place(self, store):
        node = UpsertNode.create("stock", index_key=["region", "sku"], **store)
        node.add([{"region": "eu", "sku": None, "n": 1, "old": True}, {"region": "eu", "sku": "a", "n": 2}])
        node.add(
            [{"region": "eu", "sku": "A", "n": 3}, {"region": "eu", "n": 4}, {"region": "eu", "sku": None, "n": 5.5}]
        )
        expected = [
            {"region": "eu", "n": 5.5},
            {"region": "eu", "sku": "a", "n": 2},
            {"region": "eu", "sku": "A", "n": 3},
        ]
        assert present(node.all()) == expected

    def test_an_upsert_by_given_id_or_nested_key(self, store):
        for name, key, record in (("a", "_id", {"_id": "k"}), ("b", "user.id", {"user": {"id": 1}})):
            node = UpsertNode.create(name, index_key=key, **store)
            for n in range(2):
                node.add([record | {"n": n}])
            assert node.all() == [record | {"n": 1}]

    def test_a_history_keeps_only_news(self, store):
        node = SnapshotNode.create("prices", index_key="id", updated_at_key="at", **store)
        for at, price in enumerate([5, 5, 6]):
            node.add([{"id": 1, "at": at, "price": price}])
        assert [record["at"] for record in node] == [0, 2]

    def test_parallel_writers_may_see_different_fields_and_types(self, store):
        dataset = dataset_of(node := DataNode.create("things", **store))
        staging, shares = dataset.staging(), [[{"a": 1, "b": None}], [], [{"a": 2.5, "c": "x"}], [{"b": [1], "c": 3}]]
        written = [loads(dumps(staging)).write([share] if share else [], part) for part, share in enumerate(shares)]
        staging.seal(written, before := version(node), None)
        staging.swap(before)
        assert present(node.all()) == present(flat(shares))

    def test_a_target_follows_its_input_down_to_nothing(self, store):
        source, target = held(store, [{"n": n} for n in range(3)]), DataNode.create("kept", **store)
        node = WhereNode.create("few", dependency_ids=[source], data_node_id=target, where={"n": {"<": 5}})
        after = WhereNode.create("after", dependency_ids=[node], where={"n": 1})
        after.compute()
        assert (target.count(), after.is_stale()) == (3, False)
        source.add([{"n": 9}])
        assert {name: step.state for name, step in after.compute().steps.items()} == {
            "few": "computed",
            "after": "fresh",
        }
        source.clear({"n": [0, 1, 2]})
        node.compute()
        assert (target.all(), node.is_stale(), after.is_stale()) == ([], False, True)

    def test_a_producer_leaves_records_that_it_did_not_write(self, store):
        source, target = held(store, [{"n": 1}]), held(store, [{"theirs": 1}], "kept")
        node = WhereNode.create("all", dependency_ids=[source], data_node_id=target, where={"n": 1})
        with pytest.raises(ComputeError, match="did not write"):
            node.compute()
        node.compute(adopt=True)
        assert target.all() == [{"n": 1}]


class TestTakeover:
    def test_an_applied_token_is_known_for_good(self, store):
        dataset = dataset_of(node := held(store, [{"n": 1}]))
        assert dataset.append([[{"n": 2}]], "t1") == 1
        assert [dataset.settle("t1"), dataset.settle("t1")] == [True, True]
        assert node.count() == 2

    def test_a_settled_token_can_no_longer_write(self, store):
        dataset = dataset_of(node := held(store, [{"n": 1}]))
        assert dataset.settle("late") is False
        for write in (dataset.append, lambda batches, token: dataset.upsert(batches, ["n"], token)):
            with pytest.raises(DataChanged):
                write([[{"n": 1, "new": 2}]], "late")
        assert (dataset.settle("late"), node.all()) == (False, [{"n": 1}])

    @pytest.mark.parametrize("rows", [0, 5000])
    def test_a_sealed_staging_cannot_be_swapped_in_after_a_settle(self, store, rows):
        dataset = dataset_of(node := held(store, [{"n": -1}]))
        staging, before = dataset.staging(), version(node)
        staging.seal([staging.write([[{"n": n} for n in range(rows)]] if rows else [])], before, None)
        dataset.settle(staging.token)
        with pytest.raises(DataChanged):
            staging.swap(before)
        assert node.all() == [{"n": -1}]

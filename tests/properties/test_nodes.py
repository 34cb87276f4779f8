"""Every node type against the model, with its source and its target in each store."""

from datetime import timedelta, timezone

import pytest
from hypothesis import note

import dataflow
from tests.properties import custom, draws, model
from tests.properties.draws import seeded


@pytest.fixture
def agrees(place, compute):
    def agrees(kind, sources, expected, ordered=False, **options):
        note(options)
        node = kind.create("node", dependency_ids=sources, data_node_id=place.node("target"), **options)
        place.assert_same(compute(node), expected, ordered)

    return agrees


def source(place, draw, name="source"):
    return place.source(name, draws.records(draw, mixed=not place.is_sql))


@seeded(1)
def test_where(place, agrees, draw):
    node, records = source(place, draw)
    for where in (draws.where(draw) for _ in range(4)):
        agrees(dataflow.WhereNode, node, model.where(records, where), where=where)


@seeded(1)
def test_select_keys(place, agrees, draw):
    node, records = source(place, draw)
    for keys in (draws.fields(draw) for _ in range(4)):
        agrees(dataflow.SelectKeysNode, node, [model.select(record, keys) for record in records], keys=keys)


@seeded(1)
def test_merge(place, agrees, draw):
    sources = [source(place, draw, name) for name in "ab"] + [place.source("empty", [])]
    for tagged in (True, False, False, True):
        draw.shuffle(sources)
        expected = [each | {"from": at} if tagged else each for at, (_, all) in enumerate(sources) for each in all]
        options = {"merge_key": "from", "merge_values": [0, 1, 2]} if tagged else {}
        agrees(dataflow.MergeNode, [node for node, _ in sources], expected, ordered=True, **options)


@seeded(2)
def test_newest(place, agrees, draw):
    node, records = source(place, draw)
    for _ in range(4):
        options = {"id_key": draws.key(draw), "date_key": draw.choice(["time", *draws.SORTABLE])}
        agrees(dataflow.NewestNode, node, model.newest(records, **options), **options)


@seeded(2)
def test_drop_while(place, agrees, draw):
    node, records = source(place, draw)
    for _ in range(4):
        field = draw.choice(["int", "float", "text", "flag", "time"])
        options = {
            "id_key": draws.key(draw),
            "sort_by": draw.choice(draws.SORTABLE),
            "sort_asc": draw.choice([True, False]),
            "drop_mode": draw.choice(["both", "left", "right"]),
            "field": draw.choice([field, field, "mixed"]),
            "op": draw.choice(["eq", "ne", "lt", "le", "gt", "ge"]),
            "value": draw.choice(draws.POOLS[field]),
        }
        agrees(dataflow.DropWhileNode, node, model.drop_while(records, **options), **options)


@seeded(1)
def test_to_time(place, agrees, draw):
    tokyo = timezone(timedelta(hours=9))
    spellings = [
        (lambda time: time.astimezone(tokyo).isoformat(), {}),
        (lambda time: time.timestamp(), {}),
        (lambda time: f"{time.astimezone(tokyo):%Y-%m-%d %H:%M:%S}", {"timezone": "Asia/Tokyo"}),
        (lambda time: f"{time:%d/%m/%Y %H.%M.%S}", {"format": "%d/%m/%Y %H.%M.%S"}),
    ]
    for spell, options in spellings:
        times = [None] + [draws.TIMES[0] + timedelta(seconds=draw.randint(-(10**9), 10**9)) for _ in range(20)]
        node, _ = place.source("source", [{"n": n, "at": time and spell(time)} for n, time in enumerate(times)])
        agrees(dataflow.ToTimeNode, node, [{"n": n, "at": time} for n, time in enumerate(times)], keys="at", **options)


@seeded(1)
def test_map_by_function(place, agrees, draw):
    node, records = source(place, draw)
    expected = [made for record in records for made in custom.repeated(record)]
    for size in (None, 1, None, 7):
        function = custom.repeated_in_lists if size else custom.repeated
        agrees(dataflow.MapNode, node, expected, function=function, batch_size=size)


@seeded(1)
def test_map_by_table(place, agrees, draw):
    def rule():
        values = {old: draw.choice(draws.POOLS["text"]) for old in draw.sample(draws.POOLS["text"][1:], 4)}
        extras = {"mapped_key": draw.choice(["text", "new"]), "default": draw.choice(["", "other"])}
        return {"key": draw.choice(["text", "mixed", "new"]), "values": values} | dict(
            draw.sample(list(extras.items()), draw.randint(0, 2))
        )

    node, records = source(place, draw)
    for rules in ([rule(), rule(), rule()] for _ in range(3)):
        table, _ = place.source("rules", rules)
        agrees(dataflow.MapNode, [node, table], [model.map_by_table(record, rules) for record in records])


@seeded(4)
def test_a_group_node_gets_each_group_whole_and_in_order(place, agrees, draw):
    node, records = source(place, draw)
    expected = [
        {"is_first": True, "members": [each["n"] for each in group]} for group in model.groups(records, "mixed")
    ]
    agrees(custom.Members, node, expected)


@seeded(1)
def test_sql_group(place, agrees, draw):
    node, records = source(place, draw)
    for field in draw.sample(["int", "text", "flag", "time"], 2):
        expected = [
            {"k": group[0].get(field), "size": len(group), "total": sum(each["n"] for each in group)}
            for group in model.groups(records, field)
        ]
        query = f'SELECT "{field}" AS k, count(*) AS size, sum(n) AS total FROM source GROUP BY 1'
        agrees(dataflow.SqlQueryNode, node, expected, query=query)


@pytest.mark.parametrize("place", ["mongodb", "postgresql", "mysql"], indirect=True)
class TestKeyedNodes:
    @seeded(5)
    def test_upsert(self, place, draw):
        note(key := draw.choice([draw.choice(draws.SORTABLE[:8]), draw.sample(draws.SORTABLE[:8], 2)]))
        records = [dict.fromkeys(model.listed(key)) | each for each in draws.records(draw, not place.is_sql, 30)]
        node = dataflow.UpsertNode.create("target", index_key=key, **place.options)
        for start in (0, 10, 20):
            node.add(records[start : start + 10])
        place.assert_same(node.all(), model.upsert(records, key))
        node.delete(drop_data=True)

    @seeded(3)
    def test_snapshot(self, place, draw):
        pools = {"id": ["a", "A", None], "at": draws.TIMES, "v": [0, 1, None]}
        records = [{name: draw.choice(pool) for name, pool in pools.items()} for _ in range(30)]
        node = dataflow.SnapshotNode.create("target", index_key="id", updated_at_key="at", **place.options)
        for start in (0, 10, 20):
            node.add(records[start : start + 10])
        place.assert_same(node.all(), model.snapshot(records, "id", "at"))
        node.delete(drop_data=True)

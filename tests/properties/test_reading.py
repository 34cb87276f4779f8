from hypothesis import note

from dataflow import DataError
from tests.properties import draws, model
from tests.properties.draws import seeded


def source(place, draw):
    return place.source("source", draws.records(draw, mixed=not place.is_sql))


@seeded(4)
def test_where_keeps_what_the_model_keeps(place, draw):
    node, records = source(place, draw)
    for _ in range(80):
        note(where := draws.where(draw))
        assert [record["n"] for record in node.all(where)] == [record["n"] for record in model.where(records, where)]


@seeded(3)
def test_sorted_cut_and_projected_reads_agree_with_the_model(place, draw):
    node, records = source(place, draw)
    for _ in range(25):
        where, sort, fields = (draw.choice([None, make(draw)]) for make in (draws.where, draws.sort, draws.fields))
        limit, offset = draw.choice([None, 0, 1, 7]), draw.choice([0, 0, 3, 100])
        note((where, sort, fields, limit, offset))
        matching = model.sort(model.where(records, where or {}), sort or {})
        expected = [model.select(record, fields) if fields else record for record in matching[offset:][:limit]]
        place.assert_same(node.all(where, fields, sort, limit, offset), expected)
        assert node.count(where) == len(matching)


@seeded(2)
def test_pages_add_up_to_the_whole_read(place, draw):
    node, records = source(place, draw)
    for _ in range(8):
        where, sort = (draw.choice([None, make(draw)]) for make in (draws.where, draws.sort))
        note((where, sort, size := draw.randint(4, 12)))
        pages = [node.page(where, sort=sort, size=size)]
        while pages[-1].cursor:
            assert len(pages[-1].records) == size
            pages.append(node.page(where, sort=sort, size=size, cursor=pages[-1].cursor))
        found = [record for page in pages for record in page.records]
        place.assert_same(found, model.sort(model.where(records, where or {}), sort or {}))


@seeded(10)
def test_a_column_of_two_types_is_refused_or_reads_as_in_the_model(place, draw):
    pool = [value for name in draw.sample(sorted(draws.POOLS), 2) for value in draws.POOLS[name]]
    note(values := [draw.choice([*pool, None]) for _ in range(15)])
    try:
        node, records = place.source("source", [{"n": n, "v": value} for n, value in enumerate(values)])
    except DataError as error:
        assert place.is_sql and '"v"' in str(error)
        return
    for where in ({"v": draw.sample(pool, 2)}, {"v": {"!=": draw.sample(pool, 2)}}, {"v": {">": 0}}, {"v": None}):
        place.assert_same(node.all(where), model.where(records, where))
    if not any(isinstance(value, dict) for value in values):  # a JSON column may reorder a dict's fields
        place.assert_same(node.all(sort={"v": -1}), model.sort(records, {"v": -1}))

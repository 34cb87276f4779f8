from hypothesis import note

from dataflow import JoinNode
from tests.properties import draws, model
from tests.properties.draws import seeded

NUMBERS = ["int", "float", "decimal", "No. of items"]


@seeded(1)
def test_a_join_of_any_two_stores_agrees_with_the_model(place, other_place, compute, draw):
    mixed = not place.is_sql and not other_place.is_sql
    left, lefts = place.source("lefts", draws.records(draw, mixed))
    right, rights = other_place.source("rights", draws.records(draw, mixed, draw.choice([5, 30, 150])))
    for join_type in draw.sample(["inner", "left", "full"] * 2, 4):
        key = draws.key(draw)
        key1, key2 = draw.choice([(key, key), (key, key), draw.sample(NUMBERS, 2)])
        options = {"key1": key1, "key2": key2, "join_type": join_type}
        options |= {name: draw.choice([None, draws.fields(draw)]) for name in ("select_keys1", "select_keys2")}
        options |= {"prefix1": draw.choice([None, None, "l_"]), "prefix2": draw.choice([None, "r_"])}
        note(options)
        node = JoinNode.create("join", dependency_ids=[left, right], data_node_id=place.node("target"), **options)
        place.assert_same(compute(node), model.join(lefts, rights, **options), ordered=False)

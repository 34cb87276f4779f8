import pytest

from dataflow import ComputeError, DropWhileNode, UsageError
from tests.support.nodes import computed

pytestmark = pytest.mark.usefixtures("project")


def kept(**options):
    records = [{"id": 1, "t": t, "v": v} for t, v in enumerate([0, None, 5, 0, 7, 0])][::-1]
    defaults = {"id_key": "id", "sort_by": "t", "field": "v", "op": "eq", "value": 0}
    return [record["t"] for record in computed(DropWhileNode, records, **defaults | options)]


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({}, [1, 2, 3, 4]),
        ({"drop_mode": "left"}, [1, 2, 3, 4, 5]),
        ({"drop_mode": "right"}, [0, 1, 2, 3, 4]),
        ({"drop_mode": "left", "sort_asc": False}, [4, 3, 2, 1, 0]),
        ({"op": "le"}, [2, 3, 4]),
        ({"op": "ge"}, []),
        ({"op": "ne", "value": None}, [1]),
        ({"value": False}, [0, 1, 2, 3, 4, 5]),
    ],
)
def test_records_are_dropped_only_from_the_ends(options, times):
    assert kept(**options) == times


@pytest.mark.parametrize("option", ["id_key", "sort_by", "field"])
def test_a_misspelt_field_is_an_error(option):
    with pytest.raises(ComputeError, match='no record of "a" has the field "other"'):
        kept(**{option: "other"})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"op": "=="}, '"op" must be one of'),
        ({"drop_mode": "start"}, '"drop_mode" must be one of'),
        ({"op": "lt", "value": None}, "has an order"),
        ({"sort_asc": "no"}, '"sort_asc" cannot be'),
    ],
)
def test_mistakes_fail_at_create(options, message):
    with pytest.raises(UsageError, match=message):
        kept(**options)

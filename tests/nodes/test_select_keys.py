import pytest

from dataflow import ComputeError, SelectKeysNode, UsageError
from tests.support.nodes import computed

pytestmark = pytest.mark.usefixtures("project")


def test_false_values_stay_and_missing_fields_stay_missing():
    records = [{"a": False, "b": {"c": 0, "d": 1}, "e": 1}, {"a": "", "b": None}, {"a": None}]
    assert computed(SelectKeysNode, records, keys=["a", "b.c"]) == [{"a": False, "b": {"c": 0}}, {"a": ""}, {"a": None}]


@pytest.mark.parametrize(("keys", "expected"), [("v", {"v": 1}), (["_id", "v"], {"_id": "x", "v": 1})])
def test_a_visible_id_stays_only_when_named(keys, expected):
    assert computed(SelectKeysNode, [{"_id": "x", "v": 1}], keys=keys) == [expected]


def test_a_key_that_no_record_has_is_an_error():
    with pytest.raises(ComputeError, match=r'no record of "a" has the field "nmae". Did you mean "name"'):
        computed(SelectKeysNode, [{"id": 1, "name": "x"}], keys=["id", "nmae"])


def test_a_key_that_only_the_last_record_has_is_found():
    assert computed(SelectKeysNode, [{"id": 1}] * 20_000 + [{"coupon": 2}], keys="coupon")[-1] == {"coupon": 2}


def test_an_empty_input_gives_an_empty_output():
    assert computed(SelectKeysNode, [], keys="any") == []


@pytest.mark.parametrize("keys", [[], (), [1], [""]])
def test_wrong_keys_fail_at_create(keys):
    with pytest.raises(UsageError, match='"keys"'):
        computed(SelectKeysNode, [], keys=keys)

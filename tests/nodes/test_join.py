from datetime import UTC, datetime

import pytest

from dataflow import ComputeError, JoinNode, UsageError
from dataflow.engine import buckets
from tests.support.nodes import computed

pytestmark = pytest.mark.usefixtures("project")
KEYS = {"key1": "k", "key2": "k"}


@pytest.mark.parametrize(("right", "extra"), [([], {}), ([{"k": 3.0, "v": 1}, {"k": None, "v": 2}], {"v": 1})])
def test_a_left_join_keeps_every_left_record_whatever_its_key(right, extra):
    found = computed(JoinNode, [{"k": 3}, {"k": "x"}, {"k": None}], right, join_type="left", **KEYS)
    assert found == [{"k": 3, **extra}, {"k": "x"}, {"k": None}]


def test_visible_ids_are_passed_on_under_the_inputs_names():
    found = computed(JoinNode, [{"_id": 1, "k": "x"}], [{"_id": "x", "v": 2}], key1="k", key2="_id")
    assert found == [{"a_id": 1, "k": "x", "b_id": "x", "v": 2}]


def test_a_spill_keeps_values_and_the_order_of_fields(monkeypatch):
    monkeypatch.setattr(buckets, "MEMORY_BYTES", 20_000)
    times = [datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, 23, 59, 59, 999_000, UTC)]
    lefts = [{"k": n, "at": times[n % 2], "maybe": times[0] if n % 7 else None} for n in range(300)]
    rights = [{"k": n, "x": 1, "y": 2} if n % 50 else {"k": n, "y": 2, "x": 1} for n in range(300)]
    found = sorted(computed(JoinNode, lefts, rights, **KEYS), key=lambda record: record["k"])
    assert [list(each.items()) for each in found] == [list((a | b).items()) for a, b in zip(lefts, rights, strict=True)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key2": "kk"}, 'no record of "b" has the field "kk". Did you mean "k"'),
        ({"select_keys2": ["nmae"]}, 'no record of "b" has the field "nmae". Did you mean "name"'),
        ({"key2": "name"}, "holds number values .* holds string values"),
    ],
)
def test_a_field_that_cannot_have_been_meant_is_an_error(options, message):
    with pytest.raises(ComputeError, match=message):
        computed(JoinNode, [{"k": 1}], [{"k": 1, "name": "1"}], **KEYS | options)


def test_keys_of_different_lengths_fail_at_create():
    with pytest.raises(UsageError, match="same number of fields"):
        computed(JoinNode, [], [], key1=["a", "b"], key2="a")

import pytest

from dataflow import ComputeError, MergeNode, UsageError
from tests.support.nodes import computed, holding

pytestmark = pytest.mark.usefixtures("project")


def test_the_tag_is_the_inputs_name_unless_values_are_given():
    inputs = [{"n": 1}], [{"n": 2}]
    assert computed(MergeNode, *inputs, merge_key="from") == [{"n": 1, "from": "a"}, {"n": 2, "from": "b"}]
    assert [each["from"] for each in computed(MergeNode, *inputs, merge_key="from", merge_values=[0, None])] == [
        0,
        None,
    ]


def test_swapping_the_inputs_swaps_the_output():
    one, two = holding("one", [{"n": 1}]), holding("two", [{"n": 2}])
    for inputs, numbers in (([one, two], [1, 2]), ([two, one], [2, 1]), ([one, two, one], [1, 2, 1])):
        node = MergeNode.create("node", dependency_ids=inputs)
        node.compute()
        assert [record["n"] for record in node.all()] == numbers


def test_visible_ids_stay_and_set_the_order():
    assert computed(MergeNode, [{"_id": 2}], [{"_id": 1}]) == [{"_id": 1}, {"_id": 2}]


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("second", "message"), [({"_id": 0}, "must be unique"), ({"n": 1}, "every record has an `_id` or none")]
)
def test_ids_that_repeat_or_that_one_input_lacks_are_an_error(second, message, size):
    with pytest.raises(ComputeError, match=message):
        computed(MergeNode, [{"_id": n} for n in range(size)], [second])


def test_a_tag_never_replaces_a_value():
    with pytest.raises(ComputeError, match="would replace 'shop' in the field \"from\""):
        computed(MergeNode, [{"from": "shop"}], [], merge_key="from")


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        (1, {}, "takes 2 or more"),
        (2, {"merge_values": [1, 2]}, "need a `merge_key`"),
        (2, {"merge_key": "k", "merge_values": [1]}, "one value for each of its 2"),
        (2, {"merge_key": "k", "merge_values": "ab"}, "one value for each of its 2"),
    ],
)
def test_mistakes_fail_at_create(inputs, options, message):
    with pytest.raises(UsageError, match=message):
        computed(MergeNode, *[[]] * inputs, **options)

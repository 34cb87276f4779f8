from datetime import UTC, datetime

import pytest

from dataflow import ComputeError, ToTimeNode, UsageError
from tests.support.nodes import computed

pytestmark = pytest.mark.usefixtures("project")
PARIS = {"timezone": "Europe/Paris"}


@pytest.mark.parametrize(
    ("value", "options", "expected"),
    [
        ("2024-01-31", {}, (2024, 1, 31)),
        (" 2024-01-31T10:20:30.750+09:00", PARIS, (2024, 1, 31, 1, 20, 30, 750_000)),
        ("2024-07-01 12:00", PARIS, (2024, 7, 1, 10)),
        ("2024-07-01 12:00:00 UTC", PARIS, (2024, 7, 1, 12)),
        ("20240701T120000Z", {}, (2024, 7, 1, 12)),
        ("Jan 31, 2024 1:05 PM", {}, (2024, 1, 31, 13, 5)),
        ("31/01/2024", {}, (2024, 1, 31)),
        ("01/02/2024", {"format": "%d/%m/%Y"}, (2024, 2, 1)),
        (20240131, {"format": "%Y%m%d"}, (2024, 1, 31)),
        (1_700_000_000.25, PARIS, (2023, 11, 14, 22, 13, 20, 250_000)),
        ("1700000000", {"format": "%s"}, (2023, 11, 14, 22, 13, 20)),
        (datetime(2024, 1, 1), PARIS | {"format": "%Y"}, (2024, 1, 1)),
    ],
)
def test_a_time_is_read(value, options, expected):
    [record] = computed(ToTimeNode, [{"log": {"at": value}}], keys="log.at", **options)
    assert record == {"log": {"at": datetime(*expected, tzinfo=UTC)}}


def test_blank_text_becomes_null_and_a_missing_field_stays_missing():
    assert computed(ToTimeNode, [{"at": " "}, {"at": None}, {}], keys=["at"]) == [{"at": None}, {"at": None}, {}]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        ("01/02/2024", {}, "may mean 2024-01-02 or 2024-02-01"),
        (20240131, {}, "may be a day or epoch seconds"),
        ("2024-10-27 02:30", PARIS, "came twice in Europe/Paris"),
        ("2024-03-31 02:30", PARIS, "never came in Europe/Paris"),
        *((value, {}, "is no time") for value in ("2024-01-31 10.30", "2024-01-31T10:30.5", "20240131T1030,5")),
        ("2024-01-31", {"format": "%d/%m/%Y"}, "does not fit the format"),
        *(
            (value, {}, "is no time")
            for value in ("soon", "2024-02-30", "1701011200000", 1.7e12, True, [], float("nan"))
        ),
    ],
)
def test_a_doubtful_time_is_an_error_that_names_record_and_field(value, options, message):
    with pytest.raises(ComputeError, match=f'the field "at" holds .*, which {message}') as caught:
        computed(ToTimeNode, [{"id": 7, "at": value}], keys="at", **options)
    assert "'id': 7" in str(caught.value)


def test_a_misspelt_key_is_an_error():
    with pytest.raises(ComputeError, match='Did you mean "created_at"'):
        computed(ToTimeNode, [{"created_at": "2024-01-31"}], keys="createdat")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timezone": "Europe/Pariss"}, 'Did you mean "Europe/Paris"'),
        ({"format": "%Y-%Q"}, "must be one for strptime"),
        ({"format": "YYYY-MM-DD"}, "must have a year"),
        ({"format": "%Y %I:%M"}, "%p beside any %I"),
        ({"format": "%Y %Z"}, "cannot hold %Z"),
    ],
)
def test_mistakes_fail_at_create(options, message):
    with pytest.raises(UsageError, match=message):
        computed(ToTimeNode, [], keys="at", **options)

import gc
import random
from itertools import chain

import pytest

from dataflow.errors import DataChanged
from dataflow.records.query import Query
from dataflow.records.values import rank
from dataflow.stores import evaluated, sorting
from dataflow.stores.files.dataset import Files
from dataflow.stores.formats.files import write_records


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("DATAFLOW_HOME", str(tmp_path / "home"))


def dataset(path):
    return Files("", "main").dataset("name", (), {"path": str(path), "schema": None, "path_key": None})


def records_of(batches):
    return list(chain.from_iterable(batches))


def test_a_holder_that_lost_its_lease_cannot_publish(tmp_path):
    target = dataset(tmp_path / "out.csv")
    sealed, writing = target.staging(), target.staging()
    sealed.seal([sealed.write([[{"n": 1}]])], "missing/", None)
    target.settle()
    with pytest.raises(DataChanged):
        sealed.swap("missing/")
    with pytest.raises(DataChanged):
        writing.write([[{"n": 1}]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("limit", [None, 7])
def test_a_sort_through_disk_is_stable_and_cleans_up(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(sorting, "RUN_BATCHES", 1)
    draw = random.Random(1)
    records = [{"a": draw.choice([None, 1, 2.5, "x", True]), "b": draw.randrange(9), "n": n} for n in range(3000)]
    write_records(tmp_path / "a.jsonl", lambda: [records])
    found = dataset(tmp_path / "a.jsonl").snapshot().read(Query.of(sort={"a": -1, "b": 1}, limit=limit, offset=2))
    expected = sorted(sorted(records, key=lambda each: each["b"]), key=lambda each: rank(each["a"]), reverse=True)
    assert records_of(found) == expected[2:][:limit]
    gc.collect()
    assert not list((tmp_path / "home" / "spill").iterdir())


def test_what_a_killed_process_spooled_is_removed_and_a_live_spool_is_not(tmp_path):
    live = evaluated.Spooled.of([[{"n": 1}]])
    left = tmp_path / "home" / "spill" / "records-left"
    left.write_text("x")
    evaluated.Spooled.of([])
    assert (left.exists(), records_of(live.scan())) == (False, [{"n": 1}])


@pytest.mark.parametrize("parts", [2, 3, 5])
def test_parts_hold_each_record_once_in_order(tmp_path, parts):
    records = [{"n": n} for n in range(300)]
    for at in range(3):
        write_records(tmp_path / f"{at}.csv", lambda at=at: [records[at * 100 : at * 100 + 100]])
    shares = dataset(tmp_path / "*.csv").snapshot().split(parts)
    assert len(shares) == parts
    assert records_of(batch for share in shares for batch in share.scan()) == records


@pytest.mark.parametrize("name", ["a.csv", "a.json.gz", "a.jsonl.zip", "a.parquet"])
def test_the_estimate_of_rows_is_near_enough_to_plan_memory(tmp_path, name):
    write_records(tmp_path / name, lambda: [[{"n": n, "text": "abc"} for n in range(20_000)]])
    assert 10_000 < dataset(tmp_path / name).snapshot().rows < 40_000

"""A catalog and an archive that an earlier dataflow wrote keep working. make.py says how they were made."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest
from bson import json_util

import dataflow
from dataflow.catalog.catalog import current
from dataflow.code.capture import PYTHON
from dataflow.nodes.node import Node
from tests.stored import definitions
from tests.stored.commands import commands
from tests.stored.definitions import ORDERS, VALUES
from tests.stored.make import PROJECT

FIXTURES = Path(__file__).with_name("format_1")
FOURTH = {"id": 4, "customer": 2, "cents": 400, "day": "2016-05-04"}
SOURCES = {
    "orders": ORDERS,
    "other.values": [{"_id": "own", **VALUES}],
    "customers": [{"customer": 1, "name": "a"}, {"customer": 2, "name": "b"}],
    "prices": [{"sku": 1, "at": 1, "cents": 5}],
    "theirs": [{"_id": 1, "owner": "another program"}],
    "cities": [{"city": "Boston", "zip": "02108"}],
    "rates": [{"rate": 2}],
    "events.login": [{"uid": "1", "time": 1}],
    "days": [{"day": "2016-05-01", "orders": 3}],
}


def results(orders):
    """What each compute node gives."""
    of = {customer: [each for each in orders if each["customer"] == customer] for customer in (1, 2)}
    return {
        "join": [{"id": each["id"], "customer": each["customer"], "name": " ab"[each["customer"]]} for each in orders],
        "map": [{"euros": each["cents"] / 100} for each in orders],
        "table_map": [{"customer": 1, "name": "first"}, {"customer": 2, "name": "other"}],
        "sql": [{"cents": sum(each["cents"] for each in orders[1:])}],
        "function": [{"id": each["id"]} for each in orders],
        "where": orders[2:],
        "select": [{"day": each["day"]} for each in orders],
        "merge": [{"city": "Boston", "zip": "02108", "from": "cities"}, {"rate": 2, "from": "rates"}],
        "newest": [some[-1] for some in of.values()],
        "drop": orders[2:],
        "to_time": [{"day": datetime.fromisoformat(f"{each['day']}T00:00+09:00").astimezone(UTC)} for each in orders],
        "map_reduce": [{"_id": key, "value": sum(each["cents"] for each in some)} for key, some in of.items()],
        "command": [{"city": "Boston", "zip": "02108"}],
        "record": [{"cents": 2 * each["cents"]} for each in orders],
        "group": [{"customer": key, "orders": len(some)} for key, some in of.items()],
        "whole": [{"size": size} for size in (len(orders), len(orders), 1, 1, 1, 1, len(orders), 1)],
    }


def assert_results(expected):
    found = {name: sorted(dataflow.compute_node(name).all(), key=repr) for name in expected}
    assert found == {name: sorted(records, key=repr) for name, records in expected.items()}


def entries(text):
    return list(map(json_util.loads, text.splitlines()))


def stored_nodes():
    found = [each.get("document", {}) for each in entries((FIXTURES / "catalog.jsonl").read_text())]
    return [each for each in found if "_cls" in each and "_kind" in each]


@pytest.fixture
def stored(project, mongo, monkeypatch):
    """Puts the fixture in the server, as a restore of the server's own files would, and the project's files here."""
    monkeypatch.setenv("DATAFLOW_URL", current().url.replace("/?", "/stored?"))  # the shared catalog stays as it is
    shutil.copy(definitions.__file__, project)
    text = (FIXTURES / "catalog.jsonl").read_text().replace(f'"{PROJECT}', f'"{project}')
    text = text.replace('{"db": "dataflow",', '{"db": "stored",')
    for made in filter(None, (each.get("collection") for each in entries(text))):
        db = mongo[made["db"]]
        db.command("create", made["name"], **made["options"])
        if made["indexes"]:
            db.command("createIndexes", made["name"], indexes=made["indexes"])
        text = text.replace(
            made["uuid"], next(db.list_collections(filter={"name": made["name"]}))["info"]["uuid"].hex()
        )
    found = entries(text)
    documents = {}
    for entry in found:
        if "file" in entry:
            Path(entry["file"][0]).write_text(entry["file"][1])
        elif "collection" in entry:
            place = entry["collection"]["db"], entry["collection"]["name"]
        else:
            documents.setdefault(place, []).append(document := entry["document"])
            if place[1] in ("dataflow.runs", "dataflow.logs"):  # the server would expire them
                document["time"] = datetime.now(UTC)
    for (db, name), some in documents.items():
        mongo[db][name].insert_many(some)


def test_the_fixture_has_every_public_node_type():
    public = {
        name
        for name in dataflow.__all__
        if isinstance(kind := getattr(dataflow, name), type) and issubclass(kind, Node)
    }
    own_types = {each["_cls"].split(".")[-2 if "_class" in each["_code"] else -1] for each in stored_nodes()}
    assert own_types == public


@pytest.mark.usefixtures("stored")
def test_the_catalog_is_read_and_then_computed(monkeypatch):
    assert {name: dataflow.data_node(name).all() for name in SOURCES} == SOURCES
    assert_results(results(ORDERS))
    nodes = {each["_id"]: each for each in stored_nodes()}.values()
    names = [each["name"] if each["_kind"] == "compute" else f"{each['db_name']}.{each['name']}" for each in nodes]
    listings = ["ls", "runs", "schedule", "queue", "workflows"]
    done = commands(*([each, "--json"] for each in listings), *(["show", name, "--json"] for name in names))
    assert [each for each in done if each["status"]] == []
    listed, runs, schedules, queue, workflows, *shown = (json.loads(each["out"]) for each in done)
    assert {each["name"].split(".")[-1] for each in listed} == {each["name"] for each in nodes}
    assert [each["name"] for each in shown] == [each["name"] for each in nodes]
    assert [each["state"] for each in runs] == ["succeeded"] * 2
    assert (len(schedules), len(queue), len(workflows)) == (2, 1, 1)
    assert "map_reduce" in commands(["logs", runs[-1]["id"]])[0]["out"]

    orders = dataflow.data_node("orders")
    orders.add([FOURTH])
    with pytest.raises(dataflow.DataError, match="must be unique"):
        orders.add([FOURTH])
    expected = results([*ORDERS, FOURTH])
    dataflow.compute(*expected, jobs=1)
    assert_results(expected)

    copied = dataflow.compute_node("copied")
    if (
        next(each for each in nodes if each["name"] == "copied" and each["_code"])["_code"]["function"]["python"]
        == PYTHON
    ):
        copied.compute()
        assert_results({"copied": [{"twice": number} for number in (2, 4, 6, 8)]})
    else:
        with pytest.raises(dataflow.DataflowError, match=PYTHON):
            copied.compute()

    monkeypatch.setenv("DATAFLOW_NOW", "2016-05-02T07:00:00Z")
    done = commands(["run", "flows/daily", "--session", "2016-05-01"], ["scheduler", "--once"])
    assert [each for each in done if each["status"]] == []
    assert dataflow.data_node("days").all() == [*SOURCES["days"], {"day": "2016-05-02", "orders": 4}]
    assert dataflow.compute_node("sql").all() == [{"cents": 700}]


def test_the_archive_is_restored_and_computed(project, mongo):
    shutil.copy(definitions.__file__, project)
    mongo.other.theirs.insert_one({"_id": 1})
    dataflow.restore(FIXTURES / "archive.zip")
    sources = ("orders", "other.values", "customers", "prices", "cities")
    assert [dataflow.data_node(name).all() for name in sources] == [SOURCES[name] for name in sources]
    computed = ("join", "map", "sql", "command", "record", "whole")
    assert_results({name: results(ORDERS)[name] for name in computed})
    dataflow.data_node("orders").add([FOURTH])
    dataflow.compute("whole", jobs=1)
    assert_results({name: results([*ORDERS, FOURTH])[name] for name in computed})

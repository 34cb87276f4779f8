"""Writes the fixtures of the present catalog format, by using dataflow in a scratch project.

    python tests/stored/make.py FOLDER

Run it once for a new format, into a new folder. An old fixture is what users have, so it is never made again.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pymongo
from bson import json_util

PROJECT = "/project"  # stands for the project's folder
CHECKOUT = Path(__file__).absolute().parents[2]
FILES = {
    "dataflow.toml": "",
    "cities.csv": "city,zip\nBoston,02108\n",
    "flows/daily.dig": "schedule:\n  daily>: 07:00:00\n"
    "+count:\n  td>: count.sql\n  database: main\n  insert_into: days\n",
    "flows/count.sql": "SELECT '${session_date}' AS day, count(*) AS orders FROM orders\n",
}
PROGRAM = """
import dataflow, definitions
definitions.define()
dataflow.MapNode.create("copied", dependency_ids=["orders"], function=lambda order: {"twice": 2 * order["id"]})
"""
COMMANDS = [
    ["compute", "--all", "-q"],
    ["schedule", "sql", "0 7 * * *", "--timezone", "Asia/Tokyo", "-p", "day:2016-05-03"],
    ["push", "flows"],
    ["run", "flows/daily", "--session", "2016-05-01"],
    ["queue", "newest", "--priority", "1"],
    ["dump", "whole", "whole.zip"],
]


def dataflow(*arguments):
    return subprocess.check_output([sys.executable, "-m", "dataflow", *arguments], text=True).strip()


def collections(client):
    for db in map(client.get_database, sorted(set(client.list_database_names()) - {"admin", "config", "local"})):
        for found in sorted(db.list_collections(), key=lambda each: each["name"]):
            indexes = [each for each in db[found["name"]].list_indexes() if each["key"] != {"_id": 1}]
            about = {"db": db.name, "name": found["name"], "uuid": found["info"]["uuid"].hex()}
            yield {"collection": {**about, "options": found["options"], "indexes": indexes}}
            yield from ({"document": each} for each in db[found["name"]].find())


def make(out, project):
    def portable(data):
        data = data.replace(bytes(project), PROJECT.encode()).replace(bytes(CHECKOUT), b"/checkout")
        data = re.sub(rb'"host": "[^"]*"', b'"host": "another"', data)
        assert not any(bytes(place) in data for place in (Path.home(), Path(sys.prefix), project.parent))
        return data

    with pymongo.MongoClient(dataflow("server", "url")) as client:
        client.other.theirs.insert_one({"_id": 1, "owner": "another program"})
        subprocess.run([sys.executable, "-c", PROGRAM], check=True)
        for command in COMMANDS:
            dataflow(*command)
        lines = [json_util.dumps(each, json_options=json_util.CANONICAL_JSON_OPTIONS) for each in collections(client)]
    lines += [json_util.dumps({"file": [name, Path(name).read_text()]}) for name in ("cities.csv", "copy.csv")]
    (out / "catalog.jsonl").write_bytes(portable("\n".join([*lines, ""]).encode()))
    with zipfile.ZipFile("whole.zip") as made, zipfile.ZipFile(out / "archive.zip", "w") as kept:
        for member in made.infolist():
            kept.writestr(member, portable(made.read(member)))


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    out.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(__file__).with_name("definitions.py"), scratch)
        os.chdir(scratch)
        for name in [name for name in os.environ if name.startswith(("DATAFLOW_", "PYTHONPATH"))]:
            del os.environ[name]
        os.environ["DATAFLOW_NOW"] = "2016-05-01T12:00:00Z"
        for name, text in FILES.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        try:
            make(out, Path.cwd())
        finally:
            dataflow("server", "stop")

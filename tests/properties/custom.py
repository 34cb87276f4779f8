"""Users' code, in a module that a worker can import."""

import os

from dataflow import GroupNode


def repeated(record):
    for copy in range(record.get("No. of items") or 0):
        yield {**record, "copy": copy}


def repeated_in_lists(records):
    return [list(repeated(record)) for record in records]


class Members(GroupNode):
    def group_key(self, record):
        return record.get("mixed")

    def compute_group(self, key, records):
        return {"is_first": key == records[0].get("mixed"), "members": [record["n"] for record in records]}


BROKEN = "broken"  # while this file exists, the functions below fail


def _unless_broken():
    if os.path.exists(os.path.join(os.environ["DATAFLOW_HOME"], BROKEN)):
        raise RuntimeError("out of order")


def fanned_out(record):
    _unless_broken()
    for copy in range((record.get("v") or 0) % 3):
        yield {"n": record.get("n"), "k": record.get("k"), "v": copy}


def halved(record):
    _unless_broken()
    return [{**record, "v": (record.get("v") or 0) // 2}]


def totals(records):
    return {"k": records[0].get("k"), "n": records[-1].get("n"), "v": sum(each.get("v") or 0 for each in records)}


class Totals(GroupNode):
    def group_key(self, record):
        return record.get("k")

    def compute_group(self, key, records):
        _unless_broken()
        return totals(records)

"""Users' code, in a module that a worker can import."""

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

"""What a node may hold. Records come in batches, and a version is a set of batches, each whole and there once."""

from collections import Counter
from itertools import permutations
from random import Random
from typing import NamedTuple

BATCH = 20
LARGE = "large"  # ends the name of a batch that needs new room on a disk


class Write(NamedTuple):
    batch: str
    replaces: bool = False


def records_of(batch, factor=1):
    draw, size = Random(batch), 8000 if batch.endswith(LARGE) else 4
    return [{"batch": batch, "n": n * factor, "text": draw.randbytes(size).hex()} for n in range(BATCH)]


def version_of(records, factor=1):
    """Its batches, sorted. One that is partial, doubled or altered gets a name that no version has."""
    found = {}
    for record in sorted(records, key=lambda record: record["n"]):
        found.setdefault(record["batch"], []).append(record)
    return sorted(
        batch if some == records_of(batch, factor) else f"{batch} ({len(some)} records, not as written)"
        for batch, some in found.items()
    )


def version_of_sizes(records):
    return sorted(each["_id"] + f" ({each['value']} counted)" * (each["value"] != BATCH) for each in records)


def possible(start, writes, acknowledged=()):
    """The versions after some of the writes, in any order, with all that were acknowledged among them."""
    versions = []
    for order in (order for count in range(len(writes) + 1) for order in permutations(writes, count)):
        if not Counter(acknowledged) - Counter(order):
            version = start
            for write in order:
                version = [write.batch] if write.replaces else sorted([*version, write.batch])
            versions.append(version)
    return versions


def computed(operation, before, source):
    """What the node holds once it is computed from that version of its source."""
    return sorted({*before, *source}) if operation == "append" else source

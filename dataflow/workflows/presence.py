"""Which processes are alive. Silence is measured on the server's clock, which all hosts share."""

from __future__ import annotations

from pymongo.collection import Collection

from dataflow.catalog import leases
from dataflow.catalog.catalog import Document

BEAT_SECONDS = leases.LEASE_SECONDS / 5


def sign(**changes: object) -> Document:
    """An update that shows this process to be alive."""
    return {"$set": {**leases.this_process(), **changes}, "$currentDate": {"seen": True}}


def gone(collection: Collection[Document], query: Document) -> list[Document]:
    """Those of the signed documents whose process has died or fallen silent."""
    silence = {"$set": {"silence": {"$subtract": ["$$NOW", "$seen"]}}}
    found = collection.aggregate([{"$match": query}, silence])
    return [each for each in found if each["silence"] > leases.LEASE_SECONDS * 1000 or leases.has_died(each)]

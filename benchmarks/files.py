"""Importing a CSV file."""

import csv
from collections.abc import Iterator

from benchmarks import records
from benchmarks.bulk import target
from benchmarks.harness import Row, Work, compare, database

FILE = "orders.csv"


def write_file(count: int) -> None:
    with open(FILE, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(next(records.orders(count)))
        writer.writerows(order.values() for order in records.orders(count))


def dataflow_import() -> Work:
    import pyarrow.compute  # like its peer, it has its libraries imported before the clock starts
    import pyarrow.csv  # noqa: F401

    node = target("imported")
    return lambda: node.import_file(FILE)


def pandas_and_insert_many() -> Work:
    import pandas as pd

    def work() -> None:
        # By default pandas changes the last digit of some floats, and leaves times as text.
        frame = pd.read_csv(FILE, parse_dates=["at"], float_precision="round_trip")
        collection.insert_many(frame.to_dict("records"), ordered=False)

    collection = database().peer
    return work


def peers(count: int) -> Iterator[Row]:
    write_file(count)
    yield compare("CSV import", "2×", dataflow_import, "imported", [pandas_and_insert_many])

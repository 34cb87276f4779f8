"""What a user would write in place of a command. Each runs as a process of its own, and imports only what it needs."""

import sys
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pymongo

_AT_ONCE = 20_000


def read(db: Any, name: str = "orders", where: Any = None) -> Any:
    return db[name].find(where, {"_id": 0}, batch_size=_AT_ONCE)


def ping(db: Any) -> None:
    db.command("ping")


def import_csv(db: Any) -> None:
    import csv

    def records(rows: Iterator[list[str]]) -> Iterator[dict[str, Any]]:
        names = next(rows)
        for order, customer, cents, weight, status, sku, at in rows:
            values = int(order), int(customer), int(cents), float(weight), status, sku, datetime.fromisoformat(at)
            yield dict(zip(names, values, strict=True))

    with open("ours.csv", newline="") as file:
        _insert(db, records(csv.reader(file)))


def import_jsonl(db: Any) -> None:
    import json

    def record(line: str) -> Any:
        made = json.loads(line)
        made["at"] = datetime.fromisoformat(made["at"]["$date"])
        return made

    with open("ours.jsonl") as file:
        _insert(db, map(record, file))


def import_parquet(db: Any) -> None:
    import pyarrow.parquet as pq

    for batch in pq.ParquetFile("ours.parquet").iter_batches(_AT_ONCE):
        db.peer.insert_many(batch.to_pylist(), ordered=False)


def export_csv(db: Any) -> None:
    import csv

    with open("peer.csv", "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(db.orders.find_one({}, {"_id": 0}))
        writer.writerows(record.values() for record in read(db))


def export_jsonl(db: Any) -> None:
    import json

    encode = json.JSONEncoder(default=lambda moment: {"$date": moment.isoformat() + "Z"}).encode
    with open("peer.jsonl", "w") as file:
        file.writelines(encode(record) + "\n" for record in read(db))


def export_parquet(db: Any) -> None:
    import pyarrow.parquet as pq
    from pymongoarrow.api import find_arrow_all

    pq.write_table(find_arrow_all(db.orders, {}, projection={"_id": 0}), "peer.parquet")


def head(db: Any) -> None:
    for record in read(db).limit(10):
        print(*record.values())


def query(db: Any) -> None:
    print("status,cents")
    for group in db.orders.aggregate([{"$group": {"_id": "$status", "cents": {"$sum": "$cents"}}}]):
        print(group["_id"], group["cents"], sep=",")


def verify(db: Any) -> None:
    from benchmarks.records import with_dollars

    if any(with_dollars(order) != made for order, made in zip(read(db), read(db, "priced"), strict=True)):
        raise SystemExit("they differ")


def dump(db: Any) -> None:
    import gzip

    with gzip.open("peer.bson.gz", "wb", compresslevel=1) as file:
        file.writelines(db.orders.find_raw_batches())


def restore(db: Any) -> None:
    import gzip

    import bson
    from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

    with gzip.open("peer.bson.gz") as file:
        _insert(db, bson.decode_file_iter(file, DEFAULT_RAW_BSON_OPTIONS))


def rm(db: Any) -> None:
    db.drop_collection("peer")


def _insert(db: Any, records: Iterator[Any]) -> None:
    from itertools import islice

    while batch := list(islice(records, _AT_ONCE)):
        db.peer.insert_many(batch, ordered=False)


if __name__ == "__main__":
    _, name, url, database = sys.argv
    with pymongo.MongoClient(url) as client:
        globals()[name](client[database])

"""A nightly job across three databases. Each run of this script is one more night.

    shop's HTTP API --what is new--> orders (MongoDB) --+--> sales (MySQL) --> paid_sales.csv
                    customers (PostgreSQL, the CRM's) --+

    export DATAFLOW_POSTGRESQL_URL=postgresql://user:password@localhost
    export DATAFLOW_MYSQL_URL=mysql://user:password@localhost
    python examples/nightly.py [DATABASE]

It works in a database called dataflow_nightly on each server, and writes the CSV to the working folder.
The job is the first half of this file. The second half plays the shop and the CRM.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit
from urllib.request import urlopen

import psycopg
from psycopg import sql

from dataflow import DataNode, FileNode, FunctionNode, JoinNode, ReadOnlyDataNode, Record, UpsertNode, WhereNode
from dataflow.checks import MinCount, NotNull, OneOf, Unique


def pull_orders(state: dict[str, Any]) -> Iterator[Record]:
    """Yields the orders that changed since the last run.

    `state` is saved only with the output, so a night that fails is pulled again in full.
    """
    while True:
        with urlopen(f"{os.environ['SHOP_URL']}/orders?after={state.get('revision', 0)}", timeout=30) as reply:
            page = json.load(reply)
        for order in page["orders"]:
            state["revision"] = order["revision"]
            yield {**order, "placed_at": datetime.fromisoformat(order["placed_at"])}
        if not page["more"]:
            return


def define(database: str) -> WhereNode:
    """Defines the graph, and returns its last node. Doing it again keeps the data."""
    # A changed order replaces its earlier version. With no dependencies, the pull runs every night.
    orders = UpsertNode.create("orders", db_name=database, index_key="order_id")
    FunctionNode.create("pull_orders", function=pull_orders, data_node_id=orders, retries=2)

    # Dataflow never writes to this table, but notices when the CRM does.
    customers = ReadOnlyDataNode.create("customers", db_backend="postgresql", db_name=database)

    # If a check fails, MySQL and the CSV keep last night's data. The left join lets one see an unknown customer.
    sales = JoinNode.create(
        "join_sales",
        dependency_ids=[orders, customers],
        data_node_id=DataNode.create("sales", db_backend="mysql", db_name=database),
        key1="customer_id",
        key2="id",
        join_type="left",
        select_keys2=["name", "country"],
        prefix2="customer_",
        checks=[Unique("order_id"), NotNull("customer_name"), OneOf("status", ["open", "paid"]), MinCount(1)],
    )

    report = FileNode.create("paid_sales_csv", path="paid_sales.csv")
    return WhereNode.create("paid_sales", dependency_ids=[sales], data_node_id=report, where={"status": "paid"})


def main(database: str = "dataflow_nightly") -> None:
    for setting in ("DATAFLOW_POSTGRESQL_URL", "DATAFLOW_MYSQL_URL"):
        if not os.environ.get(setting):
            sys.exit(f"Set {setting} to the URL of a server where this example may create a database.")
    day = crm_works_a_day(database)
    with shop_open(day):
        paid_sales = define(database)
        run = paid_sales.compute()  # from cron, this is `dataflow compute paid_sales`
    pulled, sales = run.steps["pull_orders"].rows_written, run.steps["join_sales"].rows_written
    print(f"night {day}: pulled {pulled} orders; {sales} sales in MySQL; {paid_sales.count()} paid in paid_sales.csv")


# The other programs.

CUSTOMERS_A_DAY, ORDERS_A_DAY, PAGE_SIZE = 10, 120, 50


def crm_works_a_day(database: str) -> int:
    """Signs up some customers, and returns the number of the day."""
    url = os.environ["DATAFLOW_POSTGRESQL_URL"]
    with psycopg.connect(url, dbname="postgres", autocommit=True) as server:
        if not server.execute("SELECT 1 FROM pg_database WHERE datname = %s", [database]).fetchone():
            server.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(database)))
    with psycopg.connect(url, dbname=database) as crm:
        crm.execute("CREATE TABLE IF NOT EXISTS customers (id integer PRIMARY KEY, name text, country text)")
        [(known,)] = crm.execute("SELECT count(*) FROM customers")
        new = [(n, f"Customer {n}", ["BR", "DE", "JP"][n % 3]) for n in range(known, known + CUSTOMERS_A_DAY)]
        crm.cursor().executemany("INSERT INTO customers VALUES (%s, %s, %s)", new)
    return known // CUSTOMERS_A_DAY + 1


def shop_changes(days: int) -> Iterator[Record]:
    """Each day brings new orders. Half are paid at once, and the rest on the next day."""
    unpaid: list[Record] = []
    for day in range(days):
        yield from ({**order, "status": "paid"} for order in unpaid)
        placed = [
            {
                "order_id": n,
                "customer_id": n % (CUSTOMERS_A_DAY * (day + 1)),
                "cents": 500 + n * 37 % 9000,
                "status": "open" if n % 2 else "paid",
                "placed_at": (datetime(2024, 1, 1, tzinfo=UTC) + timedelta(days=n / ORDERS_A_DAY)).isoformat(),
            }
            for n in range(day * ORDERS_A_DAY, (day + 1) * ORDERS_A_DAY)
        ]
        unpaid = [order for order in placed if order["status"] == "open"]
        yield from placed


@contextmanager
def shop_open(days: int) -> Iterator[None]:
    """Serves GET /orders?after=REVISION on loopback, at the address in SHOP_URL."""
    changes = [{**order, "revision": revision} for revision, order in enumerate(shop_changes(days), 1)]

    class Orders(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            later = changes[int(parse_qs(urlsplit(self.path).query)["after"][0]) :]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"orders": later[:PAGE_SIZE], "more": len(later) > PAGE_SIZE}).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), Orders) as server:
        os.environ["SHOP_URL"] = f"http://127.0.0.1:{server.server_port}"
        os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', '')}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Revenue per customer, from three data nodes that `dataflow import` fills. shop.sh runs it."""

import dataflow
from dataflow import DataNode, JoinNode, SqlQueryNode

customers = DataNode.create("customers")
orders = DataNode.create("orders")
payments = DataNode.create("payments")

paid_orders = JoinNode.create("paid_orders", dependency_ids=[payments, orders], key1="order_id", key2="id")
sales = JoinNode.create("sales", dependency_ids=[paid_orders, customers], key1="user_id", key2="id")


@dataflow.map(sales)
def in_dollars(sale):
    return {**sale, "amount": sale["amount"] / 100}


SqlQueryNode.create(
    "revenue",
    query="""
        SELECT user_id AS customer, first_name, sum(amount) AS dollars
        FROM in_dollars GROUP BY ALL ORDER BY dollars DESC, customer
    """,
)
SqlQueryNode.create("order_statuses", query="SELECT status, count(*) AS orders FROM orders GROUP BY status")

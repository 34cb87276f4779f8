"""Seeded records of seven fields, and their customers."""

import random
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any


def orders(count: int) -> Iterator[dict[str, Any]]:
    draw, start = random.Random(1), datetime(2024, 1, 1)
    for number in range(count):
        yield {
            "order_id": number,
            "customer_id": draw.randrange(count // 10),
            "cents": draw.randrange(100_000),
            "weight": draw.random() * 20,
            "status": draw.choice(["paid", "open", "void"]),
            "sku": f"sku-{draw.randrange(5000)}",
            "at": start + timedelta(seconds=number),
        }


def customers(count: int) -> Iterator[dict[str, Any]]:
    draw = random.Random(2)
    for number in range(count):
        yield {"customer_id": number, "name": f"customer {number}", "country": draw.choice(["BR", "DE", "IN", "JP"])}


def with_dollars(order: dict[str, Any]) -> dict[str, Any]:
    return {**order, "dollars": order["cents"] / 100}

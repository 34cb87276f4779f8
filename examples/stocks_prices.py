"""Stores made-up prices for each weekday of 2013 and 2014, as the table that stocks/nasdaq.dig reads."""

import random
from datetime import UTC, datetime, timedelta

from dataflow import DataNode


def prices(symbol, price):
    steps = random.Random(symbol)
    for day in (datetime(2013, 1, 1, tzinfo=UTC) + timedelta(days) for days in range(730)):
        if day.weekday() < 5:
            opening, price = price, round(price * steps.gauss(1, 0.01), 2)
            yield {"symbol": symbol, "open": opening, "close": price, "time": int(day.timestamp())}


DataNode.create("nasdaq", db_name="market").add([*prices("AAAA", 80.0), *prices("BBBB", 30.0)], replace=True)

"""Writes a made-up shop's three CSV files into the folder that the argument names."""

import csv
import random
import sys
from pathlib import Path

draw = random.Random(1)
NAMES = ["Ada", "Bo", "Chen", "Dara", "Eli", "Femi", "Gus", "Hana"]
TABLES = {
    "customers": [{"id": n, "first_name": draw.choice(NAMES)} for n in range(1, 201)],
    "orders": [
        {"id": n, "user_id": draw.randint(1, 200), "status": draw.choice(["placed", "shipped"])} for n in range(1, 1001)
    ],
    "payments": [
        {"id": n, "order_id": draw.randint(1, 1000), "amount": 25 * draw.randint(1, 200)} for n in range(1, 1201)
    ],
}

for name, rows in TABLES.items():
    with Path(sys.argv[1], f"raw_{name}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)

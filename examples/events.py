"""Eight processes post events at once, and SQL reads them. Each run adds 24,000."""

import multiprocessing
import random

import dataflow


def visit(seed):
    rng = random.Random(seed)
    with dataflow.EventLogger("site") as events:
        for _ in range(1000):
            uid = rng.randrange(20)
            events.post("login", {"uid": uid})
            events.post("follow", {"from": uid, "to": rng.randrange(20)})
            events.post("pay", {"uid": uid, "item": rng.choice(["book", "pen"]), "count": rng.randrange(1, 4)})


QUERIES = [
    "SELECT count(1) AS logins FROM login",
    "SELECT v['uid'] AS who, time FROM login ORDER BY time DESC LIMIT 2",
    "SELECT to, count(DISTINCT from) AS followers FROM follow GROUP BY to ORDER BY followers DESC, to LIMIT 2",
    "SELECT avg(items) AS per_user FROM (SELECT uid, sum(count) AS items FROM pay GROUP BY uid)",
]

if __name__ == "__main__":
    with multiprocessing.Pool(8) as pool:
        pool.map(visit, range(8))
    for sql in QUERIES:
        print(sql, dataflow.query(sql, db_name="site"), sep="\n  ")

import csv
import os
import subprocess
import sys
from pathlib import Path

from tests.support.sql_servers import execute

EXAMPLE = Path(__file__).parents[1] / "examples" / "nightly.py"


def test_the_nightly_job_pulls_only_what_is_new_and_publishes_only_what_passes(stores, project):
    database = stores["mysql"]["db_name"]

    def night():
        return subprocess.run([sys.executable, EXAMPLE, database], capture_output=True, text=True, timeout=120)

    def sql(backend, statement):
        return execute(os.environ[f"DATAFLOW_{backend}_URL"], database, statement)

    def report():
        with (project / "paid_sales.csv").open(encoding="utf-8-sig", newline="") as file:
            return {int(row["order_id"]): row for row in csv.DictReader(file)}

    first = night()
    assert first.stdout == "night 1: pulled 120 orders; 120 sales in MySQL; 60 paid in paid_sales.csv\n", first.stderr
    assert sorted(report()) == list(range(0, 120, 2))

    sql("POSTGRESQL", "UPDATE customers SET name = 'Ada' WHERE id = 1")
    assert night().stdout == "night 2: pulled 180 orders; 240 sales in MySQL; 180 paid in paid_sales.csv\n"
    eleventh = "SELECT status, cents, customer_name, customer_country FROM sales WHERE order_id = 11"
    assert sql("MYSQL", eleventh) == [("paid", 907, "Ada", "DE")]
    assert report()[11]["customer_name"] == "Ada"

    sql("POSTGRESQL", "UPDATE customers SET name = NULL WHERE id = 1")
    failed = night()
    assert failed.returncode == 1
    assert "fail the check NotNull('customer_name')" in failed.stderr
    assert sql("MYSQL", "SELECT count(*) FROM sales") == [(240,)]
    assert len(report()) == 180

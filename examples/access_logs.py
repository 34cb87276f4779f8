"""Downloads a day's zipped LTSV log, counts its requests by `uri` into a CSV file, and prints that.

dataflow compute -f access_logs.py print_counts -p day:2016-05-02 -p host:http://127.0.0.1:8000
"""

from datetime import date

import dataflow
from dataflow import CommandNode, FileNode, Param, SqlQueryNode

day = Param(date, required=True)

download = CommandNode.create(
    "download",
    command="curl --fail --silent --show-error --output {output} --url {host}/access_{day:%Y%m%d}.log.zip",
    params={"day": day, "host": Param(str, default="http://127.0.0.1:8000")},
    data_node_id=FileNode.create("access_log", path="logs/access_{day:%Y%m%d}.log.zip", format="ltsv"),
    retries=1,
    timeout=600,
)

count = SqlQueryNode.create(
    "count_by_uri",
    query="SELECT :day AS day, uri, count(*) AS requests FROM access_log GROUP BY uri ORDER BY uri",
    params={"day": day},
    data_node_id=FileNode.create("uri_counts", path="counts/{day}.csv"),
)


@dataflow.node(count, data_node_id=None)
def print_counts(counts):
    for record in counts:
        print(record["day"], record["uri"], record["requests"])

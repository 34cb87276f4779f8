#!/usr/bin/env bash
# Runs access_logs.py for two days, goes back to the first, and backfills the week. It needs curl.
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
export DATAFLOW_HOME=${DATAFLOW_HOME:-$examples/.dataflow} no_proxy=127.0.0.1
scratch=$(mktemp -d)
cd "$scratch"
mkfifo url
python "$examples/access_logs_server.py" >url 2>/dev/null &
trap 'kill $!; rm -r "$scratch"' EXIT
read -r host <url

for day in 2016-05-02 2016-05-03 2016-05-02 2016-05-01..2016-05-07; do
  printf '\n$ dataflow compute -f access_logs.py print_counts -p day:%s\n' "$day"
  dataflow compute -f "$examples/access_logs.py" print_counts -p "day:$day" -p "host:$host"
done

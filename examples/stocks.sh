#!/usr/bin/env bash
# Runs a Digdag workflow on made-up prices, pushes it, and lets it fire on a test clock.
set -euxo pipefail
cd "$(dirname "$0")"

python stocks_prices.py
dataflow run stocks/nasdaq.dig --force
dataflow show monthly_open

DATAFLOW_NOW=2016-05-02T06:00:00Z dataflow push stocks
dataflow workflows
DATAFLOW_NOW=2016-05-02T07:00:00Z dataflow scheduler --once
dataflow queue
dataflow workflows stocks --remove

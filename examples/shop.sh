#!/usr/bin/env bash
# Imports three files, computes shop.py, and shows that only what is stale runs again.
# The argument, if any, is a folder with raw_customers.csv, raw_orders.csv and raw_payments.csv.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
files=${1:-$scratch}
cd "$(dirname "$0")"
[ -n "${1:-}" ] || python shop_files.py "$files"

show() {
  printf '\n$ dataflow %s\n' "$*"
  dataflow "$@"
}

for name in customers orders payments; do
  show import --replace "$name" "$files/raw_$name.csv"
done
show compute -f shop.py revenue order_statuses
show head revenue -n 3
show query "SELECT count(*) AS customers, sum(dollars) AS dollars FROM revenue"

printf '\nNothing has changed, so nothing runs.\n'
show compute revenue order_statuses

printf '\nAfter one more payment, only its descendants run.\n'
printf 'id,order_id,amount\n0,1,100000\n' >"$scratch/payment.csv"
show import payments "$scratch/payment.csv"
show compute revenue order_statuses
show head revenue -n 3

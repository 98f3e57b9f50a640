#!/bin/sh
# Prints the orders from one date to another, both included. It knows nothing of Belfry.
set -eu
for date in "${1-}" "${2-}"; do
    case $date in
    [0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]) ;;
    *)
        echo "usage: export-orders.sh FROM TO, as YYYY-MM-DD; got '$date'" >&2
        exit 2
        ;;
    esac
done
awk -F, -v from="$1" -v to="$2" 'NR == 1 || ($1 >= from && $1 <= to)' orders.csv

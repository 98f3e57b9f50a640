#!/bin/sh
# Adds up what the shards of settle.sh wrote for one day.
set -eu
day=${BELFRY_PARAM_DAY:?give --param day=YYYY-MM-DD}
awk -v day="$day" '
    { accounts += $1; cents += $2 }
    END { printf "%s: %d accounts in %d shards, total %.2f\n", day, accounts, NR, cents / 100 }
' "${TMPDIR:-/tmp}/belfry-ledger/$day"/*

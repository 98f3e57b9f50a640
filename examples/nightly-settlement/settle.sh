#!/bin/sh
# Settles one shard's accounts for one day. A folder stands in for the database that all agents would share.
set -eu
ledger=${TMPDIR:-/tmp}/belfry-ledger/$BELFRY_PARAM_DAY
mkdir -p "$ledger"

accounts=0 cents=0 account=$BELFRY_SHARD_INDEX
while [ "$account" -lt 1000 ]; do
    # In place of a query: each account's orders come to as many cents as its number.
    cents=$((cents + account))
    accounts=$((accounts + 1))
    account=$((account + BELFRY_SHARD_COUNT))
done

# A second attempt replaces the first one's result and does not add to it.
echo "$accounts $cents" >"$ledger/.$BELFRY_SHARD_INDEX"
mv "$ledger/.$BELFRY_SHARD_INDEX" "$ledger/$BELFRY_SHARD_INDEX"
echo "$BELFRY_PARAM_DAY: shard $BELFRY_SHARD_INDEX of $BELFRY_SHARD_COUNT settled $accounts accounts"

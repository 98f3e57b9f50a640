# Settles yesterday's orders in 16 shards each night, and then reports on them.
#
#   belfry dev -f examples/nightly-settlement
#   belfry job run billing/settle --wait
#   belfry run list --group billing
#   belfry job backfill billing/settle --from 3d --to now

name: settle
group: billing
description: Settles yesterday's orders. Shard N takes the accounts whose number leaves N when divided by 16.
schedule: {cron: "30 2 * * *", zone: Asia/Shanghai}
params:
  # From the scheduled time and not from the clock, so a late run, a retry or a backfill settles the right day.
  day: '{{scheduled_time | shift("-1d") | date("%Y-%m-%d")}}'
shards: {count: 16, parallel: 4}
shell: {command: ./settle.sh, dir: examples/nightly-settlement}
timeout: 30m
# The script can be repeated safely, so a shard that fails or loses its agent is tried again.
retries: 2
on_lost: rerun
# Every day must be settled, also those that an outage covered.
misfire: all
overlap: queue
---
name: report
group: billing
description: Adds up the day, once all 16 shards have succeeded
after: [settle]
# It gets the value of the run that it follows.
params: {day: ""}
shell: {command: ./report.sh, dir: examples/nightly-settlement}

# A first look at Belfry:  belfry dev -f examples/quickstart.yaml
# After an edit, `belfry diff -f` shows what would change and `belfry apply -f` changes it.

# The smallest job is a name, a schedule and an action. Unix, Spring and Quartz cron all work.
name: hello
schedule: "0/3 * * * * ?"
shell: echo "Hello from run $BELFRY_RUN_ID, scheduled for $BELFRY_SCHEDULED_TIME"
---
# One run, split into shards that spread over the agents.
name: settle
description: Settles yesterday's orders, region by region
schedule: {every: 10s}
params:
  day: '{{scheduled_time | shift("-1d") | date("%Y-%m-%d")}}'
shards: {params: [north, east, south, west], parallel: 2}
timeout: 1m
retries: 2
shell: |
  echo "Settling $BELFRY_SHARD_PARAM for $BELFRY_PARAM_DAY"
  sleep 1
---
# No schedule: it starts each time all the shards of `settle` have succeeded.
name: report
after: [settle]
params: {day: ""}
shell: echo "The report for $BELFRY_PARAM_DAY is ready"
---
# Run by hand:  belfry job run greet --param name=Ada --wait
name: greet
params: {name: world}
exec:
  argv: [echo, "Hello, {{params.name}}!"]
---
# A real schedule, in its own zone. To check one:  belfry next "30 2 * * MON-FRI" --zone Europe/Berlin
name: nightly-backup
schedule: {cron: "30 2 * * MON-FRI", zone: Europe/Berlin}
shell: echo "Backing up"

# Runs the function `settle` inside the service in settlement.rs.
#
#   belfry dev -f examples/rust-handler
#   BELFRY_NAME=shop-1 BELFRY_TOKEN=$(belfry token create shop --role agent) cargo run --example settlement
#   id=$(belfry job run shop/settle --param accounts=10 --wait)
#   belfry run logs $id

name: settle
group: shop
schedule: "0 2 * * *"
# Only agents that announce this handler get the job.
handler: settle
params:
  day: '{{scheduled_time | shift("-1d") | date("%Y-%m-%d")}}'
  accounts: 100
shards: 4
timeout: 10m

# An old script, unchanged, that somebody runs by hand for a range of dates. Belfry adds a record of who ran it,
# its output, a timeout, and one run at a time.
#
#   belfry dev -f examples/legacy-script
#   id=$(belfry job run legacy/export-orders --param from=2025-03-01 --param to=2025-03-03 --wait)
#   belfry run logs $id

name: export-orders
group: legacy
description: Exports the orders from one date to another
# No schedule: it runs only by hand.
params: {from: "", to: ""}
shell:
  # Parameters arrive as variables, so nothing that is typed into one can become a command.
  command: ./export-orders.sh "$BELFRY_PARAM_FROM" "$BELFRY_PARAM_TO"
  dir: examples/legacy-script
timeout: 2h

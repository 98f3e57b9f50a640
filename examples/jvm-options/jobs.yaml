# Starts a program with JVM options. `exec` has no shell in between, so each item is exactly one argument, whatever
# spaces or quotes it holds.
#
#   belfry dev -f examples/jvm-options
#   id=$(belfry job run batch/invoices --param heap=2g --param "title=March invoices" --wait)
#   belfry run logs $id

name: invoices
group: batch
schedule: {cron: "0 0 4 1 * ?", zone: Europe/Berlin}
params:
  heap: 512m
  title: Invoices
  month: '{{scheduled_time | shift("-1d") | date("%Y-%m")}}'
exec:
  argv:
    - ./java-stand-in.sh # prints its arguments; a real job says `java`
    - -Xmx{{params.heap}}
    - -XX:+ExitOnOutOfMemoryError
    - -Dreport.title={{params.title}}
    - -jar
    - invoices.jar
    - --month={{params.month}}
  dir: examples/jvm-options
  env: {TZ: Europe/Berlin}
timeout: 1h
# Time for the JVM's shutdown hooks, between TERM and KILL.
kill_grace: 30s

#!/bin/sh
# Takes the place of `java`, and shows what it would be given.
echo "TZ=$TZ"
printf '[%s]\n' "$@"

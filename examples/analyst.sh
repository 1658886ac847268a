#!/bin/sh
# A receiver for `baton work`: the packet is on stdin, progress goes to stderr, the result to stdout.
set -eu

echo "10% reading the log" >&2
errors=$(grep -o '[0-9][0-9:]* pay ERROR [a-z ]*order=[0-9]*')
count=$(echo "$errors" | grep -c .)
baton checkpoint "{\"errors\": $count}" --note "found $count errors"

echo "80% naming the cause" >&2
cause=$(echo "$errors" | sed 's/.*ERROR \(.*\) order=.*/\1/' | sort | uniq -c | sort -rn | sed -n '1s/^ *[0-9]* //p')
evidence=$(echo "$errors" | sed 's/.*/"&"/' | paste -s -d , -)
echo "{\"cause\": \"$cause\", \"failed_orders\": $count, \"evidence\": [$evidence], \"confidence\": 0.9}"

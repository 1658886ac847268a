#!/bin/sh
# A support desk on a private server: triage transfers a ticket to billing, whose refund waits for
# approval and is allowed once; a reviewer sends one draft back; the audit export verifies.
# It needs `baton` on PATH.
set -eu
cd "$(dirname "$0")"

unset BATON_TOKEN BATON_AS BATON_NAMESPACE BATON_DATABASE
BATON_DATA=$(mktemp -d)
export BATON_DATA BATON_LISTEN="${BATON_LISTEN:-127.0.0.1:7480}" LEDGER="$BATON_DATA/ledger"
export BATON_ADDR="$BATON_LISTEN"

baton serve --log warn &
server=$!
workers=
trap 'kill $workers 2>/dev/null || true; kill $server; wait; rm -rf "$BATON_DATA"' EXIT
until baton agent list >/dev/null 2>&1; do kill -0 $server; sleep 0.1; done

baton apply desk.toml
for agent in triage billing editor; do
  baton work --as $agent -- ./agent.sh $agent 2>/dev/null &
  workers="$workers $!"
done

ticket=$(baton send --as inbox ticket.json)
until baton status "$ticket" | grep -q '^state *waiting'; do sleep 0.1; done
echo "Nobody holds the ticket now. It waits for this:"
baton approvals --as manager
baton approvals approve "$(baton approvals --as manager | sed -n '2s/ .*//p')" --as manager

baton watch "$ticket"
baton wait --output "$ticket"
echo "refunds made: $(grep -c . "$LEDGER")"

baton audit keys >"$BATON_DATA/keys.json"
baton audit export | baton audit verify --keys "$BATON_DATA/keys.json"

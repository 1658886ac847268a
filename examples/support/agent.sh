#!/bin/sh
# The desk's three agents, for `baton work`. Plain scripts stand where models would.
set -eu

packet=$(cat)
has() { printf %s "$packet" | grep -q "$1"; }
order=$(printf %s "$packet" | grep -o '"order":[0-9]*' | head -n 1 | cut -d : -f 2)

case $1 in
  triage)
    if has 'charged twice'; then
      baton transfer --capability refunds --summary "A double charge" --reason "It needs a refund"
    else
      echo '{"reply": "Thank you for writing."}'
    fi
    ;;
  billing)
    # A second attempt asks for the same call again, and is denied: the approval is used up.
    case $(baton authorize refund "{\"order\": $order}" --call-id "refund-$order" || true) in
      pending_approval) exec baton release --wait-for approval ;;
      allow) echo "order $order" >>"$LEDGER" ;;
    esac
    if has 'Name the order'; then
      echo "{\"reply\": \"We have refunded the second charge for order $order.\"}"
    else
      echo '{"reply": "We have refunded you."}'
    fi
    ;;
  editor)
    if has "\"reply\":\"[^\"]*$order"; then
      echo '{"verdict": "approve", "score": 0.9}'
    else
      echo '{"verdict": "revise", "feedback": "Name the order"}'
    fi
    ;;
esac

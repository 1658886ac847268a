"""A light load that goes on while credentials are renewed."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from baton import v1

# Certificates and JWTs count whole seconds, so they live up to a second less.
LIFE = 4
RENEWAL = 1.5


def doubler(number, job):
    job.progress("doubling")
    job.sleep(0.2)
    return job.once("double", lambda: 2 * number)


def delegator(number, job):
    return job.send("doubler", number, returns=int)


def run_through_renewals(server, serve, client_of, renew):
    """Every handoff is to succeed at its first attempt, while three credentials each expire."""
    agents, enough = ("sender", "delegator", "doubler"), threading.Event()
    for agent in agents:
        renew(agent, LIFE)
    stops = [
        serve(handler, client=client_of(handler.__name__), concurrency=2, lease=3)
        for handler in (doubler, delegator)
    ]
    sender = client_of("sender")

    def send():
        number = 0
        while not enough.is_set():
            number += 1
            handoff = sender.start("delegator", number, returns=int, timeout=20)
            sequence = [event.sequence for event in handoff.events()]
            assert sequence == list(range(1, len(sequence) + 1))
            assert handoff.result() == 2 * number
        return number

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send) for _ in range(2)]
        try:
            end = time.monotonic() + 2 * RENEWAL + LIFE + 0.5
            while time.monotonic() < end:
                time.sleep(RENEWAL)
                for agent in agents:
                    renew(agent, LIFE)
        finally:
            enough.set()
        sent = sum(sending.result() for sending in senders)
    for stop in stops:
        stop()
    handoffs = server.admin.call(v1.ListHandoffsRequest(page_size=1000)).handoffs
    outcomes = [(handoff.state, handoff.attempt) for handoff in handoffs]
    assert outcomes == [(v1.HANDOFF_STATE_COMPLETED, 1)] * 2 * sent

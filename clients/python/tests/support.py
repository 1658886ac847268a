"""A real server, and a proxy that cuts connections to it."""

import logging
import os
import re
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import islice
from pathlib import Path

import pytest

import baton
from baton import v1

ROOT = Path(__file__).parents[3]
BINARY = os.environ.get("BATON_BIN", ROOT / "target/debug/baton")
AT_MOST_ONCE = v1.Envelope(delivery=v1.DeliveryPlan(retry=v1.RetryPolicy(at_most_once=True)))


def attempts(count):
    """An envelope with that many attempts, and next to no pause between them."""
    retry = v1.RetryPolicy(max_attempts=count, initial_backoff=timedelta(milliseconds=1))
    return v1.Envelope(delivery=v1.DeliveryPlan(retry=retry))


def documented(name):
    """The code block in the manual that begins with this file name."""
    manual = (ROOT / "docs/python.md").read_text()
    return re.search(rf"```python\n(# {re.escape(name)}\n.*?)```", manual, re.DOTALL)[1]


def until_event(handoff, reason):
    return next(event for event in handoff.events() if event.reason == reason)


def until_events(handoff, reason, count):
    return list(islice((event for event in handoff.events() if event.reason == reason), count))


def until_state(handoff, state):
    return next(event for event in handoff.events() if event.state == state)


def failure_of(handoff):
    """The only failure of a handoff, which therefore was not retried."""
    with pytest.raises(baton.FailedError) as failed:
        handoff.result(wait=30)
    [failure] = failed.value.status.failures
    return failure


def question_of(handoff):
    with pytest.raises(baton.NeedsInputError) as asked:
        handoff.result(wait=30)
    return asked.value.question


def until_expired(client):
    """Returns once the server refuses the client's token."""
    with pytest.raises(baton.DeniedError, match="expired"):
        client.start("sender", goal="Wait for ever").result(wait=30)


@contextmanager
def logged(words):
    """Waits, after the block, until the package has logged these words."""
    seen, logger = threading.Event(), logging.getLogger("baton")

    def notice(record):
        if words in record.getMessage():
            seen.set()
        return True

    logger.addFilter(notice)
    try:
        yield
        assert seen.wait(30), f"{words!r} was not logged"
    finally:
        logger.removeFilter(notice)


def reasons(handoff):
    return [event.reason for event in handoff.events()]


class Server:
    def __init__(self, data, flags, **tls):
        self.data, self.flags, self.address = data, flags, "127.0.0.1:0"
        self.tokens, self.clients, self.tls = {}, [], tls
        self.start()
        self.admin = self.connect(token=(data / "admin.token").read_text())

    def start(self):
        listen = ["--listen", self.address, "--http-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [BINARY, "serve", *listen, "--log-format", "json", *self.flags],
            env={**os.environ, "BATON_DATA": str(self.data)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for line in self.process.stdout:
            if found := re.search(r'"serving".*"address":"([^"]+)"', line):
                self.address, self.http = found[1], re.search(r'"http":"([^"]+)"', line)[1]
                threading.Thread(target=self.process.stdout.read, daemon=True).start()
                return
        raise RuntimeError("the server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def close(self):
        for client in self.clients:
            client.close()
        self.kill()

    def token(self, agent):
        if agent not in self.tokens:
            request = v1.CreateAgentRequest(agent=v1.Agent(name=agent))
            self.tokens[agent] = self.admin.call(request).secret
        return self.tokens[agent]

    def client(self, agent, address=None):
        return self.connect(address, token=self.token(agent))

    def connect(self, address=None, **options):
        address = address or (f"https://{self.address}" if self.tls else self.address)
        self.clients.append(baton.Client(address, **self.tls | options))
        return self.clients[-1]

    def variables(self, agent):
        token, data = self.token(agent), str(self.data)
        return {"BATON_ADDR": self.address, "BATON_TOKEN": token, "BATON_DATA": data}


class Proxy:
    """While `swallows` is set, replies are dropped. `cut` closes every connection.

    A request that holds `last_words` sets `swallows`.
    """

    def __init__(self, server, last_words=None):
        self.last_words = last_words
        self.target = ("127.0.0.1", int(server.address.rpartition(":")[2]))
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        self.swallows, self.sockets = False, []
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection(self.target)
                self.sockets += [near, far]
                for ends in [(near, far, False), (far, near, True)]:
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, is_reply):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if not is_reply and self.last_words and self.last_words in data:
                    self.swallows = True
                if not (is_reply and self.swallows):
                    sink.sendall(data)

    def cut(self):
        sockets, self.sockets = self.sockets, []
        for end in sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.swallows = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut()
        self.listener.close()

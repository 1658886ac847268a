"""A real server, a proxy that is unkind to it, and programs whose lines can be waited for."""

import itertools
import os
import queue
import random
import re
import socket
import subprocess
import threading
from contextlib import suppress
from decimal import Decimal

import simplejson

import baton
from baton import v1
from languages import PROGRAMS, ROOT

BINARY = os.environ.get("BATON_BIN", ROOT / "target/debug/baton")
CLEAN = {name: value for name, value in os.environ.items() if not name.startswith("BATON_")}
PATIENCE = 90


def order(case="stamp", **fields):
    """A double holds neither of its numbers."""
    amount = Decimal("12345678901234567890.123456789012345678901234567891")
    usual = {"id": 2**63 - 1, "amount": amount, "text": "山田 مريم 🧾", "stamps": [], "to": []}
    return {"case": case, **usual, **fields}


def without_file(result):
    return {name: value for name, value in result.items() if value is not None}


def attempts(count=3, **retry):
    policy = v1.RetryPolicy(max_attempts=count, initial_backoff={"nanos": 1_000_000}, **retry)
    return v1.Envelope(delivery=v1.DeliveryPlan(retry=policy))


def until_event(handoff, reason):
    return next(event for event in handoff.events() if event.reason == reason)


def reasons(handoff):
    return [event.reason for event in handoff.events()]


class Server:
    _numbers = itertools.count()

    def __init__(self, data, *flags):
        self.data, self.flags, self.address = data, flags, "127.0.0.1:0"
        self.start()

    def start(self):
        listen = ["--listen", self.address, "--http-listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [BINARY, "serve", "--data", self.data, *listen, *self.flags],
            env=CLEAN,
            stderr=subprocess.PIPE,
            text=True,
        )
        for line in self.process.stderr:
            if found := re.search(r"serving address=(\S+)", line):
                self.address = found[1]
                threading.Thread(target=self.process.stderr.read, daemon=True).start()
                return
        raise AssertionError(f"the server did not start: {line}")

    def stop(self, kill=False):
        self.process.kill() if kill else self.process.terminate()
        self.process.wait()

    def client(self, token=None):
        return baton.Client(self.address, token=token or (self.data / "admin.token").read_text())

    def agent(self):
        """A new agent's name and token."""
        name = f"agent-{next(self._numbers)}"
        with self.client() as admin:
            return name, admin.call(v1.CreateAgentRequest(agent=v1.Agent(name=name))).secret


class Proxy:
    """Each connection may carry so many bytes of replies. The next reply is lost, and it is cut."""

    def __init__(self, servers, budgets):
        self.servers, self.budgets, self.cuts = servers, budgets, 0
        self._random, self._turns = random.Random(1), itertools.count()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=[near], daemon=True).start()

    def _carry(self, near):
        host, port = self.servers[next(self._turns) % len(self.servers)].address.split(":")
        with near, suppress(OSError), socket.create_connection((host, int(port))) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            upstream = threading.Thread(target=self._copy, args=[near, far, float("inf")])
            upstream.start()
            self._copy(far, near, self._random.choice(self.budgets))
            upstream.join()

    def _copy(self, source, target, budget):
        with suppress(OSError):
            while data := source.recv(16384):
                if budget <= 0:
                    self.cuts += 1
                    break
                budget -= len(data)
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Program:
    def __init__(self, language, arguments, variables, payload=None):
        self.process = subprocess.Popen(
            [*PROGRAMS[language], *map(str, arguments)],
            env={**CLEAN, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        self.process.stdin.write(simplejson.dumps(payload) if payload else "")
        self.process.stdin.close()
        self.lines, self._unread = [], queue.Queue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self.lines.append(line.rstrip("\n"))
                self._unread.put(self.lines[-1])
        self._unread.put(None)

    def says(self, word):
        """Waits for the next line that starts with the word, and gives the rest of it."""
        while (line := self._unread.get(timeout=PATIENCE)) is not None:
            first, _, rest = line.partition(" ")
            if first == word:
                return rest
        raise AssertionError(f"it ended without {word!r}: {self.lines}")

    def result(self):
        return without_file(simplejson.loads(self.says("result"), use_decimal=True))

    def said(self, word):
        return [line.partition(" ")[2] for line in self.lines if line.partition(" ")[0] == word]

    def wait(self):
        status = self.process.wait(PATIENCE)
        self._reader.join()
        return status

    def stop(self):
        self.process.terminate()
        return self.wait()

    def kill(self):
        self.process.kill()
        self.wait()

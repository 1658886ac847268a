import asyncio
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress

import pytest
from support import Server

import baton


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in [name for name in os.environ if name.startswith("BATON_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server(request, tmp_path, no_settings_from_outside):
    server = Server(tmp_path / "data", getattr(request, "param", []))
    yield server
    server.close()


@pytest.fixture
def sender(server):
    return server.client("sender")


@pytest.fixture
def serve(server):
    """Serves a handler as an agent. Gives a function that stops the worker."""
    stops = []

    def start(handler, agent="analyst", client=None, **options):
        client, started = client or server.client(agent), queue.Queue()

        async def work():
            started.put((asyncio.get_running_loop(), asyncio.current_task()))
            with suppress(asyncio.CancelledError):
                await baton.worker(**options)(handler).serve(client)

        thread = threading.Thread(target=asyncio.run, args=[work()])
        thread.start()
        loop, task = started.get()

        def stop():
            if thread.is_alive():
                loop.call_soon_threadsafe(task.cancel)
                thread.join()

        stops.append(stop)
        return stop

    yield start
    for stop in stops:
        stop()


@pytest.fixture
def counter(serve):
    """Serves the agent `counter`, which answers with the number of its run. Gives its payloads."""
    payloads = []
    serve(lambda payload: payloads.append(payload) or len(payloads), "counter")
    return payloads


@pytest.fixture
def spawn(server, tmp_path):
    """Runs a program as an agent, outside the checkout."""
    processes = []

    def start(agent, *arguments, python=sys.executable, program=None, **variables):
        process = subprocess.Popen(
            [*(program or [python, "-u"]), *arguments],
            cwd=tmp_path,
            env={**os.environ, **server.variables(agent), **variables},
            stdout=subprocess.PIPE,
            text=True,
        )
        processes.append(process)
        return process

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()

"""A process of `baton bridge a2a`."""

import os
import subprocess

from .server import BINARY


class Bridge:
    def __init__(self, url, agent):
        settings = {"BATON_REMOTE_TOKEN": "for-the-remote", "BATON_LEASE": "2s"}
        self.url, self.variables = url, {**agent.server.variables(agent.token), **settings}
        self.start()

    def start(self):
        command = [BINARY, "bridge", "a2a", self.url]
        self.process = subprocess.Popen(command, env={**os.environ, **self.variables})

    def kill(self):
        self.process.kill()
        self.process.wait()


async def progress(turn, sender, id, note):
    """Has the remote agent report a note, and waits until the sender sees it."""
    await turn.start_work(turn.saying(note))
    await sender.until_event(id, note)

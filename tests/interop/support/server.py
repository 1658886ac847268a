"""A real server, and its agents as they look from the HTTP door."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

import httpx

ROOT = Path(__file__).parents[3]
BINARY = os.environ.get("BATON_BIN", str(ROOT / "target/debug/baton"))
POSTGRES = os.environ.get("BATON_TEST_DATABASE")
COUNT_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def packet(goal="Count the errors", *, task=None, **rest):
    return {"packet_schema": "handoff/v1", "task": {"goal": goal, **(task or {})}, **rest}


def output_of(status):
    assert status["status"] == "completed", status
    return status["result"]["result"]["artifacts"][0]["content"]


def copy_lines(log):
    for line in log:
        sys.stderr.write(line)


@contextmanager
def new_database():
    """The URL of an empty database on the tests' PostgreSQL, or None if there is none."""
    if not POSTGRES:
        yield None
        return
    name = f"interop_{uuid4().hex}"

    def run(*command):
        place = ["--maintenance-db", POSTGRES, name]
        subprocess.run([ROOT / "scripts/postgres", *command, *place], check=True)

    run("createdb")
    try:
        yield urlsplit(POSTGRES)._replace(path=name).geturl()
    finally:
        run("dropdb", "--force")


class Server:
    def __init__(self, data, flags):
        self.data, self.flags = data, flags
        self.grpc = self.http = "127.0.0.1:0"
        self.start()
        self.url = f"http://{self.http}"
        self.door = httpx.AsyncClient(base_url=self.url, timeout=40)

    def start(self):
        """A later start takes the ports of the first."""
        listen = ["--listen", self.grpc, "--http-listen", self.http]
        self.process = subprocess.Popen(
            [BINARY, "serve", *listen, "--data", self.data, "--log-format", "json", *self.flags],
            stderr=subprocess.PIPE,
            text=True,
        )
        log = self.process.stderr
        for line in log:
            sys.stderr.write(line)
            if '"serving"' in line:
                entry = json.loads(line)
                fields = entry.get("fields", entry)
                self.grpc, self.http = fields["address"], fields["http"]
                threading.Thread(target=copy_lines, args=[log], daemon=True).start()
                return
        raise RuntimeError("the server did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def variables(self, token):
        return {"BATON_ADDR": f"http://{self.grpc}", "BATON_TOKEN": token}

    def run(self, *arguments, token=None):
        """Runs a command of `baton`, by default as the operator."""
        token = token or (self.data / "admin.token").read_text().strip()
        environment = {**os.environ, **self.variables(token)}
        return subprocess.check_output([BINARY, *arguments], env=environment, text=True).strip()

    def agent(self, name, *flags):
        return Agent(self, name, self.run("agent", "add", name, *flags))

    async def call(self, token, method, route, **options):
        response = await self.door.request(method, route, headers=bearer(token), **options)
        assert response.is_success and response.content, (response, response.text)
        return response.json()


class Agent:
    def __init__(self, server, name, token):
        self.server, self.name, self.token = server, name, token
        self.a2a_url = f"{server.url}/a2a/{name}"
        self.card_url = f"{self.a2a_url}/.well-known/agent-card.json"

    async def post(self, route, body=None):
        return await self.server.call(self.token, "POST", route, json=body)

    async def send(self, to, body=None):
        return (await self.post(f"/v1/handoff?to={to.name}", body or packet()))["handoff_id"]

    async def status(self, id, wait="0s"):
        return await self.server.call(self.token, "GET", f"/v1/handoff/{id}?wait={wait}")

    async def outcome(self, id):
        return await self.status(id, wait="20s")

    async def until_event(self, id, text):
        """The handoff's first event that holds this text."""
        route, headers = f"/v1/handoff/{id}/events", bearer(self.token)
        stream = self.server.door.stream("GET", route, headers=headers)
        async with asyncio.timeout(20), stream as response:
            async for line in response.aiter_lines():
                if line.startswith("data:") and text in line:
                    return json.loads(line.removeprefix("data:"))
        raise AssertionError(f"no event holds {text!r}: {await self.status(id)}")

    async def take(self):
        return Work(self.server, await self.post("/v1/receive?wait=20s"))

    async def finish_next(self, output):
        work = await self.take()
        await work.finish(output)
        return work

    async def reject(self, id, message):
        body = {"type": "handoff_acknowledgment", "status": "rejected", "message": message}
        await self.post(f"/v1/handoff/{id}/acknowledge", body)


class Work:
    """A held handoff. The test plays the worker, so each step happens when it says."""

    def __init__(self, server, delivery):
        self.server, self.id = server, delivery["handoff_id"]
        self.packet, self.lease = delivery["packet"], delivery["lease"]["token"]

    async def post(self, route, **options):
        route = f"/v1/handoff/{self.id}/{route}"
        return await self.server.call(self.lease, "POST", route, **options)

    async def report(self, **fields):
        return await self.post("progress", json=fields)

    async def chunk(self, id, text, is_last=False):
        artifact = {"id": id, "parts": [{"content": text}]}
        await self.report(chunk={"artifact": artifact, "is_last": is_last})

    async def upload(self, name: str, content: bytes, media_type: str) -> dict[str, Any]:
        headers = {**bearer(self.lease), "Content-Type": media_type}
        response = await self.server.door.post(
            "/v1/files", params={"name": name}, headers=headers, content=content
        )
        return response.raise_for_status().json()

    async def download(self, file: dict[str, Any]) -> bytes:
        route = f"/v1/files/{file['baton_file']}"
        response = await self.server.door.get(route, headers=bearer(self.lease))
        return response.raise_for_status().content

    async def finish(self, output):
        await self.post("result", content=output)

    async def finish_with_files(self, *files: dict[str, Any]) -> None:
        await self.submit("completed", result={"artifacts": [{"file": file} for file in files]})

    async def submit(self, status, **rest):
        body = {"packet_schema": "handoff-result/v1", "status": status, **rest}
        await self.post("result", json=body)

    async def ask(self, question):
        await self.submit("needs_input", result={"question": question})

    async def fail(self, message, retryable):
        await self.submit("failed", error={"message": message, "retryable": retryable})

    def answers(self):
        dialogue = self.packet["attempt"]["dialogue"]
        return [turn["parts"][0]["content"] for turn in dialogue if turn.get("is_answer")]

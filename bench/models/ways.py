"""The ways in which a task is put to a model."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import chat
from .llama import Model
from .process import RigError
from .server import Server
from .tasks import Task, compact


@dataclass(frozen=True)
class Outcome:
    task: Task
    # Whether an output fitted the schema.
    completed: bool
    # That output as JSON, or else why there is none.
    text: str

    @property
    def right(self) -> bool:
        return self.completed and self.task.is_answered_by(json.loads(self.text))


def bare_prompt_with_schema(server: Server, model: Model, task: Task) -> Outcome:
    shape = f"Answer with JSON that fits this schema: {compact(task.schema)}"
    return _bare_prompt(server, model, task, shape)


def bare_prompt_with_keys(server: Server, model: Model, task: Task) -> Outcome:
    keys = task.schema.get("properties")
    shape = f"a JSON object with the keys {', '.join(keys)}" if keys else "a JSON list"
    return _bare_prompt(server, model, task, f"Answer with {shape}, and nothing else.")


def _bare_prompt(server: Server, model: Model, task: Task, shape: str) -> Outcome:
    """What one would write without Baton. It is sent once, and only the reading is Baton's."""
    payload = task.payload if isinstance(task.payload, str) else compact(task.payload)
    reply = chat.reply(model.url, model.name, f"{task.goal}\n{payload}\n{shape}")
    read = server.run("extract", "--schema", server.schema_file(task), stdin=reply)
    if read.returncode not in (0, 1):
        raise RigError(f"baton extract failed: {read.stderr}")
    if read.returncode:
        return Outcome(task, False, f"refused: {reply}")
    return Outcome(task, True, read.stdout.strip())


def prompt_command(server: Server, model: Model, task: Task) -> Outcome:
    command = [sys.executable, "-P", chat.__file__, model.url, model.name]
    return _outcome(task, hand_off(server, task, ["--prompt", "--", *command]))


def model_worker(server: Server, model: Model, task: Task) -> Outcome:
    return _outcome(task, hand_off(server, task, worker_flags(model)))


def worker_flags(model: Model) -> list[str]:
    flags = ["--model", model.name, "--model-url", model.url]
    for name, value in chat.OPTIONS.items():
        flags += ["--model-option", f"{name}={value}"]
    return flags


def hand_off(server: Server, task: Task, flags: list[str], **variables: str) -> dict[str, Any]:
    """Gives the handoff as it stands once `baton work` has had one delivery."""
    # A new agent each time, so that earlier failures cannot open its circuit breaker.
    agent = server.new_agent()
    id = server.send(task, agent)
    worker = server.run("work", "--as", agent, "--once", *flags, **variables)
    handoff = server.handoff(id)
    if not handoff.get("isFinal") and not handoff.get("openQuestion"):
        raise RigError(f"baton work left its handoff undone: {worker.stderr}")
    return handoff


def _outcome(task: Task, handoff: dict[str, Any]) -> Outcome:
    if handoff["state"] == "HANDOFF_STATE_COMPLETED":
        return Outcome(task, True, handoff["result"]["outputJson"])
    failures = handoff.get("failures", [])
    if any(failure.get("code") == "command_failed" for failure in failures):
        raise RigError(f"the model could not be asked: {failures[-1]['message']}")
    reason = handoff["reason"].removeprefix("EVENT_REASON_").lower()
    return Outcome(task, False, ": ".join([reason, *(f.get("message", "") for f in failures)]))


BASELINES = {
    "Three lines, with the schema": bare_prompt_with_schema,
    "Three lines, with the keys": bare_prompt_with_keys,
}
PROMPT = "`baton work --prompt`"
WORKER = "`baton work --model`"
WAYS: dict[str, Callable[[Server, Model, Task], Outcome]] = {
    **BASELINES,
    PROMPT: prompt_command,
    WORKER: model_worker,
}

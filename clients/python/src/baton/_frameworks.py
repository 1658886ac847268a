"""What the adapters of agent frameworks share: a conversation that a later run can replay."""

import hashlib
import itertools
import json
import threading
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from google.protobuf.json_format import MessageToDict
from pydantic import BaseModel, ValidationError

from baton import v1

from ._client import AsyncClient, Client
from ._envelope import SendOptions
from ._errors import DeniedError, HandoffError, InvalidRequestError, NeedsInputError, TaskError
from ._job import AsyncJob
from ._reading import decode
from ._writing import encode

Handler = Callable[[Any, AsyncJob], Awaitable[Any]]

# Set while an agent is served.
current: ContextVar["Replay | None"] = ContextVar("replay", default=None)
# The step under way. What happens inside counts for itself, because a replay skips it.
outer_step = ContextVar("step", default="")

# The failures that are about an answer, which would only be refused again.
_REJECTIONS = (v1.EVENT_REASON_REPAIRS_EXHAUSTED, v1.EVENT_REASON_REVIEW_SENT_BACK)


class _NotSavedError(Exception):
    pass


class Replay:
    """One run of a served agent. Its steps have the names that they had in earlier runs."""

    def __init__(self, job: AsyncJob) -> None:
        self.job = job
        self._names: set[str] = set()
        self._lock = threading.Lock()

    async def step(self, kind: str, what: Any, function: Callable[[], Awaitable[Any]]) -> Any:
        """Gives the saved JSON of an equal step, or calls the function and saves what it gives."""
        identity = json.dumps([outer_step.get(), what], sort_keys=True)
        digest = hashlib.sha256(identity.encode()).hexdigest()[:24]
        with self._lock:
            names = (f"{kind[:50]} {digest}-{number}" for number in itertools.count())
            name = next(name for name in names if name not in self._names)
            self._names.add(name)

        async def call() -> str:
            outer_step.set(name)
            return json.dumps(await function())

        try:
            return json.loads(await self.job.once(name, call, returns=str))
        except Exception:
            # If the framework tries again, a replay must find that result at its first try.
            self._names.discard(name)
            raise

    async def denial(self, tool: str, arguments: Any) -> str | None:
        """What the model reads if the call is not allowed.

        Ask inside the tool's step. An approval covers one call, so a run that finds the step
        unfinished is denied, and an approved tool runs at most once.
        """
        try:
            await self.job.authorize(tool, arguments)
        except (DeniedError, InvalidRequestError, ValueError) as error:
            return f"The call was refused: {error}"
        return None

    async def count(self, model: str, input_tokens: int, output_tokens: int) -> None:
        """It gives no key, because some providers give different responses the same id."""
        if input_tokens or output_tokens:
            await self.job.add_usage(
                model=model, input_tokens=input_tokens, output_tokens=output_tokens
            )

    async def converse(self, payload: Any, answer: Callable[[str], Awaitable[Any]]) -> Any:
        """Replays the saved turns, and adds one if the last answer was refused."""
        handoff = self.job.delivery.handoff
        repair = self.job.refusal.repair_text if self.job.refusal else ""
        text, _ = await self._turn(0, _prompt(payload, self.job.delivery))
        outer = current.set(self)
        try:
            for number in itertools.count(1):
                output = await answer(text)
                seen = await self.job.once(
                    f"answer {number}", lambda: len(handoff.failures), returns=int
                )
                since = handoff.failures[seen:]
                rejections = [it.message for it in since if it.reason in _REJECTIONS]
                text, is_new = await self._turn(number, repair or "\n".join(rejections))
                if not text:
                    return output
                if is_new:
                    repair = ""
        finally:
            current.reset(outer)

    async def _turn(self, number: int, text: str) -> tuple[str, bool]:
        """The saved text of a turn, or else this one, and whether it is this one."""
        is_new = False

        async def say() -> str:
            nonlocal is_new
            is_new = True
            if not text:
                raise _NotSavedError
            return text

        try:
            return await self.job.once(f"turn {number}", say, returns=str), is_new
        except _NotSavedError:
            return "", True


def unguarded(what: str) -> TaskError:
    message = f"Baton cannot authorize {what}"
    return TaskError(message, code="tool_not_guarded", retryable=False)


def _prompt(payload: Any, delivery: v1.Delivery) -> str:
    envelope, handoff = delivery.envelope, delivery.handoff
    contract = envelope.return_contract
    schema = delivery.bundled_output_schema_json or contract.output_schema_json
    state = delivery.transfer.state if delivery.transfer.HasField("state") else envelope.state
    parts = {
        "Task": MessageToDict(envelope.task),
        "Context": MessageToDict(envelope.context),
        "Work so far": MessageToDict(state),
        "The last step's result": MessageToDict(delivery.previous_result),
        "Questions and answers": [MessageToDict(turn) for turn in handoff.dialogue],
        "Earlier failures": [failure.message for failure in handoff.failures],
        "Acceptance criteria": list(contract.acceptance_criteria),
    }
    sections = [f"{title}:\n{encode(part)}" for title, part in parts.items() if part]
    if payload is not None:
        sections.append(f"Input:\n{encode(payload)}")
    if schema and not handoff.steps_left:
        sections.append(f"Answer with JSON that fits this schema:\n{schema}")
    return "\n\n".join(sections)


@cache
def _default_client() -> AsyncClient:
    return AsyncClient()


@dataclass
class Remote:
    """A Baton agent that a framework calls. Inside a served agent, what it gets are children."""

    to: str
    returns: Any
    client: Client | AsyncClient | AsyncJob | None
    options: SendOptions

    @property
    def tool_name(self) -> str:
        return self.to.replace(".", "_")

    @property
    def description(self) -> str:
        return f"Hands a task to the agent {self.to}."

    async def send(self, payload: Any, goal: str = "") -> str:
        options: SendOptions = {"goal": goal, **self.options} if goal else self.options
        output = await self._sender().send(self.to, payload, returns=self.returns, **options)
        return output if self.returns is str else encode(output)

    async def call(self, arguments: str, input_type: type[BaseModel]) -> str:
        """What the model reads: the output, or why there is none."""
        try:
            payload = decode(arguments or "{}", input_type)
        except (ValidationError, json.JSONDecodeError) as error:
            return f"The arguments are not valid: {error}"
        try:
            return await self.send(payload)
        except NeedsInputError as error:
            # A tool cannot be resumed, so the question must not stay open.
            await self._sender().handoff(error.status.id).cancel("its question went to a model")
            return f"Call again with the answer to this: {error.question}"
        except HandoffError as error:
            return f"There is no result: {error}"

    def _sender(self) -> AsyncClient | AsyncJob:
        if replay := current.get():
            return replay.job
        sender = self.client or _default_client()
        return sender._async if isinstance(sender, Client) else sender

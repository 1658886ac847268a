"""Runs an SDK agent as a worker's handler."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from agents import (
    Agent,
    ModelResponse,
    RunConfig,
    RunHooks,
    Runner,
    TResponseInputItem,
    UserError,
)
from google.protobuf.json_format import MessageToDict

from baton import v1

from .._job import AsyncJob
from .._lease import Lease
from .._writing import encode
from ._authorizing import authorized
from ._counting import count
from ._remote import current_job


@dataclass
class _Conversation(RunHooks[Any]):
    """It lasts for a lease, so that a repair goes on from the answer and repeats no tool call."""

    agent: Agent[Any]
    run_config: RunConfig | None
    items: list[TResponseInputItem] = field(default_factory=list)

    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        await count(response.usage, agent, self.run_config)


def agent_handler(
    agent: Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    max_turns: int = 10,
) -> Callable[[Any, AsyncJob], Awaitable[Any]]:
    """A handler for `baton.worker`. Baton authorizes the agent's tools, and counts its tokens."""
    # What cannot be authorized is refused now, and not at the first delivery.
    authorized(agent, {})
    conversations: WeakKeyDictionary[Lease, _Conversation] = WeakKeyDictionary()

    async def handle(payload: Any, job: AsyncJob) -> Any:
        first = _Conversation(authorized(agent, {}), run_config)
        conversation = conversations.setdefault(job._lease, first)
        text = job.refusal.repair_text if job.refusal else _prompt(payload, job.delivery)
        outer_job = current_job.set(job)
        try:
            result = await Runner.run(
                conversation.agent,
                [*conversation.items, {"role": "user", "content": text}],
                context=context,
                max_turns=max_turns,
                hooks=conversation,
                run_config=run_config,
            )
        finally:
            current_job.reset(outer_job)
        if result.interruptions:
            raise UserError("nobody can answer needs_approval here: use approval_required")
        conversation.agent, conversation.items = result.last_agent, result.to_input_list()
        return result.final_output

    return handle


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

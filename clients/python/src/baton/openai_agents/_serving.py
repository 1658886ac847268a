"""Runs an SDK agent as a worker's handler."""

from typing import Any

from agents import Agent, RunConfig, Runner, TResponseInputItem, UserError

from .._frameworks import Handler, Replay
from .._job import AsyncJob
from ._authorizing import authorized
from ._saving import saving


def agent_handler(
    agent: Agent[Any],
    *,
    context: Any = None,
    run_config: RunConfig | None = None,
    max_turns: int = 10,
) -> Handler:
    """A handler for `baton.worker`. Baton authorizes, counts and saves the agent's calls."""
    # What cannot be authorized is refused now, and not at the first delivery.
    authorized(agent, {})

    async def handle(payload: Any, job: AsyncJob) -> Any:
        speaker, config = authorized(agent, {}), saving(run_config or RunConfig())
        items: list[TResponseInputItem] = []

        async def answer(text: str) -> Any:
            nonlocal speaker, items
            result = await Runner.run(
                speaker,
                [*items, {"role": "user", "content": text}],
                context=context,
                max_turns=max_turns,
                run_config=config,
            )
            if result.interruptions:
                raise UserError("nobody can answer needs_approval here: use approval_required")
            speaker, items = result.last_agent, result.to_input_list()
            return result.final_output

        return await Replay(job).converse(payload, answer)

    return handle

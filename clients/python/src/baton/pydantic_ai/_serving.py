"""Runs an agent as a worker's handler."""

from functools import cache, wraps
from typing import Any

from pydantic_ai import Agent, ModelMessage, UsageLimits, UserError

from .._frameworks import Handler, Replay, current, unguarded
from .._job import AsyncJob
from ._models import SaveModelCalls
from ._refusing import native_tool_in, output_function_in
from ._tools import GuardTools


def agent_handler(
    agent: Agent[Any, Any], *, deps: Any = None, usage_limits: UsageLimits | None = None
) -> Handler:
    """A handler for `baton.worker`. Baton authorizes, counts and saves the agent's calls."""
    if not isinstance(agent, Agent):
        raise TypeError(f"agent_handler takes a pydantic_ai.Agent, not {type(agent).__name__}")
    native_tools = agent.root_capability.get_native_tools()
    if tool := native_tool_in(native_tools, {}) or output_function_in(agent.output_type):
        raise UserError(f"Baton cannot authorize {tool}")
    _guard_nested_agents()

    async def handle(payload: Any, job: AsyncJob) -> Any:
        replay = Replay(job)
        history: list[ModelMessage] = []

        async def answer(text: str) -> Any:
            result = await agent.run(
                text,
                message_history=history,
                deps=deps,
                usage_limits=usage_limits,
                capabilities=[SaveModelCalls(replay, is_nested=False), GuardTools(replay)],
            )
            history[:] = result.all_messages()
            return result.output

        return await replay.converse(payload, answer)

    return handle


@cache
def _guard_nested_agents() -> None:
    """A tool may run another agent, which inherits no hooks. Every run goes through `iter`."""
    original = Agent.iter

    @wraps(original)
    def guarded(agent: Agent[Any, Any], *args: Any, **options: Any) -> Any:
        given = options.get("capabilities") or []
        if (replay := current.get()) and not any(isinstance(it, GuardTools) for it in given):
            if function := output_function_in(options.get("output_type") or agent.output_type):
                raise unguarded(function)
            guards = [SaveModelCalls(replay, is_nested=True), GuardTools(replay)]
            options["capabilities"] = [*given, *guards]
        return original(agent, *args, **options)

    Agent.iter = guarded  # type: ignore[method-assign,assignment]

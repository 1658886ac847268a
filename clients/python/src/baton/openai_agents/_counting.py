"""Adds each model call to the usage of the handoff that is served."""

import copy
from typing import Any

from agents import Agent, FunctionTool, RunConfig, Usage
from agents.models import get_default_model
from agents.tool_context import ToolContext

from ._remote import current_job


async def count(usage: Usage, agent: Agent[Any], run_config: RunConfig | None) -> None:
    """It gives no key, because some providers give different responses the same id."""
    if (usage.input_tokens or usage.output_tokens) and (job := current_job.get()):
        model = (run_config and run_config.model) or agent.model or get_default_model()
        name = model if isinstance(model, str) else getattr(model, "model", type(model).__name__)
        await job.add_usage(
            model=str(name), input_tokens=usage.input_tokens, output_tokens=usage.output_tokens
        )


def count_inside(tool: FunctionTool, agent: Agent[Any]) -> None:
    """An agent that is a tool has a run of its own, which the outer run's hooks do not see."""
    invoke = tool.on_invoke_tool

    async def counting(outer: ToolContext[Any], arguments: str) -> Any:
        inner = copy.copy(outer)
        inner.usage = Usage()
        try:
            return await invoke(inner, arguments)
        finally:
            outer.usage.add(inner.usage)
            await count(inner.usage, agent, outer.run_config)

    tool.on_invoke_tool = counting

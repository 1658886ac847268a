"""Names models, and counts the tokens of an agent that is a tool."""

import copy
from typing import Any

from agents import Agent, FunctionTool, Usage
from agents.models import get_default_model
from agents.tool_context import ToolContext

from .._frameworks import current


def name_of(model: object) -> str:
    return model if isinstance(model, str) else str(getattr(model, "model", type(model).__name__))


def count_inside(tool: FunctionTool, agent: Agent[Any]) -> None:
    """An agent that is a tool has a run of its own, which is saved as one tool call."""
    invoke = tool.on_invoke_tool

    async def counting(outer: ToolContext[Any], arguments: str) -> Any:
        inner = copy.copy(outer)
        inner.usage = Usage()
        try:
            return await invoke(inner, arguments)
        finally:
            outer.usage.add(inner.usage)
            model = (outer.run_config and outer.run_config.model) or agent.model
            if replay := current.get():
                name, usage = name_of(model or get_default_model()), inner.usage
                await replay.count(name, usage.input_tokens, usage.output_tokens)

    tool.on_invoke_tool = counting

"""Copies an agent, so that Baton is asked before each tool call, and saves each call's result."""

import copy
import json
from contextlib import suppress
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Model,
    Tool,
    ToolOutputFileContent,
    ToolOutputImage,
    ToolOutputText,
    UserError,
)
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from pydantic_core import to_jsonable_python

from .._frameworks import current
from .._reading import decode
from ._counting import count_inside
from ._saving import saved

# By the original's id. The original is kept, so that its id is not used again.
Copies = dict[int, tuple[Agent[Any], Agent[Any]]]


def authorized(agent: Agent[Any], copies: Copies) -> Agent[Any]:
    """Refuses an agent with tools that could run unasked."""
    if id(agent) in copies:
        return copies[id(agent)][1]
    if agent.mcp_servers:
        raise UserError(f"Baton cannot authorize the MCP tools of {agent.name}")
    twin = agent.clone(tools=[_guarded_tool(tool) for tool in agent.tools])
    if isinstance(agent.model, Model):
        twin.model = saved(agent.model)
    copies[id(agent)] = (agent, twin)
    twin.handoffs = [_guarded_handoff(target, copies) for target in agent.handoffs]
    return twin


def _guarded_handoff(
    target: Agent[Any] | Handoff[Any, Any], copies: Copies
) -> Agent[Any] | Handoff[Any, Any]:
    if isinstance(target, Agent):
        return authorized(target, copies)

    async def invoke(context: Any, arguments: str) -> Agent[Any]:
        return authorized(await target.on_invoke_handoff(context, arguments), copies)

    twin = copy.copy(target)
    twin.on_invoke_handoff = invoke
    return twin


def _guarded_tool(tool: Tool) -> Tool:
    if not isinstance(tool, FunctionTool):
        raise UserError(f"Baton cannot authorize {tool.name}, which is no function tool")
    inner = getattr(tool, "_agent_instance", None)
    if inner and (inner.tools or inner.mcp_servers or inner.handoffs):
        raise UserError(f"Baton cannot authorize the tools inside {tool.name}")

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        if (replay := current.get()) is None:
            raise UserError(f"{tool.name} was called outside a handoff")
        try:
            parsed = decode(arguments or "{}")
        except ValueError as error:
            return f"The call was refused: {error}"
        outputs = []

        async def call() -> Any:
            if denial := await replay.denial(tool.qualified_name, parsed):
                return denial
            outputs.append(
                await invoke_function_tool(function_tool=own, context=context, arguments=arguments)
            )
            return _as_json(outputs[0])

        what = [tool.qualified_name, to_jsonable_python(parsed, fallback=repr)]
        output = await replay.step(f"tool {tool.name}", what, call)
        return outputs[0] if outputs else output

    own, twin = copy.copy(tool), copy.copy(tool)
    if inner:
        count_inside(own, inner)
    twin.on_invoke_tool = invoke
    # The time limit is for the tool, and not for whoever approves it.
    twin.timeout_seconds = None
    return twin


def _as_json(output: Any) -> Any:
    """JSON that the SDK shows to the model as it would the output."""
    rich = ToolOutputText | ToolOutputImage | ToolOutputFileContent
    parts = output if isinstance(output, list | tuple) else [output]
    if parts and all(isinstance(part, rich) for part in parts):
        return [part.model_dump(exclude_none=True) for part in parts]
    with suppress(TypeError, ValueError):
        if json.loads(json.dumps(output)) == output:
            return output
    return str(output)

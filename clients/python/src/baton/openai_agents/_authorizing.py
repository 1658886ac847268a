"""Copies an agent, so that Baton is asked before each of its tool calls."""

import copy
from typing import Any

from agents import (
    Agent,
    FunctionTool,
    Handoff,
    Tool,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    UserError,
)

from .._errors import DeniedError, InvalidRequestError
from .._reading import decode
from ._counting import count_inside
from ._remote import current_job

# By the original's id. The original is kept, so that its id is not used again.
Copies = dict[int, tuple[Agent[Any], Agent[Any]]]


def authorized(agent: Agent[Any], copies: Copies) -> Agent[Any]:
    """Refuses an agent with tools that could run unasked."""
    if id(agent) in copies:
        return copies[id(agent)][1]
    if agent.mcp_servers:
        raise UserError(f"Baton cannot authorize the MCP tools of {agent.name}")
    twin = agent.clone(tools=[_guarded_tool(tool) for tool in agent.tools])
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

    async def ask_baton(call: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        if (job := current_job.get()) is None:
            raise UserError(f"{tool.name} was called outside a handoff")
        try:
            arguments = decode(call.context.tool_arguments or "{}")
            await job.authorize(tool.qualified_name, arguments)
        except (DeniedError, InvalidRequestError, ValueError) as error:
            return ToolGuardrailFunctionOutput.reject_content(f"The call was refused: {error}")
        return ToolGuardrailFunctionOutput.allow()

    twin = copy.copy(tool)
    if inner:
        count_inside(twin, inner)
    # Last, so that a call which another guardrail stops is not counted.
    twin.tool_input_guardrails = [
        *(tool.tool_input_guardrails or []),
        ToolInputGuardrail(ask_baton),
    ]
    return twin

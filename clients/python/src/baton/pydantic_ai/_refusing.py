"""Finds what a model could set off without a tool call that Baton sees."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic_ai import NativeOutput, PromptedOutput, ToolOutput
from pydantic_ai.native_tools import AbstractNativeTool


def native_tool_in(tools: Iterable[object], settings: Mapping[str, Any]) -> str | None:
    for tool in tools:
        # A search among the agent's own tools runs none of them.
        if isinstance(tool, AbstractNativeTool) and tool.kind != "tool_search":
            return f"{tool.kind}, which the provider runs"
    body = settings.get("extra_body")
    for name, value in {**settings, **(body if isinstance(body, dict) else {})}.items():
        is_known = name in ("tools", "mcp_servers", "web_search_options")
        if value is not None and (is_known or name.endswith(("_native_tools", "_builtin_tools"))):
            return f"the tools in the setting {name}"
    return None


def output_function_in(output: Any) -> str | None:
    if isinstance(output, ToolOutput):
        return output_function_in(output.output)
    if isinstance(output, NativeOutput | PromptedOutput):
        return output_function_in(output.outputs)
    if isinstance(output, Sequence) and not isinstance(output, str):
        return next(filter(None, map(output_function_in, output)), None)
    if inspect.isroutine(output):
        return f"the output function {output.__name__}: make it a tool"
    return None

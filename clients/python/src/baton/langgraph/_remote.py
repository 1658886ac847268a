"""Makes a Baton agent look like a tool."""

import json
from typing import Any, Unpack

from langchain_core.tools import BaseTool, StructuredTool
from pydantic import BaseModel

from .._client import AsyncClient, Client
from .._envelope import SendOptions
from .._frameworks import Remote
from .._job import AsyncJob
from ._steps import blocking


def remote_tool(
    to: str,
    input_type: type[BaseModel],
    *,
    returns: Any = str,
    name: str | None = None,
    description: str = "",
    client: Client | AsyncClient | AsyncJob | None = None,
    **options: Unpack[SendOptions],
) -> BaseTool:
    """A tool whose arguments are a handoff's payload. The model reads the output, or why not."""
    remote = Remote(to, returns, client, options)

    async def call(**arguments: Any) -> str:
        return await remote.call(json.dumps(arguments, default=str), input_type)

    return StructuredTool(
        name=name or remote.tool_name,
        description=description or remote.description,
        args_schema=input_type.model_json_schema(),
        func=lambda **arguments: blocking(call(**arguments)),
        coroutine=call,
    )

"""Makes a Baton agent look like a tool."""

import json
from typing import Any, Unpack

from pydantic import BaseModel
from pydantic_ai import RunContext, Tool, ToolCallPart

from .._client import AsyncClient, Client
from .._envelope import SendOptions
from .._frameworks import Remote
from .._job import AsyncJob


def remote_tool(
    to: str,
    input_type: type[BaseModel],
    *,
    returns: Any = str,
    name: str | None = None,
    description: str = "",
    client: Client | AsyncClient | AsyncJob | None = None,
    **options: Unpack[SendOptions],
) -> Tool[Any]:
    """A tool whose arguments are a handoff's payload. The model reads the output, or why not."""
    remote = Remote(to, returns, client, options)

    async def call(context: RunContext[Any], /, **arguments: Any) -> str:
        return await remote.call(_exact(context, arguments), input_type)

    return Tool.from_schema(
        call,
        name=name or remote.tool_name,
        description=description or remote.description,
        json_schema=input_type.model_json_schema(),
        takes_ctx=True,
    )


def _exact(context: RunContext[Any], arguments: dict[str, Any]) -> str:
    """The model's own text, unless a hook changed the arguments. Parsing rounds long decimals."""
    for part in (part for message in reversed(context.messages) for part in message.parts):
        if isinstance(part, ToolCallPart) and part.tool_call_id == context.tool_call_id:
            if isinstance(part.args, str) and part.args_as_dict() == arguments:
                return part.args
            break
    return json.dumps(arguments, default=str)

"""Makes a Baton agent look like an SDK agent, or like a tool."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any, Unpack

from agents import (
    Agent,
    AgentHooks,
    AgentOutputSchemaBase,
    FunctionTool,
    Model,
    ModelResponse,
    Usage,
    UserError,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.strict_schema import ensure_strict_json_schema
from openai.types.responses import (
    Response,
    ResponseCompletedEvent,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic import BaseModel

from .._client import AsyncClient, Client
from .._envelope import SendOptions
from .._frameworks import Remote
from .._job import AsyncJob
from .._reading import decode
from .._schema import json_schema


def remote_tool(
    to: str,
    input_type: type[BaseModel],
    *,
    returns: Any = str,
    name: str | None = None,
    description: str = "",
    client: Client | AsyncClient | AsyncJob | None = None,
    **options: Unpack[SendOptions],
) -> FunctionTool:
    """A tool whose arguments are a handoff's payload. The model reads the output, or why not."""
    remote = Remote(to, returns, client, options)

    async def invoke(_: object, arguments: str) -> str:
        return await remote.call(arguments, input_type)

    return FunctionTool(
        name=name or remote.tool_name,
        description=description or remote.description,
        params_json_schema=ensure_strict_json_schema(input_type.model_json_schema()),
        on_invoke_tool=invoke,
    )


def remote_agent(
    to: str,
    *,
    returns: Any = str,
    description: str | None = None,
    client: Client | AsyncClient | AsyncJob | None = None,
    **options: Unpack[SendOptions],
) -> Agent[Any]:
    """A target for `handoff()`. Its input is the payload, and the last user message the goal."""
    return Agent(
        name=to,
        handoff_description=description,
        model=RemoteModel(Remote(to, returns, client, options)),
        output_type=None if returns is str else _ExactOutput(returns),
        hooks=_RefuseOtherModels(),
    )


class _RemoteMessage(ResponseOutputMessage):
    pass


class RemoteModel(Model):
    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> ModelResponse:
        items = [{"role": "user", "content": input}] if isinstance(input, str) else input
        text = await self._remote.send(_handoff_input(items, self._remote.to), _user_text(items))
        message = _RemoteMessage(
            id=FAKE_RESPONSES_ID,
            type="message",
            role="assistant",
            status="completed",
            content=[ResponseOutputText(type="output_text", text=text, annotations=[])],
        )
        return ModelResponse(output=[message], usage=Usage(), response_id=None)

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        output = (await self.get_response(*args, **kwargs)).output
        response = Response.model_construct(id=FAKE_RESPONSES_ID, status="completed")
        response.output = output
        yield ResponseCompletedEvent(
            type="response.completed", response=response, sequence_number=0
        )


class _RefuseOtherModels(AgentHooks[Any]):
    async def on_llm_end(self, context: Any, agent: Agent[Any], response: ModelResponse) -> None:
        if not any(isinstance(item, _RemoteMessage) for item in response.output):
            raise UserError(f"RunConfig.model answered in place of the remote agent {agent.name}")


@dataclass
class _ExactOutput(AgentOutputSchemaBase):
    """The SDK's own reader would round a long decimal."""

    kind: Any

    def is_plain_text(self) -> bool:
        return False

    def name(self) -> str:
        return str(getattr(self.kind, "__name__", self.kind))

    def json_schema(self) -> dict[str, Any]:
        return json_schema(self.kind)

    def is_strict_json_schema(self) -> bool:
        return False

    def validate_json(self, json_str: str) -> Any:
        return decode(json_str, self.kind)


def _handoff_input(items: list[dict[str, Any]], name: str) -> Any:
    """The arguments of the call that handed this turn to the named agent."""
    transfer, call_id = json.dumps({"assistant": name}), None
    for item in reversed(items):
        if item.get("role") == "user":
            break
        if call_id is None and item.get("output") == transfer:
            call_id = item.get("call_id")
        elif item.get("type") == "function_call" and item.get("call_id") == call_id:
            return decode(item["arguments"] or "{}") or None
    return None


def _user_text(items: list[dict[str, Any]]) -> str:
    content = next((item["content"] for item in reversed(items) if item.get("role") == "user"), "")
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)

"""Saves and counts each model call."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelResponse,
    ModelSettings,
    RunContext,
    SystemPromptPart,
    UserPromptPart,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import (
    CompletedStreamedResponse,
    Model,
    ModelRequestContext,
    ModelRequestParameters,
    StreamedResponse,
)
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_core import to_jsonable_python

from .._frameworks import Replay, unguarded
from ._refusing import native_tool_in


@dataclass
class SaveModelCalls(AbstractCapability[Any]):
    replay: Replay
    is_nested: bool

    def get_ordering(self) -> CapabilityOrdering:
        # A wrapper may skip those inside it, as the one for batches does.
        return CapabilityOrdering(position="outermost")

    def get_wrapper_model(self, model: Model) -> Model:
        return _SavedModel(model, self.replay, self.is_nested)


class _SavedModel(WrapperModel):
    def __init__(self, model: Model, replay: Replay, is_nested: bool) -> None:
        super().__init__(model)
        self._replay = replay
        self._is_nested = is_nested

    async def request(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
    ) -> ModelResponse:
        settings = {**(self.settings or {}), **(model_settings or {})}
        if tool := native_tool_in(model_request_parameters.native_tools, settings):
            raise unguarded(tool)
        return await self._saved(
            messages,
            lambda: self.wrapped.request(messages, model_settings, model_request_parameters),
        )

    @asynccontextmanager
    async def request_stream(
        self,
        messages: list[ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: ModelRequestParameters,
        run_context: RunContext[Any] | None = None,
    ) -> AsyncGenerator[StreamedResponse]:
        """Only a whole response can be saved, so the stream is made from one."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )

    async def compact_messages(
        self, request_context: ModelRequestContext, *, instructions: str | None = None
    ) -> ModelResponse:
        return await self._saved(
            request_context.messages,
            lambda: self.wrapped.compact_messages(request_context, instructions=instructions),
        )

    async def _saved(
        self, messages: list[ModelMessage], request: Callable[[], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        async def call() -> str:
            response = await request()
            name, usage = response.model_name or self.model_name, response.usage
            await self._replay.count(name, usage.input_tokens, usage.output_tokens)
            return ModelMessagesTypeAdapter.dump_json([response]).decode()

        # The served agent's calls come in one order. Nested agents may run side by side.
        what = _prompts(messages) if self._is_nested else None
        [response] = ModelMessagesTypeAdapter.validate_json(
            await self._replay.step("model", what, call)
        )
        assert isinstance(response, ModelResponse)
        return response


def _prompts(messages: list[ModelMessage]) -> Any:
    parts = (part for message in messages for part in message.parts)
    prompts = [it.content for it in parts if isinstance(it, UserPromptPart | SystemPromptPart)]
    instructions = [getattr(message, "instructions", None) for message in messages]
    return to_jsonable_python([prompts, instructions], bytes_mode="base64")

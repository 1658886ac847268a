"""Saves and counts each model call."""

import copy
from dataclasses import dataclass, replace
from typing import Any

from agents import Model, ModelProvider, ModelResponse, RunConfig
from agents.models import get_default_model
from agents.usage import deserialize_usage, serialize_usage
from openai._models import construct_type
from openai.types.responses import ResponseOutputItem

from .._frameworks import current, outer_step
from ._counting import name_of
from ._remote import RemoteModel


def saving(config: RunConfig) -> RunConfig:
    model = saved(config.model) if isinstance(config.model, Model) else config.model
    return replace(config, model=model, model_provider=_SavingProvider(config.model_provider))


def saved(model: Model, name: str | None = None) -> Model:
    """A copy, and no wrapper, since the SDK reads a model's defaults from its class."""
    if isinstance(model, RemoteModel):
        # What it sends is a child, which a later run finds.
        return model

    async def get_response(*args: Any, **kwargs: Any) -> ModelResponse:
        # An agent that is a tool is saved and counted with that tool's call.
        if (replay := current.get()) is None or outer_step.get():
            return await model.get_response(*args, **kwargs)

        async def call() -> Any:
            response = await model.get_response(*args, **kwargs)
            usage = response.usage
            await replay.count(name or name_of(model), usage.input_tokens, usage.output_tokens)
            items = [it.model_dump(mode="json", exclude_unset=True) for it in response.output]
            return [items, serialize_usage(usage), response.response_id]

        items, usage, response_id = await replay.step("model", None, call)
        # As the client reads a response: providers leave out fields that the types require.
        output: Any = construct_type(type_=list[ResponseOutputItem], value=items)
        return ModelResponse(output, deserialize_usage(usage), response_id)

    twin = copy.copy(model)
    twin.get_response = get_response  # type: ignore[method-assign]
    return twin


@dataclass
class _SavingProvider(ModelProvider):
    provider: ModelProvider

    def get_model(self, model_name: str | None) -> Model:
        return saved(self.provider.get_model(model_name), model_name or get_default_model())

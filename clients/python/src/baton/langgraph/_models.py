"""Saves and counts each call of a chat model."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, message_to_dict, messages_from_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool

from .._frameworks import Replay, current, unguarded
from ._steps import intercept, plain

# How providers mark a tool that the caller runs, where it has no type.
_OWN_TOOL_KEYS = {"input_schema", "parameters", "toolSpec", "cachePoint"}


def guard_models() -> None:
    intercept(BaseChatModel, "_generate_with_cache", "_agenerate_with_cache", _generate)
    should_stream = BaseChatModel._should_stream

    def unless_served(model: BaseChatModel, **options: Any) -> bool:
        # `stream` then falls back on `invoke`, which passes a run manager and is saved.
        is_direct = current.get() and "run_manager" not in options
        return not is_direct and should_stream(model, **options)

    BaseChatModel._should_stream = unless_served  # type: ignore[method-assign,assignment]
    for name in ("_chat_model_stream_v3", "_achat_model_stream_v3"):
        setattr(BaseChatModel, name, _refused_if_served(getattr(BaseChatModel, name)))


def _refused_if_served(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if current.get():
            raise unguarded("a model's stream_events: use invoke or stream")
        return method(*args, **kwargs)

    return call


async def _generate(
    replay: Replay,
    method: Callable[..., Awaitable[ChatResult]],
    model: BaseChatModel,
    messages: list[BaseMessage],
    stop: list[str] | None = None,
    run_manager: Any = None,
    **options: Any,
) -> ChatResult:
    _refuse_provider_tools(model._get_invocation_params(stop, **options))
    name = model._get_ls_params(stop, **options).get("ls_model_name") or type(model).__name__

    async def call() -> Any:
        result = await method(model, messages, stop=stop, run_manager=run_manager, **options)
        # Each of several choices carries the usage of the whole call.
        first = result.generations[0].message
        if usage := getattr(first, "usage_metadata", None):
            used = first.response_metadata.get("model_name") or name
            await replay.count(used, usage["input_tokens"], usage["output_tokens"])
        choices = [[message_to_dict(it.message), it.generation_info] for it in result.generations]
        return plain([choices, result.llm_output])

    # Nodes run side by side, so a call is known by what it says, and not by its turn.
    what = plain([name, [_said(message) for message in messages], stop, options])
    choices, output = await replay.step("model", what, call)
    generations = [
        ChatGeneration(message=messages_from_dict([message])[0], generation_info=info)
        for message, info in choices
    ]
    return ChatResult(generations=generations, llm_output=output)


def _said(message: BaseMessage) -> list[Any]:
    """Without ids, which LangGraph makes up anew in each run."""
    calls = [[call["name"], call["args"]] for call in getattr(message, "tool_calls", [])]
    return [message.type, message.name, message.content, calls]


def _refuse_provider_tools(parameters: dict[str, Any]) -> None:
    nested = (parameters.get(name) or {} for name in ("model_kwargs", "extra_body"))
    for settings in (parameters, *nested):
        for name in ("mcp_servers", "web_search_options"):
            if settings.get(name) not in (None, []):
                raise unguarded(f"the tools in the setting {name}")
        for tool in settings.get("tools") or []:
            if not _is_own(tool):
                kind = tool.get("type") or list(tool) if isinstance(tool, dict) else type(tool)
                raise unguarded(f"{kind}, which the provider may run")


def _is_own(tool: Any) -> bool:
    if not isinstance(tool, dict):
        return isinstance(tool, BaseTool) or callable(tool)
    if "type" in tool:
        return tool["type"] in ("function", "custom")
    keys = {key for key, value in tool.items() if value is not None}
    return bool(keys & _OWN_TOOL_KEYS) or keys == {"function_declarations"}

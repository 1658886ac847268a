"""Authorizes and saves each tool call."""

from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from .._errors import DeniedError
from .._frameworks import Replay, outer_step
from ._questions import answering, ask, question_in
from ._steps import intercept, plain

# The name of the tool that Baton has just allowed.
allowed = ContextVar("allowed", default="")
_SERIALIZER = JsonPlusSerializer()


def guard_tools() -> None:
    intercept(BaseTool, "run", "arun", _run)


def skips_the_guard(tool: BaseTool) -> bool:
    """Whether its class has a way in of its own, which need not lead to `run`."""
    classes = (it for it in type(tool).__mro__ if not it.__module__.startswith("langchain_core."))
    return any(vars(it).keys() & {"invoke", "ainvoke", "run", "arun"} for it in classes)


async def _run(
    replay: Replay,
    method: Callable[..., Awaitable[Any]],
    tool: BaseTool,
    tool_input: str | dict[str, Any],
    *args: Any,
    **options: Any,
) -> Any:
    given = tool._filter_injected_args(tool_input) if isinstance(tool_input, dict) else tool_input
    arguments, call_id = plain(given), options.get("tool_call_id")
    config = ensure_config(options.pop("config", None))
    answers: list[Any] = []
    first_step = ""

    async def call() -> list[Any]:
        if denial := await replay.denial(tool.name, arguments):
            return ["denied", denial]
        allowed.set(tool.name)
        # A tool starts again after its question, and is to find the calls that it made before.
        outer_step.set(first_step or outer_step.get())
        try:
            own = answering(config, answers)
            result = await method(tool, tool_input, *args, config=own, **options)
        except GraphInterrupt as error:
            return ["asked", [outer_step.get(), question_in(error.args[0][0])]]
        encoding, data = _SERIALIZER.dumps_typed(result)
        return ["returned", [encoding, b64encode(data).decode(), call_id]]

    while True:
        # With no call id, so that a call is found even if the model had to be asked again.
        kind, value = await replay.step(f"tool {tool.name}", [tool.name, arguments], call)
        if kind != "asked":
            break
        first_step, question = value
        answers.append(await replay.step("reply", question, partial(ask, replay.job, *question)))
    if kind == "returned":
        encoding, data, saved_id = value
        result = _SERIALIZER.loads_typed((encoding, b64decode(data)))
        _readdress(result, saved_id, call_id)
        return result
    if call_id is None:
        # A node's own code made this call, and would take a text for success.
        raise DeniedError(value)
    return ToolMessage(value, tool_call_id=call_id, name=tool.name, status="error")


def _readdress(result: Any, old_id: str | None, new_id: str | None) -> None:
    if isinstance(result, ToolMessage) and new_id and result.tool_call_id == old_id:
        result.tool_call_id = new_id
    elif isinstance(result, Command):
        _readdress(result.update, old_id, new_id)
    elif isinstance(result, dict | list):
        for part in result.values() if isinstance(result, dict) else result:
            _readdress(part, old_id, new_id)

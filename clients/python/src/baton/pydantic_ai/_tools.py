"""Authorizes and saves each tool call, and turns a deferred one into a question."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, TypeAdapter
from pydantic_ai import (
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    ModelRetry,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
    ToolReturn,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed, ToolFailedError, ToolRetryError
from pydantic_core import to_jsonable_python

from .._frameworks import Replay
from .._writing import encode

# In a list, because a dataclass takes no config.
_RETURNS = TypeAdapter(
    list[ToolReturn[Any]], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


@dataclass
class GuardTools(AbstractCapability[Any]):
    replay: Replay

    def get_ordering(self) -> CapabilityOrdering:
        # Baton is to see the arguments as other hooks have left them.
        return CapabilityOrdering(position="innermost")

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        outcome = await self.replay.step(
            f"tool {call.tool_name}", _identity(call), lambda: _outcome(handler(args))
        )
        return _result(*outcome)

    async def before_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
    ) -> dict[str, Any]:
        if denial := await self.replay.denial(call.tool_name, _plain(args)):
            raise ToolFailed(denial)
        return args

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults:
        job, results = self.replay.job, DeferredToolResults()
        for call in requests.approvals:
            question = f"May I call {_described(call)}? Answer yes, or say why not."
            answer = await job.ask(question)
            is_yes = answer.strip().rstrip(".!").lower() == "yes"
            results.approvals[call.tool_call_id] = is_yes or ToolDenied(answer)
        for call in requests.calls:
            if denial := await self._denial_if_external(ctx, call):
                results.calls[call.tool_call_id] = ToolFailed(denial)
                continue
            asked = requests.metadata.get(call.tool_call_id, {}).get("question")
            question = str(asked or f"What is the result of {_described(call)}?")
            results.calls[call.tool_call_id] = await job.ask(question)
        return results

    async def _denial_if_external(self, ctx: RunContext[Any], call: ToolCallPart) -> Any:
        """An external tool has no function, so no hook has seen its call."""
        tool = ctx.tool_manager.get_tool_def(call.tool_name) if ctx.tool_manager else None
        if tool and tool.kind != "external":
            return None
        return await self.replay.step(
            f"tool {call.tool_name}",
            _identity(call),
            lambda: self.replay.denial(call.tool_name, call.args_as_dict()),
        )


def _identity(call: ToolCallPart) -> Any:
    return [call.tool_name, _plain(call.args_as_dict())]


def _described(call: ToolCallPart) -> str:
    return f"{call.tool_name} with {encode(call.args_as_dict())}"


def _plain(value: Any) -> Any:
    return to_jsonable_python(value, bytes_mode="base64", fallback=repr)


async def _outcome(running: Awaitable[Any]) -> list[Any]:
    """An error that the run goes on from is an outcome too, which a replay must meet again."""
    try:
        result = await running
    except (ToolRetryError, ModelRetry) as error:
        return ["retry", _message(error)]
    except (ToolFailedError, ToolFailed) as error:
        return ["failed", _message(error)]
    except ApprovalRequired as error:
        return ["unapproved", _plain(error.metadata)]
    except CallDeferred as error:
        return ["deferred", [_plain(error.metadata), error.kind]]
    if isinstance(result, ToolReturn):
        return ["rich", _RETURNS.dump_json([result]).decode()]
    return ["plain", _RETURNS.dump_json([ToolReturn(result)]).decode()]


def _message(error: Exception) -> str:
    own = error if isinstance(error, ModelRetry | ToolFailed) else error.__cause__
    return str(own or error)


def _result(kind: str, value: Any) -> Any:
    match kind:
        case "retry":
            raise ModelRetry(value)
        case "failed":
            raise ToolFailed(value)
        case "unapproved":
            raise ApprovalRequired(value)
        case "deferred":
            raise CallDeferred(value[0], kind=value[1])
    [result] = _RETURNS.validate_json(value)
    return result if kind == "rich" else result.return_value

"""Plays the parts of a handler's children, its sender and its approvers."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any

from baton import v1

from .._client import AsyncClient
from .._errors import NeedsInputError
from .._handoff import AsyncHandoff
from .._reading import decode
from .._worker import Worker, worker

Answers = Iterable[str] | Callable[[str], str]
Approvals = Mapping[str, bool | Callable[[Any], bool]]

# So that a child which blocks need not hold up its siblings.
_CHILD_SLOTS = 4


def child(script: Any) -> Worker[..., Any]:
    """A script is a handler, an error to raise, or the output."""
    if isinstance(script, Worker):
        return script

    def fixed(_: Any) -> Any:
        if isinstance(script, BaseException):
            raise script
        return script

    return worker(concurrency=_CHILD_SLOTS)(script if callable(script) else fixed)


async def answer(handoff: AsyncHandoff[Any], answers: Answers) -> Any:
    """Gives the output, after answering each question on the way."""
    left = iter(() if callable(answers) else [answers] if isinstance(answers, str) else answers)
    while True:
        try:
            return await handoff.result()
        except NeedsInputError as asked:
            text = answers(asked.question) if callable(answers) else next(left, None)
            if text is None:
                asked.add_note(f"`answers` has none left for {asked.question!r}")
                raise
        await handoff.answer(text)


async def decide(admin: AsyncClient, handoff_id: str, approvals: Approvals) -> None:
    async with aclosing(admin.handoff(handoff_id).tree()) as items:
        async for item in items:
            if item.event.reason != v1.EVENT_REASON_APPROVAL_REQUESTED:
                continue
            call = item.event.content.tool_call
            if call.tool not in approvals:
                raise AssertionError(f"{call.tool!r} needs a decision, and `approvals` has none")
            verdict = approvals[call.tool]
            is_approved = verdict(decode(call.arguments_json)) if callable(verdict) else verdict
            await (admin.approve if is_approved else admin.deny)(call.approval_id)

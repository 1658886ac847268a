"""What a handler knows of its handoff, and can do with it."""

import asyncio
import copy
import hashlib
from collections import Counter
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from baton import v1

from ._errors import DeniedError, Stopped, text_of, word
from ._handoff import T
from ._lease import Lease
from ._loop import block_on, on_network_loop, until
from ._reading import decode
from ._sender import AsyncSender, Sender
from ._writing import encode

_DECISIONS = (v1.EVENT_REASON_APPROVAL_GRANTED, v1.EVENT_REASON_APPROVAL_DENIED)
# The server refuses a longer note.
_NOTE_BYTES = 16 * 1024


class Asked(Stopped):
    def __init__(self, question: str) -> None:
        self.question = question


class _Facts:
    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        self._lease = lease
        self.delivery = lease.delivery
        self.id = lease.delivery.handoff.id
        self.goal = lease.delivery.envelope.task.goal
        self.attempt = lease.delivery.handoff.attempt
        self.refusal = refusal

    def restore(self, kind: type[T] | None = None) -> T | None:
        """The last checkpoint, or None."""
        saved = self.delivery.handoff.checkpoint_json
        return decode(saved, kind or Any) if saved else None


class AsyncJob(_Facts, AsyncSender):
    """One run of an async handler. What it sends are children of its handoff."""

    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        super().__init__(lease, refusal)
        self._connection = lease.interruptible
        self._occurrences: Counter[bytes] = Counter()

    async def progress(self, note: str = "", fraction: float | None = None) -> None:
        """Tells the sender how far the work is, for as long as the history has room."""
        note = self._lease.secrets.clipped(note, _NOTE_BYTES)
        request = v1.ReportProgressRequest(note=note, fraction=fraction)
        await on_network_loop(self._lease.note(request))
        self._raise_if_stopped()

    async def checkpoint(self, value: Any) -> None:
        """Saves where a later run can resume, even if the worker is stopping."""
        await self._save(encode(value))

    async def ask(self, question: str) -> str:
        """Gives the sender's answer. Without one yet, the handler ends, and runs again with it."""
        dialogue = self.delivery.handoff.dialogue
        asked = {t.question_number for t in dialogue if not t.is_answer and text_of(t) == question}
        answers = [text_of(t) for t in dialogue if t.is_answer and t.question_number in asked]
        index = self._count(b"ask " + question.encode())
        if index >= len(answers):
            raise Asked(question)
        return answers[index]

    async def authorize(self, tool: str, arguments: Any = None, *, call_id: str = "") -> None:
        """Returns if the tool may be called, after any approval. Otherwise raises DeniedError."""
        text = self._lease.secrets.redacted(encode({} if arguments is None else arguments))
        call_id = call_id or self._stable_name(f"tool {tool} {text}".encode())
        request = v1.AuthorizeToolCallRequest(tool=tool, arguments_json=text, call_id=call_id)
        while (answer := await self.call(request)).decision == v1.TOOL_DECISION_PENDING_APPROVAL:
            await self._until_decided(answer.approval_id)
        if answer.decision != v1.TOOL_DECISION_ALLOW:
            raise DeniedError(answer.message, reason=word(v1.DenialReason, answer.denial_reason))

    async def sleep(self, seconds: float) -> None:
        """Pauses, and raises Stopped as soon as the work is to stop."""
        await on_network_loop(until(self._lease.stop, asyncio.sleep(seconds)))
        self._raise_if_stopped()

    async def _save(self, checkpoint: str) -> None:
        if self._lease.secrets.are_in(checkpoint):
            raise ValueError("the checkpoint holds the lease token or the end user's, a secret")
        request = v1.ReportProgressRequest(checkpoint_json=checkpoint)
        await on_network_loop(self._lease.report(request))
        self._raise_if_stopped()
        self.delivery.handoff.checkpoint_json = checkpoint

    def _raise_if_stopped(self) -> None:
        if self._lease.stop.is_set():
            raise Stopped

    async def _until_decided(self, approval_id: str) -> None:
        watcher = replace(self._lease.agent, stop=self._lease.stop)
        async with aclosing(watcher.events(self.id, self.delivery.handoff.last_sequence)) as events:
            async for event in events:
                if event.reason in _DECISIONS and event.content.approval_id == approval_id:
                    return
        raise Stopped

    def _default_key(self, envelope: v1.Envelope) -> str:
        timeless = copy.deepcopy(envelope)
        timeless.task.ClearField("due")
        return self._stable_name(timeless.SerializeToString(deterministic=True))

    def _stable_name(self, act: bytes) -> str:
        """The same in each run of the handler, so that a later run finds what an earlier did."""
        digest = hashlib.sha256(act).digest()[:16]
        return f"{digest.hex()}-{self._count(digest)}"

    def _count(self, act: bytes) -> int:
        self._occurrences[act] += 1
        return self._occurrences[act] - 1


class Job(_Facts, Sender):
    """The blocking form of AsyncJob, for a handler that is a plain function."""

    _async: AsyncJob

    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        super().__init__(lease, refusal)
        self._async = AsyncJob(lease, refusal)

    def progress(self, note: str = "", fraction: float | None = None) -> None:
        block_on(self._async.progress(note, fraction))

    def checkpoint(self, value: Any) -> None:
        block_on(self._async._save(encode(value)))

    def ask(self, question: str) -> str:
        return block_on(self._async.ask(question))

    def authorize(self, tool: str, arguments: Any = None, *, call_id: str = "") -> None:
        block_on(self._async.authorize(tool, arguments, call_id=call_id))

    def sleep(self, seconds: float) -> None:
        block_on(self._async.sleep(seconds))

"""What a handler knows of its handoff, and can do with it."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, NoReturn, Unpack, overload

from google.protobuf.message import Message

from baton import v1

from . import _amounts, _tools
from ._attachments import given_in
from ._endings import Asked, Waiting
from ._errors import DeniedError, Stopped
from ._file import File, collect, collecting, received_from
from ._handoff import T
from ._keys import Keys
from ._lease import Lease
from ._loop import block_on, network_loop, on_network_loop, until
from ._once import Once
from ._questions import answer_to
from ._reading import decode
from ._result import output_of
from ._routes import To, routes
from ._sender import AsyncSender, Sender
from ._sources import Origin
from ._terms import PolicyOptions, refuse_unknown, write_policy
from ._writing import encode

# The server refuses a longer note.
_NOTE_BYTES = 16 * 1024
_ENDS_THE_LEASE = (v1.TransferHandoffRequest, v1.ReleaseHandoffRequest, v1.SubmitResultRequest)


class _Facts:
    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        self._lease = lease
        self.id = lease.delivery.handoff.id
        self.goal = lease.delivery.envelope.task.goal
        self.attempt = lease.delivery.handoff.attempt
        self.refusal = refusal
        self._attached: list[File] = []

    @property
    def files(self) -> list[File]:
        """Those in its artifacts, its payload, the last step's result and the answers."""
        return given_in(self._lease.delivery, self._lease.origin)

    def previous(self, kind: type[T] | None = None) -> T | None:
        """The output of the step before this one, or None."""
        if not self._lease.delivery.HasField("previous_result"):
            return None
        with received_from(self._lease.origin):
            output: T = output_of(self._lease.delivery.previous_result, kind)
        return output

    def attach(self, file: File) -> None:
        """Adds a file to the result of this run, beside its output."""
        collect(file)
        self._attached.append(file)

    def stream(self, text: str) -> None:
        """Adds to the text that the sender reads as it is written. It never waits."""
        if not isinstance(text, str):
            raise TypeError(f"stream takes a string, not {type(text).__name__}")
        if self._lease.ended.is_set():
            raise Stopped
        self._lease.text.write(text)


class AsyncJob(_Facts, AsyncSender):
    """One run of an async handler. What it sends are children of its handoff."""

    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        super().__init__(lease, refusal)
        self._connection = lease.interruptible
        self._keys = Keys(lease.scopes)
        handoff = lease.delivery.handoff
        # The number of the checkpoint that an earlier run left, until this run replaces it.
        self._inherited = handoff.checkpoint_count if handoff.checkpoint_json else 0
        # A handler that has read it may skip work, and so count equal acts from another start.
        self._resumed_at = 0

    @property
    def delivery(self) -> v1.Delivery:
        """All that was delivered."""
        self._resumed_at = self._resumed_at or self._inherited
        return self._lease.delivery

    def restore(self, kind: type[T] | None = None) -> T | None:
        """The last checkpoint, or None."""
        saved = self.delivery.handoff.checkpoint_json
        with received_from(self._lease.origin):
            return decode(saved, kind or Any) if saved else None

    async def progress(self, note: str = "", fraction: float | None = None) -> None:
        """Tells the sender how far the work is, for as long as the history has room."""
        note = self._lease.secrets.clipped(note, _NOTE_BYTES)
        request = v1.ReportProgressRequest(note=note, fraction=fraction)
        await on_network_loop(self._lease.note(request))
        self._raise_if_stopped()

    async def checkpoint(self, value: Any) -> None:
        """Saves where a later run can resume, even if the worker is stopping."""
        await self._save(*_written(value))

    @overload
    async def once(
        self,
        name: str,
        function: Callable[[], Awaitable[T]],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    @overload
    async def once(
        self,
        name: str,
        function: Callable[[], T],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    async def once(
        self,
        name: str,
        function: Callable[[], Any],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> Any:
        """Gives the result that is saved under the name, or calls the function and saves that.

        `returns` is its type. With `at_most_once`, a call that began and saved nothing raises
        MayHaveRunError, and is not made again.
        """
        return await Once(self._lease, name, function, returns, at_most_once).run_async()

    async def ask(self, question: str, key: str | None = None) -> str:
        """Gives the sender's answer. Without one yet, the handler ends, and runs again with it."""
        if not isinstance(question, str) or not isinstance(key, str | None):
            raise TypeError("a question and its key must be strings")
        resumed_at = 0 if key else self._resumed_at
        key = key or self._keys.for_question(question)
        if (answer := answer_to(question, key, self._lease.delivery.handoff, resumed_at)) is None:
            self._lease.end_run(Asked(question, key))
        return answer

    async def authorize(
        self, tool: str, arguments: Any = None, *, call_id: str = "", hold: bool = True
    ) -> None:
        """Returns if the tool may be called, after any approval. Otherwise raises DeniedError.

        Without `hold`, a pending approval ends the handler, which runs again once it is decided.
        """
        text = self._lease.secrets.redacted(encode({} if arguments is None else arguments))
        may_be_another = not call_id and self._resumed_at
        call_id = call_id or self._keys.for_tool_call(tool, text)
        request = v1.AuthorizeToolCallRequest(tool=tool, arguments_json=text, call_id=call_id)
        try:
            await _tools.authorize(self._lease, request, hold)
        except DeniedError as error:
            if may_be_another and error.reason == "APPROVAL_USED":
                advice = "This run resumed from a checkpoint: give each equal call a `call_id`"
                error.args = (f"{error}. {advice}",)
            raise

    async def wait_for_children(self) -> None:
        """Returns if every child has ended. Otherwise the handler ends, and runs again then."""
        if (await self.call(v1.GetStatusRequest(handoff_id=self.id))).handoff.live_children:
            self._lease.end_run(Waiting(v1.WAIT_FOR_CHILDREN))

    async def transfer(
        self,
        to: To,
        payload: Any = None,
        *,
        reason: str = "",
        summary: str = "",
        **policy: Unpack[PolicyOptions],
    ) -> NoReturn:
        """Passes the work on, and ends the handler. The policy can only be narrowed."""
        await self._transfer(*_transfer_request(to, payload, reason, summary, policy))

    async def add_usage(
        self,
        *,
        model: str = "",
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_micros: int = 0,
        key: str | None = None,
    ) -> None:
        """Adds to what the run has consumed, even if the worker is stopping. A key counts once."""
        usage = v1.Usage(
            input_tokens=_amounts.count("input_tokens", input_tokens),
            output_tokens=_amounts.count("output_tokens", output_tokens),
            cost_micros=_amounts.money("cost_micros", cost_micros),
        )
        await self._lease.record(v1.AddUsageRequest(model=model, usage=usage, key=key or ""))

    async def sleep(self, seconds: float) -> None:
        """Pauses, and raises Stopped as soon as the work is to stop."""
        await on_network_loop(until(self._lease.stop, asyncio.sleep(seconds)))
        self._raise_if_stopped()

    async def call(self, request: Message) -> Any:
        if isinstance(request, _ENDS_THE_LEASE):
            # A cancellation would leave a gap in the text.
            flushing = until(self._lease.ended, self._lease.text.flush())
            await asyncio.shield(on_network_loop(flushing))
        if isinstance(request, (v1.SendHandoffRequest, *_ENDS_THE_LEASE)):
            self._lease.watch_now()
        return await super().call(request)

    async def _prepare(self, request: v1.SendHandoffRequest, files: Iterable[File]) -> None:
        self._lease.watch_now()
        await super()._prepare(request, files)

    async def _transfer(
        self, request: v1.TransferHandoffRequest, files: Collection[File]
    ) -> NoReturn:
        if self._lease.secrets.are_in(request.SerializeToString().decode(errors="replace")):
            raise ValueError("the transfer holds the lease token or the end user's, a secret")
        await self._lease.upload(files)
        await self.call(request)
        network_loop().call_soon_threadsafe(self._lease.end)
        raise Stopped

    async def _save(self, checkpoint: str, files: Collection[File]) -> None:
        if self._lease.secrets.are_in(checkpoint):
            raise ValueError("the checkpoint holds the lease token or the end user's, a secret")
        await self._lease.upload(files)
        request = v1.ReportProgressRequest(checkpoint_json=checkpoint)
        await on_network_loop(self._lease.report(request))
        self._raise_if_stopped()
        self._lease.delivery.handoff.checkpoint_json = checkpoint
        self._inherited = 0

    async def _upload(self, file: File) -> None:
        await self._lease.upload([file])

    def _origin(self) -> Origin:
        return self._lease.origin

    def _raise_if_stopped(self) -> None:
        if self._lease.stop.is_set():
            raise Stopped

    def _give_key(self, request: v1.SendHandoffRequest) -> None:
        request.idempotency_key = self._keys.for_send(request.envelope)
        request.resumed_at_checkpoint = self._resumed_at


class Job(_Facts, Sender):
    """The blocking form of AsyncJob, for a handler that is a plain function."""

    _async: AsyncJob

    def __init__(self, lease: Lease, refusal: v1.Refusal | None) -> None:
        super().__init__(lease, refusal)
        self._async = AsyncJob(lease, refusal)

    def _become_async(self) -> None:
        """A plain function has handed this job to a coroutine, which will await its methods."""
        job: Any = self
        self._async._attached = self._attached
        job.__dict__, job.__class__ = self._async.__dict__, AsyncJob

    @property
    def delivery(self) -> v1.Delivery:
        return self._async.delivery

    def restore(self, kind: type[T] | None = None) -> T | None:
        return self._async.restore(kind)

    def progress(self, note: str = "", fraction: float | None = None) -> None:
        block_on(self._async.progress(note, fraction))

    def checkpoint(self, value: Any) -> None:
        block_on(self._async._save(*_written(value)))

    @overload
    def once(
        self,
        name: str,
        function: Callable[[], Awaitable[T]],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    @overload
    def once(
        self,
        name: str,
        function: Callable[[], T],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    def once(
        self,
        name: str,
        function: Callable[[], Any],
        *,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> Any:
        return Once(self._lease, name, function, returns, at_most_once).run()

    def ask(self, question: str, key: str | None = None) -> str:
        return block_on(self._async.ask(question, key))

    def authorize(
        self, tool: str, arguments: Any = None, *, call_id: str = "", hold: bool = True
    ) -> None:
        block_on(self._async.authorize(tool, arguments, call_id=call_id, hold=hold))

    def wait_for_children(self) -> None:
        block_on(self._async.wait_for_children())

    def transfer(
        self,
        to: To,
        payload: Any = None,
        *,
        reason: str = "",
        summary: str = "",
        **policy: Unpack[PolicyOptions],
    ) -> NoReturn:
        block_on(self._async._transfer(*_transfer_request(to, payload, reason, summary, policy)))

    def add_usage(
        self,
        *,
        model: str = "",
        input_tokens: int = 0,
        output_tokens: int = 0,
        cost_micros: int = 0,
        key: str | None = None,
    ) -> None:
        adding = self._async.add_usage(
            model=model,
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cost_micros=cost_micros,
            key=key,
        )
        block_on(adding)

    def sleep(self, seconds: float) -> None:
        block_on(self._async.sleep(seconds))


def _transfer_request(
    to: To, payload: Any, reason: str, summary: str, policy: PolicyOptions
) -> tuple[v1.TransferHandoffRequest, Collection[File]]:
    refuse_unknown(policy, PolicyOptions)
    text, files = ("", ()) if payload is None else _written(payload)
    transfer = v1.Transfer(reason=reason, summary=summary, payload_json=text)
    request = v1.TransferHandoffRequest(routes=routes(to), transfer=transfer)
    write_policy(request.policy, policy)
    return request, files


def _written(value: Any) -> tuple[str, Collection[File]]:
    with collecting() as files:
        return encode(value), files.values()

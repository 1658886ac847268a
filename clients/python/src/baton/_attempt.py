"""One lease: runs the handler, and hands in what it gave or gives the work back."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Collection
from datetime import timedelta

from baton import v1

from ._endings import Asked, Waiting, decisive, is_childs_question, is_lasting
from ._errors import BatonError, InvalidRequestError, Stopped, TaskError
from ._file import File
from ._lease import Lease, log
from ._loop import until
from ._run import Run

MESSAGE_BYTES = 4000
# Work that came straight back would fill its history.
_SHORTEST_PAUSE = 0.1
# The server takes no more than a century.
_LONGEST_PAUSE = 100 * 365 * 24 * 3600


class Attempt:
    def __init__(self, lease: Lease, start: Callable[[v1.Refusal | None], Run]) -> None:
        self._lease = lease
        self._start = start
        self._id = lease.delivery.handoff.id
        self._is_at_most_once = lease.delivery.envelope.delivery.retry.at_most_once
        self.last_run: Run | None = None

    async def run(self, overdue: asyncio.Event) -> None:
        """Once the lease has ended or `overdue` is set, the handler is waited for no longer."""
        refusal = None
        while True:
            if refusal is not None and not await self._refresh():
                return None
            if self._lease.stop.is_set():
                return await self._give_back()
            self._lease.ending = None
            run = self.last_run = self._start(refusal)
            await until(overdue, self._while_held(run.ended))
            was_stopped = self._lease.stop.is_set()
            if run.outcome.done() and run.outcome.exception() is not None:
                # Its other tasks and threads are to begin nothing new.
                self._lease.stop.set()
            # A `once` that is still under way has been paid for.
            await until(overdue, self._while_held(self._lease.settled))
            await self._while_held(self._lease.text.flush)
            if self._lease.ended.is_set():
                return None
            if not run.outcome.done():
                return await self._give_back()
            if (raised := run.outcome.exception()) is not None:
                return await self._end_for(raised, was_stopped)
            submission = run.outcome.result()
            if submission.files and not await self._store(submission.files, overdue):
                return None
            submission.request.restarts_for_repair = not self._is_at_most_once
            if (refusal := await self._submit(submission.request)) is None:
                return None
            if self._is_at_most_once:
                return await self._fail(TaskError(refusal.repair_text, code="result_refused"))

    async def _refresh(self) -> bool:
        """Shows a repair what the run before it did. Says whether the lease still holds."""
        try:
            status = await self._lease.record(v1.GetStatusRequest(handoff_id=self._id))
        except Stopped:
            return False
        delivered = self._lease.delivery.handoff
        # The handler's parent span is the one that the delivery named.
        if delivered.HasField("trace"):
            status.handoff.trace.CopyFrom(delivered.trace)
        delivered.CopyFrom(status.handoff)
        return True

    async def _while_held(self, wait: Callable[[], Awaitable[None]]) -> None:
        await until(self._lease.ended, wait())

    async def _store(self, files: Collection[File], overdue: asyncio.Event) -> bool:
        """Says whether a result's files are stored. If not, the attempt has been ended."""

        async def upload() -> bool:
            await self._lease.upload(files)
            return True

        try:
            if await until(overdue, upload()):
                return True
        except Stopped:
            pass
        except Exception as error:
            # Another attempt would do the work again, and meet the same limit or the same mistake.
            is_passing = isinstance(error, BatonError) and error.reason == "INTERNAL"
            cause, retryable = (
                f"a file of the result cannot be uploaded: {error}",
                None if is_passing else False,
            )
            await self._fail(TaskError(cause, code="result_not_taken", retryable=retryable))
            return False
        await self._give_back()
        return False

    async def _end_for(self, raised: BaseException, was_stopped: bool) -> None:
        handoff = self._lease.delivery.handoff
        error = decisive(raised, handoff, self._is_at_most_once)
        if type(error) is Stopped:
            # The stop that a question or a wait brings about can get out before it does.
            error = self._lease.ending or error
        if isinstance(error, Asked):
            await self._ask(error.packet)
        elif isinstance(error, Waiting):
            await self._wait(error.wait_for)
        elif isinstance(error, Stopped) and was_stopped:
            await self._give_back()
        elif is_childs_question(error, handoff):
            await self._wait(v1.WAIT_FOR_ANSWER)
        elif isinstance(error, TaskError) and error.retry_after is not None:
            await self._put_off(error, error.retry_after)
        elif isinstance(error, TaskError):
            await self._submit(self._failure(error))
        else:
            trace = self._lease.secrets.redacted("".join(traceback.format_exception(error)))
            log.error("%s failed\n%s", self._id, trace.rstrip())
            retryable = False if is_lasting(error) else None
            cause, code = str(error) or repr(error), type(error).__name__
            await self._submit(self._failure(TaskError(cause, code=code, retryable=retryable)))

    async def _submit(self, submission: v1.SubmitResultRequest) -> v1.Refusal | None:
        """Gives the refusal, if the output is to be repaired."""
        content = submission.SerializeToString().decode(errors="replace")
        if self._lease.secrets.are_in(content):
            cause = "the output holds its lease token or the end user's, which is a secret"
            submission = self._failure(TaskError(cause, code="result_not_taken"))
        try:
            response = await self._lease.submit(submission)
        except InvalidRequestError as error:
            # The same output would be refused again.
            await self._fail(TaskError(str(error), code="result_not_taken", retryable=False))
            return None
        return response.refusal if response.state == v1.HANDOFF_STATE_WORKING else None

    async def _give_back(self) -> None:
        if self._lease.ended.is_set():
            return
        note = "the worker was stopped"
        if self._lease.was_stopped_at_approval and self._may_run_again():
            await self._release(v1.ReleaseHandoffRequest(note=note, wait_for=v1.WAIT_FOR_APPROVAL))
        elif self._is_at_most_once and self.last_run:
            await self._fail(TaskError(f"{note} during the work", code="worker_stopped"))
        else:
            await self._release(v1.ReleaseHandoffRequest(note=note))

    async def _ask(self, question: v1.ResultPacket) -> None:
        if self._may_run_again():
            await self._submit(v1.SubmitResultRequest(result=question))
        else:
            await self._refuse_to_wait()

    async def _wait(self, wait_for: "v1.WaitFor.ValueType") -> None:
        if self._may_run_again():
            await self._release(v1.ReleaseHandoffRequest(wait_for=wait_for))
        else:
            await self._refuse_to_wait()

    async def _refuse_to_wait(self) -> None:
        cause = "the work is at most once, and a wait would repeat a tool call outside `job.once`"
        await self._fail(TaskError(cause, code="cannot_wait"))

    def _may_run_again(self) -> bool:
        has_ended = self.last_run is not None and self.last_run.outcome.done()
        is_replayable = has_ended and not self._lease.scopes.has_unsaved_call()
        return is_replayable or not self._is_at_most_once

    async def _put_off(self, error: TaskError, seconds: float) -> None:
        note = self._lease.secrets.clipped(str(error), MESSAGE_BYTES)
        request = v1.ReleaseHandoffRequest(note=note, only_this_work=error.only_this_work)
        pause = min(max(seconds, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        request.retry_after.FromTimedelta(timedelta(seconds=pause))
        await self._release(request)

    async def _release(self, request: v1.ReleaseHandoffRequest) -> None:
        try:
            await self._lease.holder.call(request)
        except InvalidRequestError as error:
            # It has met a limit, such as that on questions, and would meet it again.
            await self._fail(TaskError(str(error), code="cannot_wait", retryable=False))

    async def _fail(self, error: TaskError) -> None:
        await self._lease.holder.call(self._failure(error))

    def _failure(self, error: TaskError) -> v1.SubmitResultRequest:
        failure = v1.TaskFailure(
            code=self._lease.secrets.redacted(error.code),
            message=self._lease.secrets.clipped(str(error), MESSAGE_BYTES),
            retryable=error.retryable,
        )
        packet = v1.ResultPacket(status=v1.RESULT_STATUS_FAILED, failure=failure)
        return v1.SubmitResultRequest(result=packet)

"""One lease: runs the handler, submits what it gave, and runs it again to repair that."""

import asyncio
import traceback
from collections.abc import Callable

from baton import v1

from ._errors import InvalidRequestError, Stopped, TaskError
from ._job import Asked
from ._lease import Lease, log
from ._loop import until
from ._run import Run

MESSAGE_BYTES = 4000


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
            # The offer was made before the attempt had its number.
            status = await self._lease.agent.call(v1.GetStatusRequest(handoff_id=self._id))
            delivered = self._lease.delivery.handoff
            # The handler's parent span is the one that the delivery named.
            if delivered.HasField("trace"):
                status.handoff.trace.CopyFrom(delivered.trace)
            delivered.CopyFrom(status.handoff)
            if self._lease.stop.is_set():
                return await self._give_back()
            run = self.last_run = self._start(refusal)
            await until(overdue, self._until_over(run))
            if self._lease.ended.is_set():
                return None
            submission = self._submission(run) if run.outcome.done() else None
            if submission is None:
                return await self._give_back()
            if (refusal := await self._submit(submission)) is None:
                return None
            if self._is_at_most_once:
                return await self._fail(TaskError(refusal.repair_text, code="result_refused"))

    async def _until_over(self, run: Run) -> None:
        await until(self._lease.ended, run.ended())

    def _submission(self, run: Run) -> v1.SubmitResultRequest | None:
        try:
            return run.outcome.result()
        except BaseException as raised:
            error = raised
        # A task group wraps what its tasks raise.
        if isinstance(error, BaseExceptionGroup):
            error = error.subgroup(lambda part: isinstance(part, Stopped)) or error
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
        if isinstance(error, Asked):
            packet = v1.ResultPacket(status=v1.RESULT_STATUS_NEEDS_INPUT, question=error.question)
            return v1.SubmitResultRequest(result=packet)
        if isinstance(error, Stopped) and self._lease.stop.is_set():
            return None
        if not isinstance(error, TaskError):
            trace = self._lease.secrets.redacted("".join(traceback.format_exception(error)))
            log.error("%s failed\n%s", self._id, trace.rstrip())
            error = TaskError(str(error) or repr(error), code=type(error).__name__)
        return self._failure(error)

    async def _submit(self, submission: v1.SubmitResultRequest) -> v1.Refusal | None:
        """Gives the refusal, if the output is to be repaired."""
        content = submission.SerializeToString().decode(errors="replace")
        if self._lease.secrets.are_in(content):
            cause = "the output holds its lease token or the end user's, which is a secret"
            submission = self._failure(TaskError(cause, code="result_not_taken"))
        try:
            response: v1.SubmitResultResponse = await self._lease.holder.call(submission)
        except InvalidRequestError as error:
            # The same output would be refused again.
            await self._fail(TaskError(str(error), code="result_not_taken", retryable=False))
            return None
        return response.refusal if response.state == v1.HANDOFF_STATE_WORKING else None

    async def _give_back(self) -> None:
        if self._lease.ended.is_set():
            return
        if self._is_at_most_once and self.last_run:
            cause = "the worker was stopped during the work"
            await self._fail(TaskError(cause, code="worker_stopped"))
        else:
            await self._lease.holder.call(v1.ReleaseHandoffRequest(note="the worker was stopped"))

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

"""Runs a user's function away from the network loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from typing import Any

from baton import v1

from . import _output, _tracing
from ._callables import body_of, innermost, resolved
from ._confinement import confined
from ._errors import Stopped
from ._file import received_from
from ._job import AsyncJob, Job
from ._lease import Lease
from ._loop import network_loop
from ._reading import adapter, decode
from ._run import Run
from ._sources import Origin


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        body = body_of(function)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError("a handler returns its output: report on the way with job.progress")
        self._is_async = inspect.iscoroutinefunction(body)
        self._parameters = [
            parameter
            for parameter in inspect.signature(function).parameters.values()
            if parameter.kind != parameter.KEYWORD_ONLY or parameter.default is parameter.empty
        ]
        by_name = any(parameter.kind == parameter.KEYWORD_ONLY for parameter in self._parameters)
        if len(self._parameters) not in (1, 2) or by_name:
            raise TypeError("a handler takes (payload) or (payload, job)")
        self._payload_type = resolved(self._parameters[0].annotation, innermost(function))
        # A type that Pydantic cannot read is refused now, and not at the first delivery.
        adapter(self._payload_type)

    def read_payload(self, delivery: v1.Delivery, origin: Origin) -> Any:
        text = delivery.transfer.payload_json or delivery.envelope.payload_json
        with received_from(origin):
            return decode(text or "null", self._payload_type)

    def start(
        self, lease: Lease, refusal: v1.Refusal | None, loop: asyncio.AbstractEventLoop
    ) -> Run:
        """An async function runs on `loop`, and a plain one on a thread of its own.

        An awaitable that a plain one returns moves to `loop`. The output is written where it was
        made, because that can run the user's serializers and iterators.
        """
        run = Run(loop if self._is_async else None)
        outcome, trace = run.outcome, lease.delivery.handoff.trace

        def call(job: Job | AsyncJob) -> Any:
            lease.scopes.enter_handler()
            arguments = (self.read_payload(lease.delivery, lease.origin), job)
            return self._function(*arguments[: len(self._parameters)])

        def hand_in(output: Any, job: Job | AsyncJob) -> None:
            outcome.set_result(_output.submission(output, job._attached, lease.delivery))

        def run_blocking() -> None:
            run.begin()
            try:
                # This thread can outlive its worker, and still start commands.
                with confined(), _tracing.within(trace), received_from(lease.origin):
                    if not inspect.isawaitable(output := call(job := Job(lease, refusal))):
                        return hand_in(output, job)
                    job._become_async()
                    run.loop = loop
                    asyncio.run_coroutine_threadsafe(run_async(job, lambda _: output), loop)
            except BaseException as error:
                outcome.set_exception(error)

        async def run_async(job: Job | AsyncJob, begin: Callable[[Job | AsyncJob], Any]) -> None:
            run.begin()
            waiting = asyncio.run_coroutine_threadsafe(lease.stop.wait(), network_loop())
            stopping = asyncio.wrap_future(waiting)
            stopping.add_done_callback(lambda _: run.task and run.task.cancel())
            try:
                with _tracing.within(trace), received_from(lease.origin):
                    output = begin(job)
                    while inspect.isawaitable(output):
                        output = await output
                    hand_in(output, job)
            except asyncio.CancelledError:
                outcome.set_exception(Stopped())
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                stopping.cancel()

        if self._is_async:
            asyncio.run_coroutine_threadsafe(run_async(AsyncJob(lease, refusal), call), loop)
        else:
            # A daemon, so that a handler which never returns cannot keep a stopped worker alive.
            threading.Thread(target=run_blocking, name="baton-handler", daemon=True).start()
        return run

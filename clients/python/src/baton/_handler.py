"""Runs a user's function away from the network loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, get_type_hints

from baton import v1

from . import _json, _tracing
from ._errors import Stopped
from ._job import AsyncJob, Job
from ._lease import Lease
from ._loop import network_loop


class Handler:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._parameters = list(inspect.signature(function).parameters)
        if len(self._parameters) not in (1, 2):
            raise TypeError("a handler takes (payload) or (payload, job)")
        hints = get_type_hints(function, include_extras=True)
        self._payload_type = hints.get(self._parameters[0], Any)
        # A type that Pydantic cannot read is refused now, and not at the first delivery.
        _json.adapter(self._payload_type)

    def read_payload(self, delivery: v1.Delivery) -> Any:
        text = delivery.transfer.payload_json or delivery.envelope.payload_json
        return _json.decode(text or "null", self._payload_type)

    def start(
        self, lease: Lease, refusal: v1.Refusal | None, loop: asyncio.AbstractEventLoop
    ) -> Future[Any]:
        """An async function runs on `loop`, and a plain one on a thread of its own."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def call(job: Job | AsyncJob) -> Any:
            arguments = (self.read_payload(lease.delivery), job)
            return self._function(*arguments[: len(self._parameters)])

        def run_blocking() -> None:
            try:
                with _tracing.within(lease.delivery.handoff.trace):
                    output = call(Job(lease, refusal))
                outcome.set_result(output)
            except BaseException as error:
                outcome.set_exception(error)

        async def run_async() -> None:
            task = asyncio.current_task()
            waiting = asyncio.run_coroutine_threadsafe(lease.stop.wait(), network_loop())
            stopping = asyncio.wrap_future(waiting)
            stopping.add_done_callback(lambda _: task and task.cancel())
            try:
                with _tracing.within(lease.delivery.handoff.trace):
                    output = await call(AsyncJob(lease, refusal))
                outcome.set_result(output)
            except asyncio.CancelledError:
                outcome.set_exception(Stopped())
            except BaseException as error:
                outcome.set_exception(error)
            finally:
                stopping.cancel()

        if inspect.iscoroutinefunction(self._function):
            asyncio.run_coroutine_threadsafe(run_async(), loop)
        else:
            # A daemon, so that a handler which never returns cannot keep a stopped worker alive.
            threading.Thread(target=run_blocking, name="baton-handler", daemon=True).start()
        return outcome

"""Runs a function unless its result is saved, and saves it."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NoReturn

from baton import v1

from . import _saving
from ._callables import body_of, return_type
from ._confinement import confined
from ._endings import leaves, says_nothing_happened
from ._errors import BatonError, InvalidRequestError, Stopped, TaskError
from ._file import File, collecting, received_from
from ._lease import Lease
from ._loop import block_on, done, network_loop, on_network_loop, until
from ._reading import adapter
from ._scopes import Scope
from ._writing import UnwritableError


class Once:
    def __init__(
        self, lease: Lease, name: str, function: Callable[[], Any], returns: Any, at_most_once: bool
    ) -> None:
        if not callable(function):
            raise TypeError("once takes a function, and not what a call gave: use a lambda")
        self._lease = lease
        self._scope = Scope(name)
        self._function = function
        self._kind = return_type(function) if returns is None else returns
        # A type that Pydantic cannot read is refused before anything is paid for.
        adapter(self._kind)
        self._is_at_most_once = at_most_once
        self._files: dict[str, File] = {}
        self._is_interrupted = False
        self._awaited: asyncio.Future[Any] | None = None

    def run(self) -> Any:
        with self._lease.kept(), self._lease.scopes.enter(self._scope):
            if not (text := block_on(self._begin())):
                try:
                    value = self._function()
                    if inspect.isawaitable(value):
                        value = asyncio.run(self._await(value))
                    text = self._written(value)
                except BaseException as error:
                    block_on(self._give_up(error))
                    raise
                block_on(self._save(text))
            return self._read(text)

    async def run_async(self) -> Any:
        """A cancellation reaches only the function, and never the calls that record it."""
        work = asyncio.create_task(self._work())
        ending: Future[object] = Future()
        work.add_done_callback(lambda _: ending.set_result(work.cancelled() or work.exception()))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            # A task group cancels this when another of its tasks asks or waits.
            if self._lease.stop.is_set() or self._lease.ending:
                await self._let_finish(ending)
            self._is_interrupted = True
            if self._awaited:
                self._awaited.cancel()
            await asyncio.wait([work])
            raise
        return work.result()

    async def _let_finish(self, ending: Future[object]) -> None:
        """What is under way has been paid for, so it may go on for as long as the lease does."""
        network_loop().call_soon_threadsafe(self._lease.stop.set)
        while not (ending.done() or self._lease.ended.is_set()):
            with suppress(asyncio.CancelledError):
                await on_network_loop(until(self._lease.ended, done(ending)))

    async def _work(self) -> Any:
        with self._lease.kept(), self._lease.scopes.enter(self._scope):
            if not (text := await self._begin()):
                if self._is_interrupted:
                    await self._withdraw()
                    raise asyncio.CancelledError
                try:
                    is_async = inspect.iscoroutinefunction(body_of(self._function))
                    value = self._function() if is_async else await _on_thread(self._function)
                    if inspect.isawaitable(value):
                        value = await self._await(value)
                    text = self._written(value)
                except BaseException as error:
                    await self._give_up(error)
                    raise
                await self._save(text)
            return self._read(text)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        self._awaited = asyncio.ensure_future(awaitable)
        if self._is_interrupted:
            self._awaited.cancel()
        return await self._awaited

    async def _begin(self) -> str:
        """Gives the saved result, or nothing if the function is to run."""
        if self._lease.stop.is_set():
            raise Stopped
        request = v1.BeginOnceRequest(name=self._scope.name, at_most_once=self._is_at_most_once)
        try:
            response: v1.BeginOnceResponse = await self._lease.record(request)
        except InvalidRequestError as error:
            raise self._not_saved(error) from None
        return response.value_json

    def _read(self, text: str) -> Any:
        with received_from(self._lease.origin):
            return _saving.read(self._scope.name, text, self._kind)

    def _written(self, value: Any) -> str:
        try:
            with collecting() as self._files:
                text = _saving.written(value, self._kind)
        except UnwritableError as error:
            raise self._not_saved(error) from None
        if self._lease.secrets.are_in(text):
            raise self._not_saved("it holds the lease token or the end user's, a secret")
        return text

    async def _save(self, text: str) -> None:
        try:
            await self._lease.upload(self._files.values())
        except (BatonError, OSError) as refusal:
            await self._refuse(refusal)
        try:
            await self._lease.record(v1.FinishOnceRequest(name=self._scope.name, value_json=text))
        except InvalidRequestError as refusal:
            await self._refuse(refusal)
        self._scope.is_saved = True

    async def _refuse(self, cause: Exception) -> NoReturn:
        error = self._not_saved(cause)
        await self._give_up(error)
        raise error from None

    async def _give_up(self, error: BaseException) -> None:
        if not self._is_at_most_once or all(map(self._did_nothing, leaves(error))):
            await self._withdraw()

    def _did_nothing(self, error: BaseException) -> bool:
        was_held_back = any(error is known for known in self._lease.authorize_errors)
        is_own = all(error is not inner for inner in self._scope.inner_errors)
        return (is_own and says_nothing_happened(error)) or (
            was_held_back and not self._scope.has_call
        )

    async def _withdraw(self) -> None:
        # The function's own error says more than one from here would.
        with suppress(Stopped, BatonError):
            await self._lease.record(v1.FinishOnceRequest(name=self._scope.name, withdraw=True))

    def _not_saved(self, cause: object) -> TaskError:
        message = f"the result of {self._scope.name!r} cannot be saved: {cause}"
        return TaskError(message, code="result_not_saved", retryable=False)


def _on_thread(function: Callable[[], Any]) -> Awaitable[Any]:
    """A pool would make calls that have begun wait their turn, and keep a stopped worker alive."""
    outcome: Future[Any] = Future()
    outcome.set_running_or_notify_cancel()

    def call() -> None:
        try:
            with confined():
                outcome.set_result(function())
        except StopIteration as error:
            # An asyncio future refuses this one, and would never end.
            outcome.set_exception(RuntimeError(f"the function raised {error!r}"))
        except BaseException as error:
            outcome.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[call], name="baton-once", daemon=True).start()
    return asyncio.wrap_future(outcome)

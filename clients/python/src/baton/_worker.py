"""Makes a function a receiver."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import Any, Generic, ParamSpec, TypeVar, overload

from ._client import AsyncClient, Client
from ._confinement import confined, variable
from ._exiting import exit_timer, guard_exit
from ._forking import is_import_by_pool, restored_in_forks
from ._handler import Handler
from ._lease import log
from ._loop import network_loop
from ._receiver import Receiver
from ._run import Run

P = ParamSpec("P")
R = TypeVar("R")

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Worker(Generic[P, R]):
    """What `@worker` makes. Calling it calls the function, as a unit test would."""

    def __init__(
        self,
        function: Callable[P, R],
        concurrency: int,
        lease: float | None,
        grace: float,
        instance: str | None = None,
        build: str | None = None,
    ) -> None:
        if concurrency < 1:
            raise ValueError("concurrency must be at least 1")
        self._function = function
        self._handler = Handler(function)
        self._concurrency = concurrency
        self._lease = lease
        self._grace = grace
        self._instance = instance
        self._build = build

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def run(self, client: Client | AsyncClient | None = None) -> None:
        """Works until SIGTERM or SIGINT, and then gives its work back. For the main thread."""
        # A handler can block the loop, or leave a thread or a task that `asyncio.run` waits for.
        timer = exit_timer()
        try:
            with restored_in_forks(_STOP_SIGNALS):
                asyncio.run(self._serve(client, _STOP_SIGNALS, timer.start))
        finally:
            timer.cancel()

    async def serve(self, client: Client | AsyncClient | None = None) -> None:
        """Works until it is cancelled, and then gives its work back. It leaves signals alone."""
        await self._serve(client, (), lambda: None)

    async def _serve(
        self,
        client: Client | AsyncClient | None,
        signals: tuple[signal.Signals, ...],
        on_stopped: Callable[[], None],
        make_receiver: Callable[..., Receiver] = Receiver,
    ) -> None:
        if is_import_by_pool():
            return
        async with AsyncExitStack() as cleanup:
            cleanup.enter_context(confined())
            client = client or await cleanup.enter_async_context(AsyncClient())
            connection = (client._async if isinstance(client, Client) else client)._connection
            loop = asyncio.get_running_loop()
            receiver = make_receiver(
                connection,
                self._handler,
                loop,
                self._concurrency,
                self._lease,
                self._grace,
                instance=variable("BATON_INSTANCE") if self._instance is None else self._instance,
                build=variable("BATON_BUILD") if self._build is None else self._build,
            )
            cleanup.callback(lambda: _leave_behind(list(receiver.running)))

            def stop(*_: object) -> None:
                network_loop().call_soon_threadsafe(receiver.stop.set)

            work = asyncio.run_coroutine_threadsafe(receiver.serve(), network_loop())
            work.add_done_callback(lambda _: on_stopped())
            serving = asyncio.wrap_future(work)
            # Not the loop's signal handlers, which a handler that blocks the loop would hold up.
            for number in signals:
                cleanup.callback(signal.signal, number, signal.signal(number, stop))
            try:
                await asyncio.shield(serving)
            except asyncio.CancelledError:
                stop()
                await serving
                raise


def _leave_behind(runs: list[Run]) -> None:
    if runs:
        log.warning("the worker has stopped, and %d of its handlers did not end", len(runs))
        for run in runs:
            run.drop()
        guard_exit(runs)


@overload
def worker(function: Callable[P, R], /) -> Worker[P, R]: ...
@overload
def worker(
    *,
    concurrency: int = 1,
    lease: float | None = None,
    grace: float = 5,
    instance: str | None = None,
    build: str | None = None,
) -> Callable[[Callable[P, R]], Worker[P, R]]: ...
def worker(
    function: Callable[..., Any] | None = None,
    /,
    *,
    concurrency: int = 1,
    lease: float | None = None,
    grace: float = 5,
    instance: str | None = None,
    build: str | None = None,
) -> Any:
    """Decorates a function of `(payload)` or `(payload, job)`, plain or async.

    `lease` is how many seconds a dead worker keeps its work, and `grace` how many a handler has to
    end once its lease is over or the worker is stopped. `instance` and `build` name this process
    and its version, by default as BATON_INSTANCE and BATON_BUILD do.
    """

    def decorate(function: Callable[P, R]) -> Worker[P, R]:
        return Worker(function, concurrency, lease, grace, instance, build)

    return decorate(function) if function else decorate

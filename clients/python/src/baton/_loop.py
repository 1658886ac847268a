"""The thread on which all calls and heartbeats run, so that no handler can hold them up."""

import asyncio
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Coroutine, Generator
from concurrent.futures import Future
from typing import Any, TypeVar

from ._forking import keep_grpc_out_of_forks

T = TypeVar("T")

_lock = threading.Lock()
_loop: asyncio.AbstractEventLoop | None = None
_loop_pid = 0


def network_loop() -> asyncio.AbstractEventLoop:
    global _loop, _loop_pid
    # A fork copies no thread, so a call would wait for ever.
    if _loop_pid not in (0, os.getpid()):
        raise RuntimeError("this process was forked after a call to Baton: use spawn instead")
    with _lock:
        if _loop is None:
            keep_grpc_out_of_forks()
            _loop, _loop_pid = asyncio.new_event_loop(), os.getpid()
            threading.Thread(target=_loop.run_forever, name="baton", daemon=True).start()
        return _loop


async def on_network_loop(work: Coroutine[Any, Any, T]) -> T:
    if asyncio.get_running_loop() is network_loop():
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, network_loop()))


def block_on(work: Coroutine[Any, Any, T]) -> T:
    future = asyncio.run_coroutine_threadsafe(work, network_loop())
    try:
        return future.result()
    finally:
        future.cancel()


async def done(future: Future[Any]) -> None:
    """Waits without cancelling it, and without raising what it raised, such as SystemExit."""
    loop, ended = asyncio.get_running_loop(), asyncio.Event()
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(ended.set))
    await ended.wait()


async def next_or_none(items: AsyncGenerator[T, None]) -> T | None:
    return await anext(items, None)


def iterate(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    # The loop closes an abandoned async generator, and with it the stream.
    while (item := block_on(next_or_none(items))) is not None:
        yield item


async def until(event: asyncio.Event, work: Awaitable[T]) -> T | None:
    """Gives the work's outcome, or cancels it and gives None once the event is set."""
    working, waiting = asyncio.ensure_future(work), asyncio.ensure_future(event.wait())
    try:
        if not event.is_set():
            await asyncio.wait([working, waiting], return_when=asyncio.FIRST_COMPLETED)
        return working.result() if working.done() else None
    finally:
        working.cancel()
        waiting.cancel()

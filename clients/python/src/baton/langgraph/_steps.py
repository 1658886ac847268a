"""Lets a node that LangGraph resumes find the calls that it has finished."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any

from langchain_core.runnables import ensure_config
from pydantic_core import to_jsonable_python

from .._frameworks import Replay, current
from .._job import AsyncJob


class GraphReplay(Replay):
    """After an interrupt a node starts again within the same run, where a name is used once."""

    def __init__(self, job: AsyncJob) -> None:
        super().__init__(job)
        self._finished: dict[str, list[Any]] = {}
        self._reached: Counter[str] = Counter()

    def resume(self) -> None:
        self._reached.clear()

    async def step(self, kind: str, what: Any, function: Callable[[], Awaitable[Any]]) -> Any:
        task = ensure_config().get("metadata", {}).get("langgraph_checkpoint_ns")
        key = json.dumps([task, kind, what], sort_keys=True)
        with self._lock:
            finished = self._finished.setdefault(key, [])
            if self._reached[key] < len(finished):
                self._reached[key] += 1
                return finished[self._reached[key] - 1]
        result = await super().step(kind, what, function)
        with self._lock:
            finished.append(result)
            self._reached[key] += 1
        return result


def plain(value: Any) -> Any:
    """JSON that is the same in every process, so with no object's address in it."""
    return to_jsonable_python(value, bytes_mode="base64", fallback=_name)


def _name(value: Any) -> str:
    return str(getattr(value, "__qualname__", type(value).__qualname__))


def blocking(work: Coroutine[Any, Any, Any]) -> Any:
    """On a loop of its own, since the caller may be holding up the graph's."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(copy_context().run, asyncio.run, work).result()


def intercept(
    owner: type, blocking_name: str, async_name: str, guard: Callable[..., Coroutine[Any, Any, Any]]
) -> None:
    """While an agent is served, two methods call `guard(replay, method, self, ...)` instead.

    A node is any function, so its models and tools cannot be found and wrapped beforehand. A
    callback would see their calls, but could not answer in their place.
    """
    blocking_method, async_method = getattr(owner, blocking_name), getattr(owner, async_name)

    async def on_thread(*args: Any, **kwargs: Any) -> Any:
        return await asyncio.to_thread(blocking_method, *args, **kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        if replay := current.get():
            return blocking(guard(replay, on_thread, *args, **kwargs))
        return blocking_method(*args, **kwargs)

    async def acall(*args: Any, **kwargs: Any) -> Any:
        if replay := current.get():
            return await guard(replay, async_method, *args, **kwargs)
        return await async_method(*args, **kwargs)

    setattr(owner, blocking_name, call)
    setattr(owner, async_name, acall)

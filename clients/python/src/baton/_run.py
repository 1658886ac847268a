"""One call of a handler, on a thread or in a task."""

import asyncio
import sys
import threading
import traceback
from concurrent.futures import Future
from types import FrameType
from typing import Any

from ._loop import done
from ._output import Submission


class Run:
    def __init__(self, loop: asyncio.AbstractEventLoop | None) -> None:
        # A plain handler has no loop and no task.
        self.loop = loop
        self.task: asyncio.Task[Any] | None = None
        self.thread_id = 0
        self.outcome: Future[Submission] = Future()
        self.outcome.set_running_or_notify_cancel()

    def begin(self) -> None:
        """The handler's own thread or task calls this."""
        self.thread_id = threading.get_ident()
        self.task = asyncio.current_task() if self.loop else None

    async def ended(self) -> None:
        await done(self.outcome)

    def stack(self) -> str:
        """Where the handler is now."""
        step: Any = self.task and self.task.get_coro()
        frames: list[FrameType] = []
        if step and not step.cr_running:
            while frame := getattr(step, "cr_frame", None):
                frames.append(frame)
                step = step.cr_await
        elif frame := sys._current_frames().get(self.thread_id):
            frames = [outer for outer, _ in traceback.walk_stack(frame)][::-1]
        summary = traceback.StackSummary.extract((frame, frame.f_lineno) for frame in frames)
        return "".join(summary.format()).rstrip()

    def drop(self) -> None:
        """Ends a task that ignores cancellation, which `asyncio.run` would wait for for ever.

        Only the task's own loop may call this.
        """
        if self.task and (coroutine := self.task.get_coro()):
            coroutine.close()
            self.task.cancel()

"""A private server, and one handoff's run against it."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from typing import Any, Self, Unpack, get_args, get_origin

from baton import v1

from .._callables import innermost, return_type
from .._client import Client
from .._envelope import SendOptions
from .._errors import ConflictError
from .._loop import block_on
from .._result import Result
from .._routes import names
from .._worker import Worker, worker
from . import _script
from ._crashing import Crashes
from ._process import serving


class RunOptions(SendOptions, total=False):
    agent: str
    returns: Any
    children: Mapping[str, Any]
    answers: _script.Answers
    approvals: _script.Approvals
    crash_after: str


class Server:
    """Starts `BATON_BIN`, the wheel's binary, or `baton` on PATH. `flags` are for `baton serve`."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._clients: dict[str, Client] = {}
        self._running: set[Crashes] = set()
        self._cleanup = ExitStack()
        self.address, token = self._cleanup.enter_context(serving(flags))
        self.admin = self._connect(token)

    def client(self, agent: str = "sender", *, capabilities: Sequence[str] = ()) -> Client:
        """A client of that agent, which is registered at the first call."""
        if agent not in self._clients:
            new = v1.Agent(name=agent, capabilities=names(capabilities))
            token = self.admin.call(v1.CreateAgentRequest(agent=new)).secret
            self._clients[agent] = self._connect(token)
        return self._clients[agent]

    def run(
        self, handler: Callable[..., Any], payload: Any = None, **options: Unpack[RunOptions]
    ) -> Any:
        """Serves the handler for one send, and gives its output or raises as `send` does."""
        return asyncio.run(self.arun(handler, payload, **options))

    async def arun(
        self, handler: Callable[..., Any], payload: Any = None, **options: Unpack[RunOptions]
    ) -> Any:
        """As `run`, with async handlers on the caller's event loop."""
        tested = handler if isinstance(handler, Worker) else worker(handler)
        agent, children = options.pop("agent", "handler"), options.pop("children", {})
        answers, approvals = options.pop("answers", ()), options.pop("approvals", {})
        returns = options.pop("returns") if "returns" in options else _output_type(tested)
        crashes = Crashes(options.pop("crash_after", None))
        send: dict[str, Any] = {"goal": "Test", "timeout": 30, "backoff": 0.001, **options}
        if approvals:
            send["tools"] = {*names(send.get("tools", ())), *approvals}
            send["needs_approval"] = {*names(send.get("needs_approval", ())), *approvals}

        async with AsyncExitStack() as cleanup:
            tasks: list[asyncio.Task[Any]] = []
            cleanup.push_async_callback(_cancel, tasks)
            self._running.add(crashes)
            cleanup.callback(self._running.discard, crashes)
            for name, script in children.items():
                tasks.append(asyncio.create_task(_script.child(script).serve(self.client(name))))
            working = tested._serve(self.client(agent), (), lambda: None, crashes.receiver)
            tasks.append(asyncio.create_task(working))
            handoff = await self.client()._async.start(agent, payload, returns=returns, **send)
            # Work that is left open would go to the next run's handler.
            cleanup.push_async_callback(_call_off, handoff.cancel)
            deciding = _script.decide(self.admin._async, handoff.id, approvals)
            output = asyncio.create_task(_script.answer(handoff, answers))
            tasks += [asyncio.create_task(deciding), output]
            for task in asyncio.as_completed(tasks):
                await task
                if output.done():
                    break
        if crashes.after is not None:
            raise AssertionError(f"nothing crashed: no `once` named {crashes.after!r} was saved")
        return output.result()

    def crash(self) -> None:
        """Ends the work of the handlers under test as if their process had died.

        Call it from a scripted child, or from a fake that the handler calls. The handler's next
        call on its job raises Stopped, and it runs again in a new attempt.
        """
        for crashes in list(self._running):
            block_on(crashes.crash())

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self, token: str) -> Client:
        # Each empty value keeps a variable of the environment out.
        client = Client(
            self.address,
            token=token,
            agent="",
            namespace="",
            ca_cert="",
            client_cert="",
            client_key="",
        )
        return self._cleanup.enter_context(client)


def _output_type(tested: Worker[..., Any]) -> Any:
    """What the handler's return annotation says of its output, if it says one thing."""
    kind = return_type(innermost(tested._function))
    if get_origin(kind) is Result:
        [kind] = get_args(kind)
    parts = [get_origin(part) or part for part in (kind, *get_args(kind))]
    return None if kind is Any or Result in parts or v1.ResultPacket in parts else kind


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def _call_off(cancel: Callable[[], Any]) -> None:
    with suppress(ConflictError):
        await cancel()

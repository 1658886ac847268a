"""Writes the messages of a call that streams its request."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

import grpc


async def reply_to(call: Any, messages: AsyncGenerator[Any, None], silence: float) -> Any:
    """Given an iterator, gRPC would swallow its errors, such as that of a file which changed."""
    writing = asyncio.create_task(_write(call, messages, silence))
    # A write that fails after the server's refusal would replace that with an error of gRPC's own.
    call.add_done_callback(lambda _: writing.cancel())
    try:
        await asyncio.wait([writing])
        if not writing.cancelled():
            writing.result()
        elif call.cancelled():
            # A write that timed out has cancelled the call.
            raise TimeoutError
        async with asyncio.timeout(silence):
            return await call
    finally:
        writing.cancel()
        call.cancel()


async def _write(call: Any, messages: AsyncGenerator[Any, None], silence: float) -> None:
    # The reply says why the call ended early, and a failed write does not.
    with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
        async with aclosing(messages):
            async for message in messages:
                async with asyncio.timeout(silence):
                    await call.write(message)
        async with asyncio.timeout(silence):
            await call.done_writing()

"""Serves an ASGI application in the test's own event loop."""

import asyncio
import socket
from contextlib import asynccontextmanager, nullcontext

import uvicorn


class QuietServer(uvicorn.Server):
    def capture_signals(self):
        return nullcontext()


@asynccontextmanager
async def serving(make_app):
    """Gives the URL of `make_app(url)`. Calls queue on the socket until the server has started."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            make_app(url), lifespan="off", log_level="critical", timeout_graceful_shutdown=0.1
        )
        server = QuietServer(config)
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield url
        finally:
            # `should_exit` would also end the event streams of every later server in this process.
            running.cancel()
            await asyncio.wait([running])
            if server.started:
                await server.shutdown()

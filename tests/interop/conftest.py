import os
from contextlib import AsyncExitStack

import pytest

pytest.register_assert_rewrite("support")

from support.a2a_client import connected  # noqa: E402
from support.server import Server  # noqa: E402


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def no_settings_from_outside(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("BATON_", "OPENAI_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def flags():
    return []


@pytest.fixture
async def server(tmp_path, flags, no_settings_from_outside):
    server = Server(tmp_path / "data", flags)
    yield server
    server.kill()
    await server.door.aclose()


@pytest.fixture
def sender(server):
    return server.agent("sender")


@pytest.fixture
def analyst(server):
    return server.agent("analyst", "--capability", "log_analysis")


@pytest.fixture(params=["JSONRPC", "HTTP+JSON", "GRPC"])
def binding(request):
    return request.param


@pytest.fixture
async def connect(binding):
    async with AsyncExitStack() as stack:
        yield lambda *arguments: stack.enter_async_context(connected(binding, *arguments))


@pytest.fixture
async def caller(connect, sender, analyst):
    """The sender's A2A client for the analyst, on each binding in turn."""
    return await connect(analyst, sender.token)

import os
import re
from contextlib import AsyncExitStack

import pytest

pytest.register_assert_rewrite("support")

from support.server import Server, new_database  # noqa: E402

# These run in an environment of their own, and only when they are named.
collect_ignore = ["v03"]
ABOUT_REPEATS_OR_CRASHES = re.compile("_repeat|_again_|after_a_kill|a_new_gateway|in_an_outage")


def pytest_configure(config):
    config.addinivalue_line("markers", "postgres: scripts/test-interop runs it on both databases")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks one case of each test about repeats or crashes, since new databases take time."""
    cases = {(item.path, item.originalname): item for item in items}
    for (_, name), item in cases.items():
        if ABOUT_REPEATS_OR_CRASHES.search(name):
            item.add_marker("postgres")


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
def storage_flags(tmp_path):
    """Under scripts/with-postgres, each test has a database of its own there."""
    with new_database() as url:
        yield ["--database", url, "--files", tmp_path / "files"] if url else []


@pytest.fixture
async def server(tmp_path, flags, storage_flags, no_settings_from_outside):
    server = Server(tmp_path / "data", [*storage_flags, *flags])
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
    # It needs a2a-sdk 1.x, and the tests in v03 load this file too.
    from support.a2a_client import connected

    async with AsyncExitStack() as stack:
        yield lambda *arguments: stack.enter_async_context(connected(binding, *arguments))


@pytest.fixture
async def caller(connect, sender, analyst):
    """The sender's A2A client for the analyst, on each binding in turn."""
    return await connect(analyst, sender.token)

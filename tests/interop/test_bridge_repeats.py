"""When the bridge sends work to an a2a-sdk server again, and when it must not."""

import asyncio

import pytest
from starlette.responses import PlainTextResponse

from support.bridge import Bridge, progress
from support.remote_agent import RemoteAgent
from support.server import output_of, packet
from support.web import serving

AT_MOST_ONCE = packet("Refund the order", delivery={"retry": {"at_most_once": True}})
on_both_bindings = pytest.mark.parametrize("binding", ["JSONRPC", "HTTP+JSON"])


class Proxy:
    """Stands before an agent that is polled, so that each call can be made to fail."""

    def __init__(self, binding):
        self.binding, self.agents = binding, []
        self.drops_replies = self.has_no_route = False
        self.refusals = asyncio.Queue()

    def app(self, url):
        self.url = url
        self.replace_agent()
        return self

    def replace_agent(self):
        """The new one knows no task."""
        self.agent = RemoteAgent(self.binding, streaming=False)
        self.agents.append(self.agent)
        self.behind = self.agent.app(self.url)

    async def __call__(self, scope, receive, send):
        if self.has_no_route:
            await PlainTextResponse("Not Found", 404)(scope, receive, send)
            self.refusals.put_nowait(scope["path"])
        elif self.drops_replies and scope["method"] == "POST":
            await self.behind(scope, receive, lambda _: asyncio.sleep(0))
            while (await receive())["type"] != "http.disconnect":
                pass
        else:
            await self.behind(scope, receive, send)


@pytest.fixture
def binding():
    return "JSONRPC"


@pytest.fixture
async def proxy(binding):
    proxy = Proxy(binding)
    async with serving(proxy.app):
        yield proxy
        for agent in proxy.agents:
            await agent.handler.aclose()


@pytest.fixture(autouse=True)
async def bridge(proxy, analyst):
    bridge = Bridge(proxy.url, analyst)
    yield bridge
    bridge.kill()


async def crash_before_the_reply(proxy, bridge, sender, analyst, body):
    proxy.drops_replies = True
    id = await sender.send(analyst, body)
    async with proxy.agent.turn() as turn:
        bridge.kill()
        await turn.finish("Lost")
    proxy.drops_replies = False
    bridge.start()
    return id


async def test_at_most_once_work_is_not_sent_again_after_a_crash(proxy, bridge, sender, analyst):
    id = await crash_before_the_reply(proxy, bridge, sender, analyst, AT_MOST_ONCE)
    assert (await sender.outcome(id))["status"] == "failed"
    assert proxy.agent.turns.empty()


async def test_other_work_is_sent_again_after_a_crash(proxy, bridge, sender, analyst):
    id = await crash_before_the_reply(proxy, bridge, sender, analyst, packet())
    async with proxy.agent.turn() as turn:
        await turn.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"


async def test_at_most_once_work_is_not_sent_again_after_a_stop(proxy, bridge, sender, analyst):
    proxy.drops_replies = True
    id = await sender.send(analyst, AT_MOST_ONCE)
    async with proxy.agent.turn():
        bridge.process.terminate()
        await asyncio.to_thread(bridge.process.wait)
    proxy.drops_replies = False
    bridge.start()
    assert (await sender.outcome(id))["status"] == "failed"
    assert proxy.agent.turns.empty()


@on_both_bindings
async def test_a_bare_404_is_an_outage(proxy, sender, analyst):
    id = await sender.send(analyst)
    async with proxy.agent.turn() as turn:
        await progress(turn, sender, id, "halfway")
        proxy.has_no_route = True
        for _ in range(2):
            await asyncio.wait_for(proxy.refusals.get(), 20)
        proxy.has_no_route = False
        await turn.finish("Three")
    done = await sender.outcome(id)
    assert (output_of(done), done["attempt"]) == ("Three", 1)
    assert proxy.agent.turns.empty()


@on_both_bindings
async def test_a_task_that_the_agent_forgot_is_sent_again(proxy, sender, analyst):
    id = await sender.send(analyst)
    async with proxy.agent.turn() as first:
        await progress(first, sender, id, "halfway")
        proxy.replace_agent()
    async with proxy.agent.turn() as second:
        await second.finish("Three")
    assert output_of(await sender.outcome(id)) == "Three"


async def test_at_most_once_work_that_the_agent_forgot_fails(proxy, sender, analyst):
    id = await sender.send(analyst, AT_MOST_ONCE)
    async with proxy.agent.turn() as turn:
        await progress(turn, sender, id, "halfway")
        proxy.replace_agent()
    assert (await sender.outcome(id))["status"] == "failed"
    assert proxy.agent.turns.empty()

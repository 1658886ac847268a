"""An a2a-sdk server whose agent is played by the test, one turn at a time."""

import asyncio
from contextlib import asynccontextmanager

from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette


class Turn(TaskUpdater):
    def __init__(self, context, queue):
        super().__init__(queue, context.task_id, context.context_id)
        self.message, self.headers = context.message, context.call_context.state["headers"]
        self.over = asyncio.Event()

    def saying(self, text):
        return self.new_agent_message([types.Part(text=text)])

    async def finish(self, part):
        await self.add_artifact([types.Part(text=part) if isinstance(part, str) else part])
        await self.complete()


class RemoteAgent(AgentExecutor):
    def __init__(self, binding, streaming):
        self.binding, self.streaming = binding, streaming
        self.turns, self.cancels = asyncio.Queue(), asyncio.Queue()

    async def execute(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(new_task_from_user_message(context.message))
        turn = Turn(context, event_queue)
        await turn.start_work()
        self.turns.put_nowait(turn)
        await turn.over.wait()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()
        self.cancels.put_nowait(context.task_id)

    @asynccontextmanager
    async def turn(self):
        turn = await asyncio.wait_for(self.turns.get(), 20)
        try:
            yield turn
        finally:
            turn.over.set()

    def app(self, url):
        self.url = url
        interface = {"url": url, "protocol_binding": self.binding, "protocol_version": "1.0"}
        card = types.AgentCard(
            name="translator",
            description="Translates text",
            version="1",
            supported_interfaces=[interface],
            capabilities={"streaming": self.streaming},
            default_input_modes=["text/plain", "application/json"],
            default_output_modes=["text/plain", "application/json"],
            skills=[{"id": "translate", "name": "Translate", "description": "Text", "tags": ["t"]}],
        )
        self.handler = DefaultRequestHandler(self, InMemoryTaskStore(), card)
        if self.binding == "JSONRPC":
            routes = create_jsonrpc_routes(self.handler, "/")
        else:
            routes = create_rest_routes(self.handler)
        return Starlette(routes=[*create_agent_card_routes(card), *routes])

"""An A2A agent, which is its own server. Argument: its port."""

import json
import sys
from typing import Any

import uvicorn
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_jsonrpc_routes
from a2a.server.tasks import DatabaseTaskStore, TaskUpdater
from a2a.types import AgentCard, Part
from sqlalchemy import event
from sqlalchemy.ext.asyncio import create_async_engine
from starlette.applications import Starlette

from .. import task
from ..process import HOST


class _Agent(AgentExecutor):
    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if context.message is None:
            raise ValueError("the request has no message")
        opened = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(opened)
        answer = task.answer(json.loads(context.get_user_input()))
        updater = TaskUpdater(event_queue, opened.id, opened.context_id)
        await updater.add_artifact([Part(text=task.encode(answer))])
        await updater.complete()

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise NotImplementedError("the benchmark cancels nothing")


def _set_pragmas(connection: Any, record: object) -> None:
    for pragma in ("journal_mode=WAL", "synchronous=FULL"):
        connection.cursor().execute(f"pragma {pragma}")


def _main(port: int) -> None:
    # SQLite has one writer, so more connections would only wait for its lock.
    engine = create_async_engine("sqlite+aiosqlite:///tasks.db", pool_size=1, max_overflow=0)
    event.listen(engine.sync_engine, "connect", _set_pragmas)
    handler = DefaultRequestHandler(_Agent(), DatabaseTaskStore(engine), AgentCard(name="worker"))
    app = Starlette(routes=create_jsonrpc_routes(handler, "/"))
    uvicorn.run(app, host=HOST, port=port, log_level="error")


if __name__ == "__main__":
    _main(int(sys.argv[1]))

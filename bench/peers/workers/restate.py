"""A Restate service. Argument: its port."""

import asyncio
import logging
import sys

import restate

from .. import task
from ..process import HOST

_service = restate.Service("worker")


@_service.handler()
async def run(context: restate.Context, payload: task.Json) -> task.Json:
    return task.answer(payload)


if __name__ == "__main__":
    # A line for each request would slow it, and no other worker writes one.
    logging.disable(logging.INFO)
    asyncio.run(restate.serve(restate.app([_service]), host=HOST, port=int(sys.argv[1])))

"""The a2a-sdk client on one binding, and short ways to write and read its messages."""

from contextlib import asynccontextmanager
from uuid import uuid4

import grpc
import httpx
from a2a import types
from a2a.client import ClientCallContext, ClientCallInterceptor, ClientConfig, create_client
from a2a.helpers import get_text_parts

from .server import bearer


class Headers(ClientCallInterceptor):
    def __init__(self, headers):
        self.headers = headers

    async def before(self, args):
        args.context = ClientCallContext(service_parameters=self.headers)

    async def after(self, args):
        pass


class Caller:
    """The SDK chooses between SendMessage and SendStreamingMessage per client, so this has two."""

    def __init__(self, sdk, streaming):
        self.sdk, self.streaming = sdk, streaming

    async def send(self, message, **configuration):
        request = types.SendMessageRequest(message=message, configuration=configuration)
        [response] = [response async for response in self.sdk.send_message(request)]
        return response.task

    async def start(self, *parts, **fields):
        parts = parts or ["Count the errors"]
        return await self.send(message(*parts, **fields), return_immediately=True)

    def stream(self, message):
        return self.streaming.send_message(types.SendMessageRequest(message=message))

    def subscribe(self, id):
        return self.streaming.subscribe(types.SubscribeToTaskRequest(id=id))

    async def get(self, id, **fields):
        return await self.sdk.get_task(types.GetTaskRequest(id=id, **fields))

    async def list(self, **fields):
        return await self.sdk.list_tasks(types.ListTasksRequest(**fields))

    async def cancel(self, id):
        return await self.sdk.cancel_task(types.CancelTaskRequest(id=id))


@asynccontextmanager
async def connected(binding, target, token, headers=None):
    """Finds the binding's address in the agent's card, as any client would."""
    interceptors = [Headers({**(bearer(token) if token else {}), **(headers or {})})]
    async with httpx.AsyncClient(timeout=30) as http:

        async def client(streaming):
            config = ClientConfig(
                streaming=streaming,
                httpx_client=http,
                grpc_channel_factory=grpc.aio.insecure_channel,
                supported_protocol_bindings=[binding],
            )
            return await create_client(target.a2a_url, config, interceptors)

        async with await client(False) as sdk, await client(True) as streaming:
            yield Caller(sdk, streaming)


def message(*parts, **fields):
    parts = [types.Part(text=part) if isinstance(part, str) else part for part in parts]
    fields = {"message_id": uuid4().hex, "role": types.Role.ROLE_USER, **fields}
    return types.Message(parts=parts, **fields)


def state(holder):
    """The state of a task or a status update, as a short word."""
    return types.TaskState.Name(holder.status.state).removeprefix("TASK_STATE_").lower()


def text(holder):
    return "".join(get_text_parts(holder.parts))


def raw_files(*holders: types.Message | types.Artifact) -> list[tuple[str, str, bytes]]:
    """The name, media type and bytes of each raw part."""
    parts = [part for holder in holders for part in holder.parts if part.HasField("raw")]
    return [(part.filename, part.media_type, part.raw) for part in parts]


def artifact(task, id="output"):
    [found] = [artifact for artifact in task.artifacts if artifact.artifact_id == id]
    return found


async def rest_of(stream):
    return [event async for event in stream]


async def until_note(stream, note):
    async for event in stream:
        if text(event.status_update.status.message) == note:
            return event.status_update
    raise AssertionError(f"the stream ended before {note!r}")


def updates(events, id):
    found = [event.artifact_update for event in events]
    return [update for update in found if update.artifact.artifact_id == id]

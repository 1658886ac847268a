"""a2a-sdk on each binding: file parts, which Baton keeps as files."""

import asyncio
import hashlib
import json
import os
from pathlib import Path

import pytest
from a2a.types import Part, Task

from support.a2a_client import Caller, message, raw_files, rest_of
from support.server import Agent, Server, bearer, packet

MIB = 1 << 20
# Too large for an envelope or a result.
LARGE = os.urandom(2_000_000)
PDF = "application/pdf"


def pdf(content: bytes) -> Part:
    return Part(raw=content, filename="scan.pdf", media_type=PDF)


async def task_with_result(caller: Caller, analyst: Agent, *contents: bytes) -> Task:
    task = await caller.start()
    work = await analyst.take()
    await work.finish_with_files(*[await work.upload("scan.pdf", each, PDF) for each in contents])
    return await caller.get(task.id)


def links(task: Task) -> list[Part]:
    return [part for artifact in task.artifacts for part in artifact.parts if part.url]


async def test_a_raw_part_becomes_a_stored_file(caller: Caller, analyst: Agent) -> None:
    await caller.start("Read this", pdf(LARGE))
    [attached] = (await analyst.take()).packet["state"]["artifacts"]
    assert attached["file"] == {
        "baton_file": hashlib.sha256(LARGE).hexdigest(),
        "size": len(LARGE),
        "name": "scan.pdf",
        "media_type": PDF,
    }


async def test_a_raw_part_lies_in_a_commands_inputs(
    server: Server, caller: Caller, analyst: Agent, tmp_path: Path
) -> None:
    await caller.start("Read this", pdf(LARGE))
    copy = ["sh", "-c", 'cp "$BATON_INPUTS/scan.pdf" "$0" && echo Read', tmp_path / "copy"]
    await asyncio.to_thread(server.run, "work", "--once", "--", *copy, token=analyst.token)
    assert (tmp_path / "copy").read_bytes() == LARGE


async def test_a_repeated_message_with_a_file_is_the_same_task(caller: Caller) -> None:
    first = await caller.start("Read this", pdf(b"%PDF"), message_id="m1")
    assert (await caller.start("Read this", pdf(b"%PDF"), message_id="m1")).id == first.id


async def test_a_raw_part_in_an_answer_becomes_a_stored_file(
    caller: Caller, analyst: Agent
) -> None:
    task = await caller.start()
    await (await analyst.take()).ask("Which scan?")
    await caller.start("This one", pdf(LARGE), task_id=task.id)
    work = await analyst.take()
    _, attached = work.packet["attempt"]["dialogue"][-1]["parts"]
    assert attached["file"]["name"] == "scan.pdf"
    assert await work.download(attached["file"]) == LARGE


@pytest.mark.parametrize("size", [0, 4, MIB])
async def test_a_small_file_comes_back_as_a_raw_part(
    caller: Caller, analyst: Agent, size: int
) -> None:
    task = await task_with_result(caller, analyst, LARGE[:size])
    assert raw_files(*task.artifacts) == [("scan.pdf", PDF, LARGE[:size])]


async def test_a_stream_ends_with_the_small_files(caller: Caller, analyst: Agent) -> None:
    stream = caller.stream(message("Scan it"))
    await anext(stream)
    work = await analyst.take()
    await work.finish_with_files(await work.upload("scan.pdf", b"%PDF", PDF))
    artifacts = [event.artifact_update.artifact for event in await rest_of(stream)]
    assert raw_files(*artifacts) == [("scan.pdf", PDF, b"%PDF")]


async def test_a_file_in_the_output_is_a_part_too(caller: Caller, analyst: Agent) -> None:
    sent = packet(return_contract={"output_schema": {"type": "object"}})
    task = await caller.start(Part(text=json.dumps(sent), media_type="application/json"))
    work = await analyst.take()
    await work.finish(json.dumps({"scan": await work.upload("scan.pdf", b"%PDF", PDF)}))
    assert raw_files(*(await caller.get(task.id)).artifacts) == [("scan.pdf", PDF, b"%PDF")]


async def test_a_large_file_comes_back_as_a_url_for_the_same_token(
    server: Server, caller: Caller, sender: Agent, analyst: Agent
) -> None:
    [link] = links(await task_with_result(caller, analyst, LARGE[: MIB + 1]))
    assert (link.filename, link.media_type) == ("scan.pdf", PDF)
    assert link.url.startswith(f"{server.url}/")
    fetched = await server.door.get(link.url, headers=bearer(sender.token))
    assert fetched.content == LARGE[: MIB + 1]


async def test_a_files_url_gives_nothing_to_another_agent(
    server: Server, caller: Caller, analyst: Agent
) -> None:
    [link] = links(await task_with_result(caller, analyst, LARGE))
    assert link.url.startswith(f"{server.url}/")
    fetched = await server.door.get(link.url, headers=bearer(server.agent("other").token))
    assert fetched.status_code == 404


async def test_small_files_past_a_mebibyte_in_all_come_as_urls(
    caller: Caller, analyst: Agent
) -> None:
    task = await task_with_result(caller, analyst, LARGE[:600_000], LARGE[-600_000:])
    assert (len(raw_files(*task.artifacts)), len(links(task))) == (1, 1)

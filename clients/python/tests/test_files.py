"""A File travels in any value, and is read where it arrives."""

import asyncio
import gzip
import hashlib
import json
import pickle
import random
import subprocess
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import pytest
from pydantic import BaseModel, ConfigDict, JsonValue, TypeAdapter, ValidationError, field_validator
from support import BINARY, attempts, documented, failure_of, question_of

import baton
from baton import File, v1

# It takes several pieces, and ends within one.
LARGE = random.Random(0).randbytes(700_000)
NOTE = File(b"hello", name="note.txt")
REFERENCE = {
    "baton_file": hashlib.sha256(b"hello").hexdigest(),
    "size": 5,
    "name": "note.txt",
    "media_type": "text/plain",
}


class Report(BaseModel):
    model_config = ConfigDict(strict=True)
    file: File


class Nested(BaseModel):
    reports: dict[str, list[Report]]


class Loose(BaseModel):
    anything: Any


class Either(BaseModel):
    first: File | str
    second: int | File | None


@dataclass
class Plain:
    file: File


def shout(file):
    return File(file.read().upper(), name=file.name)


@pytest.mark.parametrize(
    ("kind", "wrap", "unwrap"),
    [
        (File, lambda file: file, lambda value: value),
        (Any, lambda file: file, lambda value: value),
        (Report, lambda file: Report(file=file), lambda value: value.file),
        (Report, lambda file: Report(file=file).model_dump(), lambda value: value.file),
        (
            Nested,
            lambda file: Nested(reports={"a": [Report(file=file)]}),
            lambda value: value.reports["a"][0].file,
        ),
        (Loose, lambda file: Loose(anything=[file]), lambda value: value.anything[0]),
        (Either, lambda file: Either(first="text", second=file), lambda value: value.second),
        (Plain, Plain, lambda value: value.file),
        (dict, lambda file: {"a": [file], "b": 0.10}, lambda value: value["a"][0]),
        (set[File], lambda file: {file}, lambda value: value.pop()),
    ],
)
def test_a_file_goes_there_and_back(sender, serve, kind, wrap, unwrap):
    def handle(payload: kind):
        return wrap(shout(unwrap(payload)))

    serve(handle)
    assert unwrap(sender.send("analyst", wrap(NOTE), returns=kind)).read() == b"HELLO"


@pytest.mark.parametrize("content", [b"", LARGE], ids=["empty", "large"])
def test_a_file_on_disk_arrives_whole(sender, serve, tmp_path, content):
    (tmp_path / "data.bin").write_bytes(content)
    serve(lambda file: file.read() == content)
    assert sender.send("analyst", File(tmp_path / "data.bin")) is True


def test_an_open_file_is_read_line_by_line(sender):
    with sender.upload(File(b"line\n" * 100_000)).open() as opened:
        assert list(opened) == [b"line\n"] * 100_000


def test_async_code_sends_reads_and_saves(server, serve, tmp_path):
    async def handle(file: File):
        return File(b"".join([piece async for piece in file.apieces()])[::-1], name="back.bin")

    async def send():
        async with baton.AsyncClient(server.address, token=server.token("sender")) as client:
            file = await client.send("analyst", File(LARGE), returns=File)
            return await file.aread(), (await file.asave(tmp_path)).read_bytes()

    serve(handle)
    assert asyncio.run(send()) == (LARGE[::-1], LARGE[::-1])


def test_its_json_is_the_reference(tmp_path):
    (tmp_path / "note.txt").write_bytes(b"hello")
    written = Report(file=File(tmp_path / "note.txt")).model_dump_json()
    assert json.loads(written) == {"file": REFERENCE}


@pytest.mark.parametrize(
    "written",
    [
        __file__,
        {"path": __file__},
        REFERENCE | {"path": __file__},
        REFERENCE | {"baton_file": __file__},
        REFERENCE | {"size": True},
        REFERENCE | {"size": -1},
        REFERENCE | {"name": 7},
        REFERENCE | {"name": "a\0b"},
    ],
)
def test_only_a_reference_is_read_as_a_file(written):
    with pytest.raises(ValidationError, match="a file"):
        Report.model_validate_json(json.dumps({"file": written}))


def test_a_digest_does_not_reach_a_local_file_of_the_same_process():
    with pytest.raises(ValueError, match="came by no client"):
        TypeAdapter(File).validate_python(REFERENCE).read()


def test_a_digest_does_not_reach_another_agents_file(server, sender, serve):
    server.client("other").upload(NOTE)
    serve(lambda _: None)
    with pytest.raises(baton.InvalidRequestError, match="upload it first"):
        sender.send("analyst", REFERENCE)


def test_a_reference_stays_plain_as_a_json_value(sender, serve):
    def handle(payload: JsonValue):
        return payload == REFERENCE

    serve(handle)
    assert sender.send("analyst", NOTE) is True


def test_its_schema_checks_a_payload_at_the_server(server, sender):
    description = v1.AgentDescription(input_schemas={"*": json.dumps(Report.model_json_schema())})
    server.client("typed").call(v1.DescribeAgentRequest(description=description))
    sender.start("typed", Report(file=NOTE))
    with pytest.raises(baton.InvalidRequestError, match="file"):
        sender.start("typed", {"file": "note.txt"})


def test_its_schema_has_a_path_in_an_output_repaired(sender, serve):
    serve(lambda _, job: {"file": NOTE if job.refusal else "note.txt"})
    assert sender.send("analyst", goal="Write", returns=Report).file == NOTE


def test_a_validator_may_read_it_on_both_sides(sender, serve):
    class Checked(BaseModel):
        file: File

        @field_validator("file")
        @classmethod
        def is_a_greeting(cls, file):
            assert file.read() == b"hello"
            return file

    def handle(checked: Checked):
        return checked

    serve(handle)
    assert sender.send("analyst", Checked(file=NOTE), returns=Checked).file == NOTE


def test_a_pickle_holds_no_token(server, sender):
    pickled = pickle.dumps(sender.upload(NOTE))
    assert pickle.loads(pickled) == NOTE
    assert server.token("sender").encode() not in pickled


def test_a_childs_file_is_read_by_its_parent(sender, serve):
    serve(shout, "child")
    serve(lambda file, job: job.send("child", file).read().decode())
    assert sender.send("analyst", NOTE) == "HELLO"


def test_a_file_that_is_kept_past_its_job_says_so(sender, serve):
    kept = []
    serve(lambda file: kept.append(file) or kept[0].read().decode())
    sender.send("analyst", NOTE)
    assert "has ended" in failure_of(sender.start("analyst", NOTE, envelope=attempts(1))).message


def test_a_later_run_finds_the_child_of_the_same_bytes(sender, serve, counter):
    def handle(_, job):
        with TemporaryDirectory() as folder:
            job.send("counter", File(NOTE.save(folder)), files=[NOTE])
        return job.ask("Go on?")

    serve(handle)
    handoff = sender.start("analyst", goal="Delegate")
    question_of(handoff)
    handoff.answer("yes")
    handoff.result()
    assert counter == [NOTE]


def test_a_later_attempt_reads_a_checkpoints_file(sender, serve):
    def handle(_, job):
        if saved := job.restore(Report):
            return saved.file.read().decode()
        job.checkpoint(Report(file=NOTE))
        raise baton.TaskError("broken")

    serve(handle)
    assert sender.send("analyst", goal="Work", envelope=attempts(2)) == "hello"


@pytest.mark.parametrize("returns", [File, None])
def test_a_redrive_reads_a_saved_file(sender, serve, returns):
    files, failures = [NOTE], [baton.TaskError("broken", retryable=False)]

    def handle(_, job):
        file = job.once("draw", lambda: files.pop(), returns=returns)
        if failures:
            raise failures.pop()
        return file.read().decode()

    serve(handle)
    handoff = sender.start("analyst", goal="Work")
    with pytest.raises(baton.FailedError, match="broken"):
        handoff.result()
    assert handoff.redrive().result() == "hello"


def test_a_job_lists_the_files_of_its_artifacts_and_its_payload(sender, serve):
    serve(lambda _, job: [file.read().decode() for file in job.files])
    assert sender.send("analyst", {"a": NOTE, "b": NOTE}, files=[shout(NOTE)]) == ["HELLO", "hello"]


def test_a_file_from_the_command_line_is_listed(server, serve, tmp_path):
    serve(lambda _, job: job.files[0].read().decode())
    command = [
        BINARY,
        "send",
        "--to",
        "analyst",
        "--file",
        NOTE.save(tmp_path),
        "--wait",
        "--goal",
        "Read",
    ]
    output = subprocess.check_output(command, env=server.variables("sender"), text=True)
    assert "hello" in output


def test_an_answer_brings_files(sender, serve):
    serve(lambda _, job: [job.ask("Which?"), job.files[0].read().decode()])
    handoff = sender.start("analyst", goal="Ask")
    question_of(handoff)
    handoff.answer("this", files=[NOTE])
    assert handoff.result() == ["this", "hello"]


@pytest.mark.parametrize(
    "output", ["done", v1.ResultPacket(status=v1.RESULT_STATUS_PARTIAL, output_text="half")]
)
def test_an_attached_file_joins_the_result(sender, serve, output):
    serve(lambda _, job: job.attach(NOTE) or output)
    assert [file.read() for file in sender.start("analyst", goal="Work").files()] == [b"hello"]


def test_the_manuals_example_packs_a_file(spawn, tmp_path):
    (tmp_path / "server.log").write_bytes(LARGE)
    spawn("packer", "-c", documented("packer.py"))
    saved = spawn("sender", "-c", documented("pack.py")).stdout.read().strip()
    assert gzip.decompress((tmp_path / saved).read_bytes()) == LARGE


def test_a_path_is_no_file_to_send(sender):
    with pytest.raises(TypeError, match=r"baton\.File"):
        sender.start("sender", files=["note.txt"])


def test_a_folder_is_no_file(tmp_path):
    with pytest.raises(OSError, match="folder"):
        File(tmp_path)

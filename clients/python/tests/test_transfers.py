"""Uploads and downloads that are skipped, refused, broken or held up."""

import random
import shutil
import threading
from tempfile import TemporaryDirectory

import pytest
from support import Proxy, failure_of, logged, reasons, until_event

import baton
from baton import File, v1
from baton._connection import Connection

LARGE = random.Random(0).randbytes(12 << 20)
NOTE = File(b"hello", name="note.txt")
small_files = pytest.mark.parametrize("server", [["--max-file-bytes", "1000"]], indirect=True)


@pytest.fixture
def transfers(monkeypatch):
    """Notes each upload, and each download, be it of one byte."""
    seen, upload, follow = [], Connection.upload, Connection.follow

    def following(self, request):
        if isinstance(request, v1.DownloadFileRequest):
            seen.append("down")
        return follow(self, request)

    monkeypatch.setattr(Connection, "upload", lambda *given: seen.append("up") or upload(*given))
    monkeypatch.setattr(Connection, "follow", following)
    return seen


@pytest.fixture
def outage(server):
    """Puts a plain file where the store's folder was. Gives a function that ends that."""
    store = server.data / "files"
    shutil.rmtree(store)
    store.touch()
    return lambda: store.unlink() or store.mkdir()


def test_a_file_that_the_server_has_is_not_uploaded_again(sender, transfers):
    for _ in range(2):
        sender.start("sender", NOTE)
    assert transfers.count("up") == 1


def test_a_file_that_is_passed_on_does_not_move(sender, serve, transfers):
    serve(lambda file: file, "child")
    serve(lambda file, job: job.send("child", file))
    stored = sender.upload(NOTE)
    transfers.clear()
    assert sender.send("analyst", sender.send("analyst", stored)) == NOTE
    assert transfers == []


def test_a_file_that_only_another_client_may_read_is_copied(server, sender, serve):
    serve(lambda file: file.read().decode())
    assert sender.send("analyst", server.client("other").upload(NOTE)) == "hello"


@pytest.mark.parametrize("content", [b"hellO", b"hell", b"hello!", b""])
def test_a_file_that_changed_on_disk_is_not_sent(sender, tmp_path, content):
    file = File(path := NOTE.save(tmp_path))
    path.write_bytes(content)
    with pytest.raises(OSError, match=r"note\.txt has changed"):
        sender.start("sender", file)


def test_a_result_whose_file_is_gone_says_what_to_do(sender, serve):
    def handle(_):
        with TemporaryDirectory() as folder:
            return File(NOTE.save(folder))

    serve(handle)
    assert "`upload` it first" in failure_of(sender.start("analyst", goal="Work")).message


def test_an_uploaded_file_outlives_its_path(sender, serve):
    def handle(_, job):
        with TemporaryDirectory() as folder:
            return job.upload(File(NOTE.save(folder)))

    serve(handle)
    assert sender.send("analyst", goal="Work").read() == b"hello"


@pytest.mark.parametrize("server", [["--max-namespace-file-bytes", "1000"]], indirect=True)
def test_a_refusal_midway_is_not_taken_for_a_broken_connection(server):
    hasty, file = server.connect(token=server.token("sender"), patience=0), File(LARGE)
    for _ in range(50):
        with pytest.raises(baton.InvalidRequestError, match="max_namespace_file_bytes"):
            hasty.upload(file)


@small_files
def test_a_refused_result_fails_only_its_own_handoff(sender, serve):
    serve(lambda size: File(bytes(size)))
    failure = failure_of(sender.start("analyst", 1001))
    assert (failure.code, "max_file_bytes" in failure.message) == ("result_not_taken", True)
    assert sender.send("analyst", 1000).size == 1000


@small_files
def test_a_refused_file_is_no_saved_result(sender, serve):
    serve(lambda _, job: job.once("draw", lambda: File(bytes(1001))))
    assert failure_of(sender.start("analyst", goal="Work")).code == "result_not_saved"


def test_a_result_waits_out_an_outage_past_its_lease(sender, serve, outage):
    serve(lambda _: NOTE, lease=2)
    with logged("still trying to upload"):
        handoff = sender.start("analyst", goal="Work")
    outage()
    assert handoff.result().read() == b"hello"
    assert reasons(handoff).count(v1.EVENT_REASON_ACCEPTED) == 1


def test_a_stop_during_an_outage_gives_the_work_back(sender, serve, outage):
    has_run = threading.Event()
    stop = serve(lambda _: has_run.set() or NOTE, grace=0.2)
    handoff = sender.start("analyst", goal="Work")
    has_run.wait(30)
    stop()
    until_event(handoff, v1.EVENT_REASON_RELEASED)


def test_a_cancel_during_an_outage_frees_the_slot(sender, serve, outage):
    has_run = threading.Event()
    serve(lambda has_file: has_run.set() or (NOTE if has_file else "done"))
    handoff = sender.start("analyst", True)
    has_run.wait(30)
    handoff.cancel()
    assert sender.start("analyst", False).result(wait=30) == "done"


def test_a_broken_download_is_resumed(server):
    with Proxy(server) as proxy:
        file = server.client("sender", proxy.address).upload(File(LARGE))
        with file.open() as opened:
            start = opened.read(1000)
            proxy.cut()
            assert start + opened.read() == LARGE


def test_a_broken_upload_is_repeated(server, monkeypatch):
    async def cut_once(file):
        async for piece in pieces(file):
            yield piece
            if cuts:
                cuts.pop()()

    with Proxy(server) as proxy:
        pieces, cuts = File.apieces, [proxy.cut]
        monkeypatch.setattr(File, "apieces", cut_once)
        assert server.client("sender", proxy.address).upload(File(LARGE)).read() == LARGE


@pytest.fixture
def damaged(server, sender):
    file = sender.upload(NOTE)
    paths = (server.data / "files").rglob("*")
    [stored] = [path for path in paths if path.is_file() and path.read_bytes() == b"hello"]
    stored.write_bytes(b"jello")
    return file


def test_a_reader_that_stops_at_the_size_learns_of_damage(damaged):
    with damaged.open() as opened, pytest.raises(baton.BatonError, match="digest"):
        opened.read(damaged.size)


def test_a_damaged_file_is_not_saved(damaged, tmp_path):
    with pytest.raises(baton.BatonError, match="digest"):
        damaged.save(tmp_path / "saved")
    assert list((tmp_path / "saved").iterdir()) == []

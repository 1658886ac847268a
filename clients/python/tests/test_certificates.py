"""Certificates that are renewed on disk while clients and workers run."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from issuers import Authority, spiffe_id, store
from load import run_through_renewals
from support import Proxy, Server, logged, until_state

import baton
from baton import v1

AUTHORITY = Authority()


class Files:
    """One client's certificate, key and authorities."""

    def __init__(self, folder):
        folder.mkdir()
        self.certificate, self.key = folder / "cert.pem", folder / "key.pem"
        self.authorities = store(folder / "ca.pem", AUTHORITY.pem)
        self.options = {
            "ca_cert": self.authorities,
            "client_cert": self.certificate,
            "client_key": self.key,
        }

    def renew(self, agent, life=3600):
        certificate, key = AUTHORITY.issue(agent, life)
        store(self.certificate, certificate)
        store(self.key, key)
        return self


@pytest.fixture
def server(tmp_path, no_settings_from_outside):
    own, admin = Files(tmp_path / "server").renew(None), Files(tmp_path / "admin").renew("admin")
    flags = ["--tls-cert", own.certificate, "--tls-key", own.key]
    server = Server(
        tmp_path / "data", [*flags, "--tls-client-ca", own.authorities], **admin.options
    )
    for name in ("first", "second", "sender", "delegator", "doubler"):
        agent = v1.Agent(name=name, spiffe_id=spiffe_id(name))
        server.tokens[name] = server.admin.call(v1.CreateAgentRequest(agent=agent)).secret
    yield server
    server.close()


@pytest.fixture
def files(tmp_path):
    return Files(tmp_path / "client").renew("first")


def caller(client):
    return client.start("first", goal="Tell who sent this").status().sender


def test_each_call_uses_the_certificate_that_the_files_hold(server, files):
    client = server.connect(**files.options)
    assert caller(client) == "first"
    files.renew("second")
    assert caller(client) == "second"


def test_a_new_certificate_waits_for_its_key(server, files):
    client = server.connect(**files.options, patience=0)
    certificate, key = AUTHORITY.issue("second")
    store(files.certificate, certificate)
    with logged("keeping the last good"):
        assert caller(client) == "first"
    store(files.key, key)
    assert caller(client) == "second"


@pytest.mark.parametrize("name", ["certificate", "key", "authorities"])
@pytest.mark.parametrize("length", [None, 0, 100], ids=["missing", "empty", "half-written"])
def test_an_unusable_file_keeps_the_last_good_one(server, files, name, length):
    client, file = server.connect(**files.options, patience=0), getattr(files, name)
    file.unlink() if length is None else store(file, file.read_bytes()[:length])
    assert caller(client) == "first"


@pytest.mark.parametrize("key", [b"", AUTHORITY.issue("second")[1]], ids=["empty", "mismatched"])
def test_a_client_cannot_begin_with_an_unusable_key(server, files, key):
    store(files.key, key)
    with pytest.raises(ValueError, match=r"cannot use .*key\.pem"):
        server.connect(**files.options)


def test_a_client_that_is_made_during_a_renewal_waits_for_the_key(server, files):
    certificate, key = AUTHORITY.issue("second")
    store(files.certificate, certificate)
    threading.Timer(0.1, store, [files.key, key]).start()
    assert caller(server.connect(**files.options)) == "second"


def test_new_authorities_are_taken_up(server, files):
    store(files.authorities, Authority("another").pem)
    client = server.connect(**files.options, patience=0)
    with pytest.raises(baton.UnavailableError):
        caller(client)
    store(files.authorities, AUTHORITY.pem)
    assert caller(client) == "first"


def test_a_renewal_leaves_a_stream_alone(server, files):
    handoff = server.connect(**files.options, patience=0).start("first", goal="Work")
    events = handoff.events()
    next(events)
    files.renew("first")
    handoff.cancel()
    assert [event.state for event in events] == [v1.HANDOFF_STATE_CANCELED]


def test_the_connection_of_an_old_certificate_is_closed(server, files):
    with Proxy(server) as proxy:
        client = server.connect(f"https://{proxy.address}", **files.options)
        caller(client)
        old = proxy.sockets[0]
        files.renew("first")
        caller(client)
        end = time.monotonic() + 10
        while old.fileno() != -1:
            assert time.monotonic() < end
            time.sleep(0.01)


@pytest.mark.parametrize(
    "follow",
    [lambda handoff: handoff.result(), lambda handoff: list(handoff.events(after=1))],
    ids=["wait", "stream"],
)
def test_a_quiet_first_call_outlasts_three_certificates(server, files, serve, follow):
    handoff_id = server.client("first").start("second", goal="Work").id
    client = server.connect(**files.renew("first", life=2).options, patience=1)
    with ThreadPoolExecutor() as pool:
        following = pool.submit(follow, client.handoff(handoff_id))
        for _ in range(12):
            time.sleep(0.5)
            files.renew("first", life=2)
        files.renew("first")
        serve(lambda _: "done", "second")
        assert following.result(30)


def test_work_outlasts_a_late_renewal(server, files, sender, serve):
    renewed = threading.Event()

    def work(_, job):
        while not renewed.is_set():
            job.checkpoint("going on")
            job.sleep(0.02)
        return "done"

    serve(work, client=server.connect(**files.renew("first", life=2).options))
    handoff = sender.start("first", goal="Work")
    until_state(handoff, v1.HANDOFF_STATE_WORKING)
    time.sleep(3.5)
    files.renew("first")
    renewed.set()
    assert (handoff.result(wait=20), handoff.status().attempt) == ("done", 1)


def test_workers_under_load_go_through_three_certificates(server, serve, tmp_path):
    files = {agent: Files(tmp_path / agent) for agent in ("sender", "delegator", "doubler")}
    run_through_renewals(
        server,
        serve,
        lambda agent: server.connect(**files[agent].options),
        lambda agent, life: files[agent].renew(agent, life),
    )

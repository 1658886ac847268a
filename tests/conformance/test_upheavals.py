"""Stops, crashes, deploys and restarts."""

import os

import pytest

import baton
from baton import v1
from languages import CHOSEN, PROGRAMS
from rig import Server, attempts, order, reasons, until_event

feature = pytest.mark.feature
# A busy connection is cut now and then.
BUSY = range(50_000, 300_000)


@pytest.fixture
def own_server(tmp_path):
    server = Server(tmp_path / "data")
    yield server
    server.stop(kill=True)


@pytest.fixture
def replicas(tmp_path):
    database = os.environ.get("BATON_TEST_DATABASE")
    if not database:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("it needs scripts/with-postgres")
    # One keyring must serve every test, since they share the database.
    data = tmp_path.parent / "replicas"
    pair = [Server(data, "--database", database) for _ in range(2)]
    yield pair
    for replica in pair:
        replica.stop(kill=True)


def outlast(scene, seconds):
    """Returns once the server's clock has moved on by so much."""
    with pytest.raises(baton.FailedError):
        scene.sender.send(scene.server.agent()[0], order(), timeout=seconds)


@feature("Heartbeats")
def test_work_outlasts_its_lease_period(scene, language, gate):
    worker = scene.work(language, lease=3)
    handoff = scene.start(order("hold", text=str(gate)), envelope=attempts(1))
    worker.says("holding")
    outlast(scene, 4)
    gate.touch()
    assert handoff.result()["text"] == "1"


@feature("Cancel")
def test_a_cancel_stops_the_handler_long_before_a_heartbeat(scene, language, gate):
    worker = scene.work(language, lease=3600)
    handoff = scene.start(order("hold", text=str(gate)))
    worker.says("holding")
    handoff.cancel()
    worker.says("stopped")
    assert scene.start(order()).result()["stamps"] == [language]


@feature("A graceful stop")
def test_a_stopped_worker_gives_its_work_back(scene, language, gate):
    worker = scene.work(language)
    handoff = scene.start(order("hold", text=str(gate)), envelope=attempts(1))
    worker.says("holding")
    assert worker.stop() == 0
    status = handoff.status()
    assert (status.state, status.reason) == (v1.HANDOFF_STATE_QUEUED, v1.EVENT_REASON_RELEASED)


@feature("A graceful stop")
def test_a_stop_never_repeats_work_that_is_at_most_once(scene, language, gate):
    worker = scene.work(language)
    handoff = scene.start(order("hold", text=str(gate)), envelope=attempts(1, at_most_once=True))
    worker.says("holding")
    assert worker.stop() == 0
    assert handoff.status().failure_code == "worker_stopped"


@feature("Checkpoints")
def test_a_killed_workers_work_resumes_from_its_checkpoint(scene, language, gate):
    worker = scene.work(language, lease=2)
    handoff = scene.start(order("resume", text=str(gate)), envelope=attempts())
    worker.says("holding")
    worker.kill()
    scene.work(language)
    assert handoff.result()["text"] == "1"


@feature("Saved results (`once`)")
def test_a_side_effect_that_may_have_run_does_not_run_again(scene, language, gate):
    worker = scene.work(language, lease=2)
    handoff = scene.start(order("charge", text=str(gate)), envelope=attempts())
    worker.says("holding")
    worker.kill()
    scene.work(language)
    assert handoff.result()["text"] == "may have run"


@feature("A deploy repeats no finished work")
def test_a_new_build_takes_a_run_up_where_the_old_one_left_it(scene, language, gate):
    old = scene.work(language, BATON_BUILD="old")
    handoff = scene.start(order("pipeline", text=str(gate), to=[scene.agent]))
    until_event(handoff, v1.EVENT_REASON_QUESTION_ASKED)
    handoff.answer("Europe")
    old.says("holding")
    assert old.stop() == 0
    gate.touch()
    new = scene.work(language, BATON_BUILD="new")
    assert handoff.result()["text"] == "old/Europe"
    assert (len(old.said("drafting")), new.said("drafting")) == (1, [])
    assert reasons(handoff).count(v1.EVENT_REASON_DELEGATED) == 2
    assert handoff.status().build == "new"


@feature("Survives `kill -9` of either side")
def test_a_killed_sender_finds_its_handoff_again(scene, language):
    first = scene.send(language, "follow", order(), "key")
    handoff_id = first.says("sent")
    first.kill()
    second = scene.send(language, "follow", order(), "key")
    scene.work(language)
    assert (second.says("sent"), second.result()["stamps"]) == (handoff_id, [language])


@feature("Survives `kill -9` of either side")
def test_work_goes_on_through_a_killed_server(own_server, scene_on, language, gate):
    scene = scene_on(own_server)
    worker = scene.work(language)
    sender = scene.send(language, "follow", order("hold", text=str(gate)), "key")
    worker.says("holding")
    sender.says("event")
    own_server.stop(kill=True)
    gate.touch()
    own_server.start()
    assert sender.result()["text"] == "1"
    assert len(worker.said("holding")) == 1


@feature("No false failure in a rolling restart")
def test_400_sends_succeed_through_a_rolling_restart(replicas, scene_on, language):
    scene = scene_on(*replicas, budgets=BUSY)
    scene.work(language, concurrency=8)
    sender = scene.send(language, "flood", order(), 400, 8)
    for replica in replicas:
        for _ in range(60):
            sender.says("done")
        replica.stop()
        replica.start()
    sender.says("rate")
    assert (len(sender.said("done")), sender.said("error")) == (400, [])
    assert len(scene.sender.call(v1.ListHandoffsRequest(page_size=1000)).handoffs) == 400


@feature("Renewed credentials")
def test_a_worker_takes_up_a_renewed_token(scene, language, tmp_path, gate):
    old = scene.admin.call(v1.CreateTokenRequest(agent=scene.agent))
    token_file = tmp_path / "token"
    token_file.write_text(f"{old.secret}\n")
    worker = scene.work(language, BATON_TOKEN_FILE=str(token_file))
    held = scene.start(order("hold", text=str(gate)), envelope=attempts(1))
    worker.says("holding")
    scene.admin.call(v1.RevokeTokenRequest(id=old.token.id))
    gate.touch()
    held.result()
    token_file.write_text(f"\ufeff{scene.token}\r\n")
    assert scene.start(order()).result()["stamps"] == [language]


@feature("1,000 handoffs at a time")
def test_a_worker_with_1000_slots_loses_no_lease(own_server, scene_on, language, gate):
    scene = scene_on(own_server, budgets=[float("inf")])
    payload = order("hold", text=str(gate))
    handoffs = [scene.start(payload, envelope=attempts(1)) for _ in range(1000)]
    worker = scene.work(language, concurrency=1000, lease=10)
    for _ in handoffs:
        worker.says("holding")
    outlast(scene, 11)
    gate.touch()
    assert {handoff.result()["text"] for handoff in handoffs} == {"1"}


@pytest.mark.skipif(set(CHOSEN) != set(PROGRAMS), reason="it needs every language")
def test_one_chain_runs_through_all_five(scene):
    agents = {language: scene.server.agent() for language in PROGRAMS}
    for language, (_, token) in agents.items():
        scene.work(language, BATON_TOKEN=token)
    first, *rest = [name for name, _ in agents.values()]
    result = scene.send("rust", "send", order("delegate", to=rest), to=first).result()
    assert result == order(stamps=list(reversed(PROGRAMS)))

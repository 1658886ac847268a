import asyncio
import pickle
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from pydantic import AwareDatetime, BaseModel, Field, field_validator
from support import Proxy, until_event

import baton
from baton import v1

LONG = "0.12345678901234567890123456789012345678"


class Entry(BaseModel, strict=True):
    count: int
    amounts: list[Decimal]
    ratio: float
    day: date
    text: str = Field(alias="Text")


def take(client):
    request = v1.ReceiveHandoffRequest(accept=True, wait=timedelta(seconds=1))
    return client.call(request).delivery


def submit(client, text):
    client.call(v1.SubmitResultRequest(lease_token=take(client).lease.token, raw_text=text))


@pytest.fixture
def analyst(server):
    return server.client("analyst")


def test_numbers_and_text_survive_a_round_trip(sender, serve):
    def echo(entry: Entry):
        return entry

    serve(echo)
    amounts = [Decimal(LONG), Decimal("19.90"), Decimal("1.0"), Decimal("1E+400")]
    entry = Entry(
        count=2**64 - 1, amounts=amounts, ratio=0.1, day=date(2030, 1, 2), Text="引継ぎ🙂"
    )
    handoff = sender.start("analyst", entry, returns=Entry)
    assert repr(handoff.result()) == repr(entry)
    written = handoff.status().result.output_json
    assert f'"count":18446744073709551615,"amounts":[{LONG},19.90,' in written


def test_untyped_numbers_are_floats_unless_that_would_round(sender, serve):
    serve(lambda payload: payload)
    output = sender.send("analyst", {"long": Decimal(LONG), "short": 0.5, "id": -(2**63)})
    assert output == {"long": Decimal(LONG), "short": 0.5, "id": -(2**63)}
    assert type(output["short"]) is float


def test_a_time_needs_an_offset_only_if_its_model_does(sender, analyst):
    class Times(BaseModel):
        naive: datetime
        aware: datetime | None
        clock: time

    noon = datetime(2030, 1, 2, 12, 0, 0, 500)
    times = Times(naive=noon, aware=noon.replace(tzinfo=UTC), clock=noon.time())
    handoff = sender.start("analyst", goal="Date", returns=Times)
    submit(analyst, times.model_dump_json())
    assert handoff.result(wait=0) == times

    for returns, text in [(AwareDatetime, noon.isoformat()), (datetime, "at noon")]:
        handoff = sender.start("analyst", goal="Date", returns=returns)
        submit(analyst, f'"{text}"')
        assert handoff.status().state == v1.HANDOFF_STATE_WORKING


def test_the_async_client_serves_one_loop_after_another(server, serve):
    serve(lambda number: number * 2, concurrency=4)
    client = baton.AsyncClient(server.address, token=server.token("sender"))

    async def many():
        return await asyncio.gather(*(client.send("analyst", n, returns=int) for n in range(8)))

    async def follow():
        async with client:
            handoff = await client.start("analyst", 1)
            return [event.state async for event in handoff.events()][-1]

    assert asyncio.run(many()) == [n * 2 for n in range(8)]
    assert asyncio.run(follow()) == v1.HANDOFF_STATE_COMPLETED


def test_errors_are_typed(server, sender, analyst):
    with pytest.raises(baton.NotFoundError) as unknown:
        sender.start("analist", goal="Count")
    assert unknown.value.reason == "UNKNOWN_AGENT"
    assert unknown.value.metadata["near_matches"] == "analyst"

    with pytest.raises(baton.InvalidRequestError) as invalid:
        sender.start("analyst", goal="Count", labels={"a=b": "c"})
    assert any("labels" in field for field in invalid.value.fields)

    first = sender.start("analyst", goal="Count", key="k")
    assert sender.start("analyst", goal="Count", key="k").id == first.id
    with pytest.raises(baton.ConflictError) as reused:
        sender.start("analyst", goal="Sum", key="k")
    assert reused.value.metadata["handoff_id"] == first.id

    with baton.Client(server.address, token="wrong") as stranger, pytest.raises(baton.DeniedError):
        stranger.start("analyst", goal="Count")


def test_bad_arguments_are_refused_without_quoting_a_secret(server, sender):
    with pytest.raises(TypeError, match="gaol"):
        sender.start("analyst", gaol="Count")
    with pytest.raises(ValueError, match="JSON"):
        sender.start("analyst", {"ratio": float("nan")})
    for address, token in [(server.address, "hunter\n2"), (f"me:hunter@{server.address}", "t")]:
        with pytest.raises(ValueError) as refused:
            baton.Client(address, token=token)
        assert "hunter" not in str(refused.value)


def test_one_tool_may_be_given_as_a_string(sender, analyst):
    sender.start("analyst", goal="Refund", tools="refund")
    assert take(analyst).envelope.policy.allowed_tools.values == ["refund"]


FORKS = """
import baton, os

baton.Client().call(baton.v1.ListAgentsRequest())
if os.fork() == 0:
    try:
        baton.Client().call(baton.v1.ListAgentsRequest())
    except RuntimeError as error:
        print(error)
    os._exit(0)
os.wait()
"""


def test_a_call_after_a_fork_raises_instead_of_hanging(spawn):
    assert "use spawn" in spawn("sender", "-c", FORKS).communicate(timeout=60)[0]


def test_an_address_that_never_answered_is_given_up_on():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = baton.Client(f"127.0.0.1:{closed.getsockname()[1]}", patience=1000)
        with client, pytest.raises(baton.UnavailableError, match="no Baton server"):
            client.start("analyst", goal="Count")


def test_endings_without_a_result_raise(sender, analyst):
    with pytest.raises(baton.FailedError) as late:
        sender.send("analyst", goal="Count", timeout=0.2)
    assert pickle.loads(pickle.dumps(late.value)).reason == "DEADLINE_PASSED"

    handoff = sender.start("analyst", goal="Count")
    for wait in (0, 0.1):
        with pytest.raises(TimeoutError):
            handoff.result(wait)
    with pytest.raises(baton.ConflictError, match="no open question"):
        handoff.answer("Unasked")
    handoff.cancel()
    with pytest.raises(baton.CanceledError):
        handoff.result()


def test_a_models_own_validators_judge_the_output(sender, analyst):
    class Even(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def is_even(cls, n):
            assert n % 2 == 0
            return n

    handoff = sender.start("analyst", goal="Pick", returns=Even)
    submit(analyst, '{"n": 3}')
    with pytest.raises(baton.OutputError, match="Even"):
        handoff.result()


def test_a_send_whose_reply_is_lost_makes_one_handoff(server, analyst):
    with Proxy(server) as proxy, ThreadPoolExecutor() as pool:
        sender = server.client("sender", proxy.address)
        sender.call(v1.ListAgentsRequest())
        proxy.swallows = True
        sending = pool.submit(sender.start, "analyst", goal="Count")
        request = v1.ReceiveHandoffRequest(wait=timedelta(seconds=30))
        stored = analyst.call(request).delivery.handoff
        proxy.cut()
        assert sending.result().id == stored.id
        assert len(sender.call(v1.ListHandoffsRequest()).handoffs) == 1


def test_waits_streams_and_work_outlive_a_crash(server, sender, serve):
    def count(_, job):
        job.progress("before")
        crashed.result()
        job.progress("after")
        return "done"

    def crash():
        until_event(handoff, v1.EVENT_REASON_PROGRESS)
        server.kill()
        server.start()

    server.token("analyst")
    handoff = sender.start("analyst", goal="Count")
    events = handoff.events()
    seen = [next(events)]
    with ThreadPoolExecutor() as pool:
        waiting, crashed = pool.submit(handoff.result), pool.submit(crash)
        serve(count)
        seen += events
        assert waiting.result() == "done"
    assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
    assert [event.content.note for event in seen if event.content.note] == ["before", "after"]
    assert handoff.status().attempt == 1


@pytest.mark.parametrize("server", [["--max-wait", "200ms"]], indirect=True)
def test_waits_fit_the_servers_limit(sender, serve):
    serve(lambda _, job: job.sleep(0.6) or "late")
    assert sender.send("analyst", goal="Wait") == "late"

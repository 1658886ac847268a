"""Calls and streams that the server sheds are made again."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

import baton
from baton import v1

DELAY = 0.2


def shed(context):
    status = status_pb2.Status(code=grpc.StatusCode.RESOURCE_EXHAUSTED.value[0])
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason="OVERLOADED", domain="baton"))
    status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=timedelta(seconds=DELAY)))
    details = ("grpc-status-details-bin", status.SerializeToString())
    context.set_trailing_metadata([details, ("grpc-retry-pushback-ms", str(int(DELAY * 1000)))])
    context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "more than its share")


@pytest.fixture
def shedding():
    """A handoff with three events, at a stand-in that sheds its stream after each."""

    def stream(request, context):
        if request.after_sequence < 3:
            event = v1.HandoffEvent(sequence=request.after_sequence + 1)
            yield v1.StreamProgressResponse(event=event)
            shed(context)

    method = grpc.unary_stream_rpc_method_handler(
        stream, v1.StreamProgressRequest.FromString, v1.StreamProgressResponse.SerializeToString
    )
    service = grpc.method_handlers_generic_handler(
        "baton.v1.HandoffService", {"StreamProgress": method}
    )
    with ThreadPoolExecutor() as pool:
        server = grpc.server(pool, [service])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        with baton.Client(f"127.0.0.1:{port}") as client:
            yield client.handoff("any")
        server.stop(None).wait()


def test_a_stream_that_is_shed_midway_resumes_where_it_was(shedding):
    assert [event.sequence for event in shedding.events()] == [1, 2, 3]


def test_a_stream_that_is_shed_waits_as_long_as_it_is_told(shedding):
    began = time.monotonic()
    list(shedding.events())
    assert time.monotonic() - began >= 3 * DELAY


@pytest.mark.parametrize("server", [["--max-waits", "1"]], indirect=True)
def test_a_stream_that_is_refused_begins_once_there_is_room(server, sender):
    handoff = sender.start("sender", goal="Work")
    hasty = server.connect(token=server.token("sender"), patience=0).handoff(handoff.id)
    occupying = handoff.events()
    next(occupying)
    with pytest.raises(baton.UnavailableError) as refused:
        while True:
            next(hasty.events())
    assert refused.value.reason == "OVERLOADED"
    with ThreadPoolExecutor() as pool:
        following = pool.submit(list, handoff.events())
        with pytest.raises(TimeoutError):
            following.result(0.3)
        handoff.cancel()
        assert [event.sequence for event in following.result(30)] == [1, 2]

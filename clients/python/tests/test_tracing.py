import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider

import baton
from baton import v1

tracer = TracerProvider().get_tracer("tests")


def trace_id(span):
    return trace.format_trace_id(span.get_span_context().trace_id)


def remote_parent(entries):
    parent = trace.SpanContext(7, 9, True, trace.TraceFlags(1), trace.TraceState(entries))
    return trace.set_span_in_context(trace.NonRecordingSpan(parent))


def active_trace(_):
    with tracer.start_as_current_span("work") as span:
        return [trace_id(span), span.get_span_context().trace_state.to_header()]


def delegates(_, job):
    with tracer.start_as_current_span("delegate") as span:
        return [trace_id(span), *job.send("leaf", 1, returns=list[str])]


async def delegates_async(_, job):
    with tracer.start_as_current_span("delegate") as span:
        return [trace_id(span), *await job.send("leaf", 1, returns=list[str])]


@pytest.mark.parametrize("handler", [delegates, delegates_async])
def test_handlers_and_their_children_join_the_senders_trace(sender, serve, handler):
    serve(handler)
    serve(active_trace, "leaf")
    with tracer.start_as_current_span("send", remote_parent([("shop", "eu")])) as span:
        sent = sender.start("analyst", goal="Trace", returns=list[str])
    assert sent.result() == [trace_id(span), trace_id(span), "shop=eu"]
    assert sent.status().trace.trace_id == trace_id(span)


def test_each_async_send_carries_its_own_span(server):
    async def send(client):
        with tracer.start_as_current_span("send") as span:
            sent = await client.start("analyst", goal="Trace")
        return trace_id(span), (await sent.status()).trace.trace_id

    async def send_together():
        async with baton.AsyncClient(server.address, token=token) as client:
            return await asyncio.gather(*(send(client) for _ in range(5)))

    token, _ = server.token("sender"), server.token("analyst")
    active, stored = zip(*asyncio.run(send_together()), strict=True)
    assert stored == active
    assert len(set(stored)) == 5


def test_a_handler_is_in_no_trace_but_its_handoffs(server, sender):
    async def analyst(_):
        return trace_id(trace.get_current_span())

    async def run():
        with tracer.start_as_current_span("start-up"):
            serving = asyncio.create_task(baton.worker(analyst).serve(receiver))
        try:
            return await asyncio.to_thread(untraced.result), await asyncio.to_thread(traced.result)
        finally:
            serving.cancel()
            await asyncio.wait([serving])

    receiver = server.client("analyst")
    with tracer.start_as_current_span("send") as span:
        traced = sender.start("analyst", goal="Trace", returns=str)
    untraced = sender.start("analyst", goal="Trace", returns=str)
    of_untraced, of_traced = asyncio.run(run())
    assert of_traced == trace_id(span)
    # With no exporter, the server gives a handoff a trace id but no span to be under.
    assert of_untraced == "0" * 32
    assert of_untraced != of_traced


def test_a_long_tracestate_loses_its_oldest_entries(server, sender):
    server.token("analyst")
    entries = [(name, "x" * 200) for name in ("new", "older", "oldest")]
    with tracer.start_as_current_span("send", remote_parent(entries)):
        sent = sender.start("analyst", goal="Trace")
    assert sent.status().trace.tracestate == f"new={'x' * 200},older={'x' * 200}"


def test_a_trace_in_the_request_is_kept(server, sender):
    server.token("analyst")
    envelope = v1.Envelope(route=v1.Route(agent="analyst"), task=v1.Task(goal="Trace"))
    request = v1.SendHandoffRequest(envelope=envelope, trace=v1.TraceContext(trace_id="run-7"))
    with tracer.start_as_current_span("send"):
        stored = sender.call(request).handoff.trace
    assert (stored.trace_id, stored.traceparent) == ("run-7", "")

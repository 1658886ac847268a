"""Carries the W3C trace context through handoffs, if `opentelemetry-api` is installed."""

from collections.abc import Iterator
from contextlib import contextmanager

from baton import v1

try:
    from opentelemetry import context

    # Not the global propagator, which may be set to another format than the contract's.
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
except ImportError:
    _IS_INSTALLED = False
else:
    _IS_INSTALLED = True

# The server refuses a send with a longer one.
_TRACESTATE_CHARACTERS = 512


def current_trace() -> v1.TraceContext | None:
    """The active span's, if there is one."""
    headers: dict[str, str] = {}
    if _IS_INSTALLED:
        TraceContextTextMapPropagator().inject(headers)
    if not headers:
        return None
    state = headers.get("tracestate", "")
    while len(state) > _TRACESTATE_CHARACTERS:
        # The oldest entry is the last.
        state = state.rpartition(",")[0]
    return v1.TraceContext(traceparent=headers["traceparent"], tracestate=state)


@contextmanager
def within(trace: v1.TraceContext) -> Iterator[None]:
    """An empty trace hides the span in which the worker was started, if any."""
    if not _IS_INSTALLED:
        yield
        return
    headers = {"traceparent": trace.traceparent, "tracestate": trace.tracestate}
    token = context.attach(TraceContextTextMapPropagator().extract(headers))
    try:
        yield
    finally:
        context.detach(token)

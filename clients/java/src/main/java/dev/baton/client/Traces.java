package dev.baton.client;

import dev.baton.v1.TraceContext;
import io.opentelemetry.api.trace.propagation.W3CTraceContextPropagator;
import io.opentelemetry.context.Context;
import io.opentelemetry.context.propagation.TextMapGetter;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;

/** Carries OpenTelemetry's context into a send, and out to a handler. */
final class Traces {
  private static final TextMapGetter<TraceContext> HEADERS = new TextMapGetter<>() {
    @Override
    public Iterable<String> keys(TraceContext trace) {
      return W3CTraceContextPropagator.getInstance().fields();
    }

    @Override
    public String get(TraceContext trace, String key) {
      return key.equals("traceparent") ? trace.getTraceparent() : trace.getTracestate();
    }
  };

  private Traces() {}

  static Optional<TraceContext> current() {
    Map<String, String> headers = new HashMap<>();
    W3CTraceContextPropagator.getInstance().inject(Context.current(), headers, Map::put);
    return Optional.ofNullable(headers.get("traceparent")).map(parent ->
        TraceContext.newBuilder().setTraceparent(parent).setTracestate(headers.getOrDefault("tracestate", "")).build());
  }

  static Context contextOf(TraceContext trace) {
    return W3CTraceContextPropagator.getInstance().extract(Context.root(), trace, HEADERS);
  }
}

import { type Context, ROOT_CONTEXT, context, createTraceState, isSpanContextValid, trace } from "@opentelemetry/api";
import type { TraceContext } from "./proto.js";

export function currentTrace(): Pick<TraceContext, "traceparent" | "tracestate"> | undefined {
  const span = trace.getSpanContext(context.active());
  if (!span || !isSpanContextValid(span)) return undefined;
  const flags = span.traceFlags.toString(16).padStart(2, "0");
  return { traceparent: `00-${span.traceId}-${span.spanId}-${flags}`, tracestate: span.traceState?.serialize() ?? "" };
}

export function contextOf(handoffTrace: TraceContext | undefined): Context {
  const [, traceId, spanId, flags] = handoffTrace?.traceparent.split("-") ?? [];
  if (!traceId || !spanId || !flags) return ROOT_CONTEXT;
  const [traceFlags, traceState] = [parseInt(flags, 16), createTraceState(handoffTrace?.tracestate)];
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags, traceState, isRemote: true });
}

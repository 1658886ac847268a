//! The W3C trace context of a send.

use super::Checks;
use crate::proto::v1::TraceContext;

/// The context, with its trace id filled in from its `traceparent`.
pub fn checked(mut trace: TraceContext, checks: &mut Checks<'_>) -> TraceContext {
    checks.key("trace.trace_id", &trace.trace_id);
    let is_header = trace.tracestate.len() <= 512
        && trace.tracestate.bytes().all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte));
    checks.require(is_header, "trace.tracestate", "must be at most 512 printable ASCII characters");
    if !trace.traceparent.is_empty() {
        let id = trace_id(&trace.traceparent);
        checks.require(id.is_some(), "trace.traceparent", "is not a W3C traceparent");
        if trace.trace_id.is_empty() {
            trace.trace_id = id.unwrap_or_default().to_owned();
        }
    }
    trace
}

fn trace_id(traceparent: &str) -> Option<&str> {
    let is_hex = |part: &str, length| {
        part.len() == length && part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |part: &str, length| is_hex(part, length) && part.bytes().any(|byte| byte != b'0');
    match traceparent.split('-').collect::<Vec<_>>()[..] {
        [version, trace, span, flags] if version != "ff" => {
            (is_hex(version, 2) && is_id(trace, 32) && is_id(span, 16) && is_hex(flags, 2))
                .then_some(trace)
        }
        _ => None,
    }
}

//! The W3C trace context of a send.

use std::fmt;

use super::Checks;
use crate::contract::{
    proto::v1::{SendHandoffRequest, TraceContext},
    text::is_hex,
};

#[derive(Debug, Clone, Copy)]
pub struct Traceparent {
    pub trace_id: u128,
    pub span_id: u64,
    pub is_sampled: bool,
}

impl Traceparent {
    pub fn parse(text: &str) -> Option<Self> {
        let [version, trace, span, flags] = text.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        hex(version, 2).filter(|version| *version != 0xff)?;
        Some(Self {
            trace_id: Self::trace_id(trace)?,
            span_id: hex(span, 16).filter(|id| *id > 0)?.try_into().ok()?,
            is_sampled: hex(flags, 2)? & 1 == 1,
        })
    }

    pub fn trace_id(text: &str) -> Option<u128> {
        hex(text, 32).filter(|id| *id > 0)
    }
}

impl fmt::Display for Traceparent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "00-{:032x}-{:016x}-{:02x}",
            self.trace_id,
            self.span_id,
            u8::from(self.is_sampled)
        )
    }
}

fn hex(text: &str, length: usize) -> Option<u128> {
    u128::from_str_radix(text, 16).ok().filter(|_| is_hex(text, length))
}

fn is_tracestate(text: &str) -> bool {
    text.len() <= 512 && text.bytes().all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte))
}

impl SendHandoffRequest {
    /// Takes a context from headers or variables, unless the send has its own. The sender may never
    /// have seen those, so what is malformed is left out, as the W3C asks.
    pub(crate) fn inherit_trace(&mut self, traceparent: &str, tracestate: &str) {
        if self.trace().traceparent.is_empty() && Traceparent::parse(traceparent.trim()).is_some() {
            self.trace_mut().traceparent = traceparent.trim().into();
            self.trace_mut().tracestate =
                if is_tracestate(tracestate) { tracestate.trim() } else { "" }.into();
        }
    }
}

/// The context, with its trace id filled in from its `traceparent`.
pub fn checked(mut trace: TraceContext, checks: &mut Checks<'_>) -> TraceContext {
    checks.key("trace.trace_id", &trace.trace_id);
    checks.require(
        is_tracestate(&trace.tracestate),
        "trace.tracestate",
        "must be at most 512 printable ASCII characters",
    );
    let parent = Traceparent::parse(&trace.traceparent);
    checks.require(
        parent.is_some() || trace.traceparent.is_empty(),
        "trace.traceparent",
        "is not a W3C traceparent",
    );
    if let Some(parent) = parent.filter(|_| trace.trace_id.is_empty()) {
        trace.trace_id = format!("{:032x}", parent.trace_id);
    }
    trace
}

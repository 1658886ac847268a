//! What every page shares: the frame around it, and how it shows times, figures and content.

use std::sync::Arc;

use askama::Template;
use axum::response::{Html, IntoResponse, Response};
use prost_types::Timestamp;

use crate::{
    contract::{
        error::{Error, Result},
        json::Parser,
        proto::{
            time::{self, timestamp_ms},
            v1::{Approval, Handoff, HandoffState, ResultPacket, Right, result_packet::Output},
            wording::{self, period},
        },
        text::clip,
    },
    domain::auth::Caller,
};

/// Longer text is cut, so that a page stays quick to draw.
pub const MAX_SHOWN_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Frame {
    /// `None` until someone has logged in.
    pub visitor: Option<Arc<Caller>>,
    /// With its query.
    pub path: String,
    /// Follows from the credential, which another site cannot read.
    pub csrf: String,
    pub now_ms: i64,
}

pub fn render(page: &impl Template) -> Result<Response> {
    page.render().map(|html| Html(html).into_response()).map_err(Error::internal)
}

impl Frame {
    /// The entries of the menu, each with whether the page belongs under it.
    pub fn menu(&self) -> Vec<(&'static str, &'static str, bool)> {
        let mut entries = vec![
            ("/console", "Handoffs"),
            ("/console/waiting", "Waiting"),
            ("/console/agents", "Agents"),
        ];
        entries.extend(self.has(Right::Observe).then_some(("/console/trends", "Trends")));
        let current = entries.iter().rfind(|(path, _)| self.path.starts_with(path)).copied();
        entries.into_iter().map(|entry| (entry.0, entry.1, Some(entry) == current)).collect()
    }

    pub fn has(&self, right: Right) -> bool {
        self.visitor.as_ref().is_some_and(|caller| caller.has(right))
    }

    pub fn has_asked_for(&self, approval: &Approval) -> bool {
        self.visitor.as_ref().is_some_and(|caller| caller.is_behind(&approval.requester))
    }

    pub fn ago(&self, time: &Option<Timestamp>) -> String {
        match time.map(|time| self.now_ms - timestamp_ms(time)) {
            None => String::new(),
            Some(..1_000) => "just now".into(),
            Some(ms @ ..60_000) => format!("{} s ago", ms / 1_000),
            Some(ms @ ..3_600_000) => format!("{} min ago", ms / 60_000),
            Some(ms) => format!("{} ago", period(ms)),
        }
    }

    /// From its send to its end, or until now.
    pub fn took(&self, handoff: &Handoff) -> String {
        period(
            handoff.end_time.map_or(self.now_ms, timestamp_ms)
                - handoff.create_time.map_or(0, timestamp_ms),
        )
    }
}

pub fn exactly(time: &Option<Timestamp>) -> String {
    time.map(time::format).unwrap_or_default()
}

/// To the second, such as `2030-01-31 09:30:00 UTC`.
pub fn clock(time: &Option<Timestamp>) -> String {
    exactly(&time.map(|time| Timestamp { nanos: 0, ..time })).replace('T', " ").replace('Z', " UTC")
}

/// A count, with commas between its thousands.
pub fn grouped(count: impl ToString) -> String {
    let mut text = count.to_string();
    for place in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(place, ',');
    }
    text
}

/// Who it is with, or for.
pub fn receiver(handoff: &Handoff) -> &str {
    if handoff.agent.is_empty() { "any agent" } else { &handoff.agent }
}

/// That of the whole run. Empty if it has cost nothing.
pub fn cost(handoff: &Handoff) -> String {
    Some(handoff.run_usage().total().cost_micros)
        .filter(|cost| *cost > 0)
        .map(wording::money)
        .unwrap_or_default()
}

/// Why it fell short. Empty if it did not.
pub fn shortfall(handoff: &Handoff) -> String {
    match handoff.state() {
        _ if !handoff.failure_code.is_empty() => handoff.failure_code.clone(),
        HandoffState::Failed | HandoffState::Partial => wording::spaced(&handoff.reason()),
        _ => String::new(),
    }
}

pub fn title(handoff: &Handoff) -> &str {
    match handoff.title.as_str() {
        _ if handoff.is_erased => "(erased)",
        _ if handoff.is_review => "Review of the draft",
        "" => "(no goal)",
        title => title,
    }
}

/// The class that gives a state its colour.
pub fn tone(state: HandoffState) -> &'static str {
    use HandoffState::*;
    match state {
        Completed => "good",
        Failed => "bad",
        NeedsInput | Partial => "warn",
        Working | Offered | InReview => "busy",
        Queued | Waiting | Canceled | Unspecified => "idle",
    }
}

pub fn shown(text: &str) -> String {
    clip(text, MAX_SHOWN_BYTES)
}

/// Indented, with its numbers and key order as they were written.
pub fn pretty(json: &str) -> String {
    let value = Some(json)
        .filter(|json| !is_cut(json))
        .and_then(|json| Parser::strict(json, 100).whole().ok());
    // Indenting must not push the end out of sight.
    value
        .map(|value| format!("{value:#}"))
        .filter(|text| !is_cut(text))
        .unwrap_or_else(|| shown(json))
}

pub fn is_cut(text: &str) -> bool {
    text.len() > MAX_SHOWN_BYTES
}

pub fn output(result: &ResultPacket) -> String {
    match &result.output {
        Some(Output::OutputJson(json)) => pretty(json),
        Some(Output::OutputText(text)) => shown(text),
        None => String::new(),
    }
}

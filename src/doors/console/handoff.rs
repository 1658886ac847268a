//! One handoff: its tree, its events, what went in and what came out.

use askama::Template;
use axum::response::Response;

use super::{
    page::{self, Frame, Visit, render, shown},
    timeline::Timeline,
};
use crate::{
    contract::{
        error::Result,
        packet,
        proto::{
            Word,
            time::timestamp_ms,
            v1::*,
            wording::{self, period, sentence, spaced},
        },
    },
    service::Inspection,
};

#[derive(Template)]
#[template(path = "handoff.html")]
struct HandoffPage {
    frame: Frame,
    handoff: Handoff,
    timeline: Timeline,
    is_sender: bool,
    is_whole_tree: bool,
    events: Vec<HandoffEvent>,
    /// The sequence number that the next page of events follows, if there is one.
    later: Option<u32>,
    chain: Option<Result<u64, String>>,
    envelope: String,
}

struct Meter {
    name: &'static str,
    used: u64,
    limit: Option<u64>,
}

pub async fn show(Visit { services, caller, frame, id, fields, .. }: Visit) -> Result<Response> {
    fields.allow(&["after"])?;
    let Inspection { mut handoff, tree, is_whole_tree, events, chain } =
        services.queries.inspect(&caller, &id, fields.number("after")?).await?;
    let envelope =
        handoff.envelope.take().map(|envelope| packet::write_message(&envelope)).transpose()?;
    render(&HandoffPage {
        is_sender: services.queries.acts_as_sender(&caller, &handoff.id).await?,
        timeline: Timeline::new(tree, frame.now_ms),
        later: events
            .last()
            .map(|event| event.sequence)
            .filter(|last| *last < handoff.last_sequence),
        envelope: envelope.map(|envelope| shown(&format!("{envelope:#}"))).unwrap_or_default(),
        frame,
        handoff,
        is_whole_tree,
        events,
        chain,
    })
}

impl HandoffPage {
    fn is_live(&self) -> bool {
        self.timeline.lanes.iter().any(|lane| !lane.handoff.is_final)
    }

    fn name_of(&self, id: &str) -> String {
        let lane = self.timeline.lanes.iter().find(|lane| lane.handoff.id == id);
        lane.map_or(id, |lane| page::title(&lane.handoff)).to_owned()
    }

    fn offset(&self, event: &HandoffEvent) -> String {
        period(
            event.time.map_or(0, timestamp_ms) - self.handoff.create_time.map_or(0, timestamp_ms),
        )
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let (handoff, telemetry) = (&self.handoff, self.handoff.telemetry());
        let score = |score: Option<f64>| score.map(|score| score.to_string()).unwrap_or_default();
        let count = |count: u32| if count == 0 { String::new() } else { count.to_string() };
        let labels = handoff.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let disposition = Some(handoff.disposition())
            .filter(|disposition| *disposition != Disposition::Unspecified);
        let [queued, working] = wording::times(handoff, self.frame.now_ms);
        given([
            ("Disposition", disposition.as_ref().map(Word::word).unwrap_or_default()),
            ("Queued", queued),
            ("Working", working),
            ("Attempts", count(handoff.attempt)),
            ("Whole run", wording::usage(handoff.run_usage().total())),
            ("Models", sentence(handoff.run_usage().models.iter().map(wording::model_usage), "; ")),
            ("Cost limit", handoff.budget().max_cost.map(wording::money).unwrap_or_default()),
            ("Repairs", count(telemetry.repairs)),
            ("Retries", wording::retries(telemetry)),
            ("Fell back from", telemetry.fell_back_from.join(", ")),
            ("Confidence", score(telemetry.confidence)),
            ("Review score", score(telemetry.review_score)),
            ("Task type", handoff.task_type.clone()),
            ("Schema", telemetry.output_schema.clone()),
            ("Protocol", telemetry.protocol_version.clone()),
            ("Conversation", handoff.conversation_id.clone()),
            ("Labels", sentence(labels, ", ")),
            ("Sent", page::clock(&handoff.create_time)),
            ("Started", page::clock(&handoff.start_time)),
            ("Ended", page::clock(&handoff.end_time)),
            ("Deadline", page::clock(&handoff.deadline.filter(|_| !handoff.is_final))),
            ("Trace", handoff.trace().trace_id.clone()),
        ])
    }

    fn policy(&self) -> Vec<(&'static str, String)> {
        let policy = self.handoff.policy();
        let tools = StringList::entries(&policy.allowed_tools);
        given([
            ("Classification", policy.classification().word()),
            ("Tools", if tools.is_empty() { "none".into() } else { tools.join(", ") }),
            ("Need approval", policy.approval_required.join(", ")),
            ("Disallowed", policy.disallowed_actions.join(", ")),
            ("Scopes", StringList::entries(&policy.scopes).join(", ")),
            ("Checksum", self.handoff.policy_checksum.chars().take(16).collect()),
        ])
    }

    fn meters(&self) -> [Meter; 3] {
        let (spend, budget) = (self.handoff.spend(), self.handoff.budget());
        [
            Meter { name: "Tokens", used: spend.usage().tokens(), limit: budget.max_tokens },
            Meter {
                name: "Tool calls",
                used: spend.usage().tool_calls.into(),
                limit: budget.max_tool_calls.map(u64::from),
            },
            Meter {
                name: "Retries",
                used: spend.retries.into(),
                limit: budget.max_retries.map(u64::from),
            },
        ]
    }
}

fn given<const N: usize>(facts: [(&'static str, String); N]) -> Vec<(&'static str, String)> {
    facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
}

/// Whether an event is a setback, which the eye should find first.
fn is_setback(event: &HandoffEvent) -> bool {
    let content = event.content();
    let is_refusal =
        matches!(event.reason(), EventReason::ToolCallDenied | EventReason::ApprovalDenied);
    is_refusal || content.refusal.is_some() || (event.sequence > 1 && !content.failures.is_empty())
}

fn recovery(result: &ResultPacket) -> String {
    sentence(result.recovery().map(|step| spaced(&step)), ", ")
}

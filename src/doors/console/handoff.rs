//! One handoff: its tree, its events, what went in and what came out.

use askama::Template;
use axum::response::Response;

use super::{
    events,
    fields::Fields,
    page::{self, Frame, MAX_SHOWN_BYTES, render, shown},
    text::spelled,
    tree::Tree,
    visit::Visit,
};
use crate::{
    contract::{
        error::Result,
        files::References,
        packet,
        proto::{
            Word,
            time::timestamp_ms,
            v1::*,
            wording::{self, period, sentence, spaced},
        },
    },
    doors::ingress::downloads,
    service::{Highlights, Inspection, Members, Powers},
};

#[derive(Template)]
#[template(path = "handoff.html")]
struct HandoffPage {
    frame: Frame,
    fields: Fields,
    handoff: Handoff,
    powers: Powers,
    /// The time between two updates, if it can still change.
    refresh_ms: Option<u64>,
    highlights: Highlights,
    /// Those that it gave and those that it was sent, each under a heading.
    files: [(&'static str, Vec<File>); 2],
    tree: Tree,
    events: Vec<HandoffEvent>,
    children: Members,
    /// The query of the next page of events. Empty if there is none.
    later: String,
    chain: Option<Result<u64, String>>,
    envelope: String,
}

struct Meter {
    name: &'static str,
    used: u64,
    limit: Option<u64>,
}

pub async fn show(visit: Visit) -> Result<Response> {
    visit.fields.allow(&["after", "failed", "tree"])?;
    let tree = Tree::around(&visit).await?;
    let Visit { services, caller, frame, id, fields, .. } = visit;
    let Inspection {
        mut handoff,
        powers,
        is_live,
        events,
        later,
        log_bytes,
        children,
        highlights,
        chain,
    } = Box::pin(services.queries.inspect(&caller, &id, fields.number("after")?)).await?;
    let envelope = handoff.envelope.take();
    let files = [
        (
            "Files that it made",
            handoff
                .result
                .as_deref()
                .into_iter()
                .fold(References::default(), References::result)
                .files(),
        ),
        (
            "Files that it was sent",
            envelope
                .as_deref()
                .into_iter()
                .fold(References::default(), References::envelope)
                .files(),
        ),
    ];
    let envelope = envelope.map(|envelope| packet::write_message(&*envelope)).transpose()?;
    // Each update reads the whole log, so a long one is updated less often.
    let pause_ms = if handoff.state() == HandoffState::Working { 500 } else { 1000 };
    let refresh_ms =
        (is_live || handoff.dead_letter).then_some((log_bytes >> 10).clamp(pause_ms, 8000));
    render(&HandoffPage {
        later: later.map(|last| fields.at("after", &last.to_string())).unwrap_or_default(),
        envelope: envelope.map(|envelope| shown(&format!("{envelope:#}"))).unwrap_or_default(),
        frame,
        fields,
        handoff,
        powers,
        refresh_ms,
        highlights,
        files,
        tree,
        events,
        children,
        chain,
    })
}

pub async fn download(Visit { services, caller, id, fields, .. }: Visit) -> Result<Response> {
    let request =
        DownloadFileRequest { sha256: id, handoff_id: fields.get("handoff").into(), offset: 0 };
    downloads::respond(
        &services,
        &caller,
        request,
        Some(fields.get("name")).filter(|name| !name.is_empty()),
    )
    .await
}

impl HandoffPage {
    fn outcome(&self) -> String {
        let (receiver, took) = (page::receiver(&self.handoff), self.frame.took(&self.handoff));
        match self.handoff.state() {
            HandoffState::Completed => format!("Completed by {receiver} in {took}"),
            HandoffState::Failed => {
                format!("Failed after {took}: {}", spaced(&self.handoff.reason()))
            }
            HandoffState::Partial => {
                format!("Ended in part after {took}: {}", spaced(&self.handoff.reason()))
            }
            HandoffState::Canceled => format!("Canceled after {took}"),
            HandoffState::Working => format!("{receiver} is working on it"),
            HandoffState::NeedsInput => {
                format!("{receiver} has a question for {}", self.handoff.sender)
            }
            HandoffState::InReview => format!("The draft of {receiver} is in review"),
            HandoffState::Waiting => "It waits for its children or an approval".into(),
            _ => format!("It waits for {receiver}"),
        }
    }

    /// Whether its setbacks still explain anything.
    fn is_unfinished(&self) -> bool {
        self.handoff.state() != HandoffState::Completed
    }

    /// The end of it, since that is where it grows.
    fn streamed_text(&self) -> &str {
        let text = &self.highlights.text;
        &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_SHOWN_BYTES))..]
    }

    fn child_title(&self, id: &str) -> String {
        self.children.get(id).map_or(id, page::title).to_owned()
    }

    /// With its date, unless that is the day of the send.
    fn time_of(&self, event: &HandoffEvent) -> String {
        let (time, sent) = (page::clock(&event.time), page::clock(&self.handoff.create_time));
        let day = sent.split_inclusive(' ').next().unwrap_or_default();
        time.trim_start_matches(day).trim_end_matches(" UTC").to_owned()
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

fn recovery(result: &ResultPacket) -> String {
    sentence(result.recovery().map(|step| spaced(&step)), ", ")
}

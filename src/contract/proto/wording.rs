//! Events and figures in words, for the command line and the console.

use super::{
    Word,
    time::duration_ms,
    v1::{acknowledgment::Answer, *},
};
use crate::contract::text::clip;

pub const MAX_CELL_BYTES: usize = 2000;
/// How far statistics look back, unless that is given.
pub const DEFAULT_WINDOW: &str = "24h";

pub fn spaced(value: &impl Word) -> String {
    value.word().replace('_', " ")
}

/// What happened, without the time or the state.
pub fn event(event: &HandoffEvent) -> String {
    let is_taken = matches!(event.reason(), EventReason::Offered | EventReason::Accepted);
    let receiver = if is_taken { receiver(&event.build, &event.instance) } else { String::new() };
    sentence([spaced(&event.reason()), receiver, details(event)], ": ")
}

/// Who a route leads to.
pub fn route(route: &Route) -> String {
    match route.agent.as_str() {
        "" => format!("any agent that can {}", route.capabilities.join(" and ")),
        agent => agent.to_owned(),
    }
}

/// What a receiver has said of itself.
pub fn receiver(build: &str, instance: &str) -> String {
    let named =
        [("build", build), ("instance", instance)].into_iter().filter(|(_, name)| !name.is_empty());
    sentence(named.map(|(kind, name)| format!("{kind} {name}")), ", ")
}

/// What an event carries, on one line.
pub fn details(event: &HandoffEvent) -> String {
    let content = event.content();
    let mut details = vec![content.fraction.map(percent).unwrap_or_default(), content.note.clone()];
    if event.reason() == EventReason::Accepted {
        details.push(format!("attempt {}", event.attempt));
    }
    if let Some(Answer::Accept(acceptance)) =
        content.acknowledgment.as_ref().and_then(|a| a.answer.as_ref())
    {
        details.extend(acceptance.queries.iter().cloned());
    }
    if !content.checkpoint_json.is_empty() {
        details.push("checkpoint saved".into());
    }
    details.extend(
        content
            .chunk
            .iter()
            .flat_map(|chunk| &chunk.artifact)
            .map(|artifact| format!("a chunk of {}", artifact.id)),
    );
    details.extend([
        content.text.clone(),
        content.child_id.clone(),
        content.approval_id.clone(),
        content.once_name.clone(),
    ]);
    details.extend(
        content.tool_call.iter().flat_map(|call| [call.tool.clone(), call.approval_id.clone()]),
    );
    details.extend(content.transfer.iter().map(|transfer| transfer.reason.clone()));
    details.extend(content.added_usage.iter().map(model_usage));
    details.extend(content.retry_after.map(|time| format!("for {}", elapsed(Some(time)))));
    details.extend(content.turns.iter().map(DialogueTurn::text));
    match &content.refusal {
        Some(refusal) => details.extend(
            refusal
                .violations
                .iter()
                .map(|v| sentence([v.pointer.clone(), v.message.clone()], ": ")),
        ),
        None => details.extend(content.failures.iter().map(|failure| failure.message.clone())),
    }
    details.extend(
        content
            .review
            .iter()
            .filter(|review| review.is_approved)
            .map(|review| review.feedback.clone()),
    );
    clip(&sentence(details, ", ").replace('\n', " / "), MAX_CELL_BYTES)
}

pub fn percent(fraction: f64) -> String {
    format!("{:.0}%", fraction * 100.0)
}

pub fn sentence(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}

/// A share, with a decimal place, so that a rare failure does not read as none.
pub fn rate(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

/// Millionths as an amount, with no digit lost.
pub fn money(micros: u64) -> String {
    let fraction = format!("{:06}", micros % 1_000_000);
    format!("{}.{:0<2}", micros / 1_000_000, fraction.trim_end_matches('0'))
}

/// Such as `cost 0.25, tokens 1200`.
pub fn usage(usage: &Usage) -> String {
    let counts = [("tokens", usage.tokens()), ("tool calls", usage.tool_calls.into())];
    let counts = counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(what, count)| format!("{what} {count}"));
    let cost = (usage.cost_micros > 0).then(|| format!("cost {}", money(usage.cost_micros)));
    sentence(cost.into_iter().chain(counts), ", ")
}

pub fn model_usage(of_model: &ModelUsage) -> String {
    sentence([of_model.model.clone(), usage(of_model.usage())], ": ")
}

pub fn period(ms: i64) -> String {
    match ms.max(0) {
        ms @ ..1_000 => format!("{ms} ms"),
        ms @ ..60_000 => format!("{} s", (ms / 100) as f64 / 10.0),
        ms @ ..3_600_000 => format!("{} min", (ms / 6_000) as f64 / 10.0),
        ms @ ..172_800_000 => format!("{} h", (ms / 360_000) as f64 / 10.0),
        ms => format!("{} days", ms / 86_400_000),
    }
}

/// A dash where there is no time.
pub fn elapsed(time: Option<prost_types::Duration>) -> String {
    time.map_or("-".into(), |time| period(duration_ms(time)))
}

/// The time that a handoff has been queued and worked on, with the stay that it is in.
pub fn times(handoff: &Handoff, now_ms: i64) -> [String; 2] {
    let stay_ms = handoff.stay_ms(now_ms);
    let clocks = [
        (
            handoff.telemetry().time_queued,
            matches!(handoff.state(), HandoffState::Queued | HandoffState::Offered),
        ),
        (handoff.telemetry().time_working, handoff.state() == HandoffState::Working),
    ];
    clocks.map(|(past, is_running)| {
        let parts = past.map(duration_ms).into_iter().chain(is_running.then_some(stay_ms));
        parts.reduce(i64::saturating_add).map(period).unwrap_or_default()
    })
}

/// Such as `made as ID`. Empty if the same call was never approved before.
pub fn earlier(approval: &Approval) -> String {
    let said = |earlier: &EarlierApproval| match earlier.state() {
        ApprovalState::Used => format!("made as {}", earlier.id),
        _ => format!("approved as {}", earlier.id),
    };
    sentence(approval.earlier.iter().map(said), ", ")
}

/// Such as `lease lost 2, work failed 1`.
pub fn retries(telemetry: &Telemetry) -> String {
    let reasons = telemetry.retries.iter();
    sentence(reasons.map(|(reason, count)| format!("{} {count}", reason.replace('_', " "))), ", ")
}

/// The statistics as tables, each with its title and then its heading.
pub fn statistics(all: &GetStatisticsResponse) -> [(&'static str, Vec<Vec<String>>); 6] {
    type Column = (&'static str, fn(&Statistics) -> String);
    const HANDOFFS: Column = ("Handoffs", |group| group.handoffs.to_string());
    const FAILED: Column = ("Failed", |group| group.failed.to_string());
    const TOKENS: Column =
        ("Tokens", |group| group.input_tokens.saturating_add(group.output_tokens).to_string());
    const TOOL_CALLS: Column = ("Tool calls", |group| group.tool_calls.to_string());
    const COST: Column = ("Cost", |group| money(group.cost_micros));
    const RUN_COST: Column = ("Run cost", |group| money(group.run_cost_micros));
    let table = |groups: &[Statistics], kind, columns: &[Column]| {
        let name: Column =
            (
                kind,
                |group| if group.name.is_empty() { "(none)".into() } else { group.name.clone() },
            );
        let columns = || [&name].into_iter().chain(columns);
        let heading = columns().map(|(title, _)| (*title).to_owned()).collect();
        let rows = groups.iter().map(|group| columns().map(|(_, cell)| cell(group)).collect());
        [heading].into_iter().chain(rows).collect()
    };
    let agents: [Column; 9] = [
        HANDOFFS,
        FAILED,
        ("p50", |group| elapsed(group.p50)),
        ("p95", |group| elapsed(group.p95)),
        ("Fallback rate", |group| rate(group.fallback_rate)),
        TOKENS,
        TOOL_CALLS,
        COST,
        RUN_COST,
    ];
    let schemas: [Column; 4] = [
        ("Version", |group| group.protocol_version.clone()),
        ("Results", |group| group.results_checked.to_string()),
        ("Refused", |group| group.results_refused.to_string()),
        ("Failure rate", |group| rate(group.schema_failure_rate)),
    ];
    let builds: [Column; 9] = [
        HANDOFFS,
        ("Completed", |group| group.completed.to_string()),
        ("Deliveries", |group| group.deliveries.to_string()),
        ("Failed attempts", |group| group.failed_attempts.to_string()),
        ("Refused", |group| group.results_refused.to_string()),
        ("p50", |group| elapsed(group.p50)),
        ("p95", |group| elapsed(group.p95)),
        TOKENS,
        COST,
    ];
    let retries: Column = ("Mean retries", |group| format!("{:.2}", group.mean_retries));
    [
        ("By agent", table(&all.agents, "Agent", &agents)),
        ("By build", table(&all.builds, "Build", &builds)),
        ("By sender", table(&all.senders, "Sender", &agents)),
        ("By schema", table(&all.schemas, "Schema", &schemas)),
        (
            "By task type",
            table(
                &all.task_types,
                "Task type",
                &[HANDOFFS, FAILED, retries, TOKENS, TOOL_CALLS, COST, RUN_COST],
            ),
        ),
        ("By model", table(&all.models, "Model", &[HANDOFFS, TOKENS, COST])),
    ]
}

//! A handoff in words.

use super::output::time;
use crate::contract::{
    proto::{
        Word,
        v1::{result_packet::Output, *},
        wording::{self, MAX_CELL_BYTES, percent, sentence},
    },
    text::clip,
};

/// The rows of `baton status`.
pub fn facts(handoff: &Handoff) -> Vec<[String; 2]> {
    let number = |count: u32| if count == 0 { String::new() } else { count.to_string() };
    let telemetry = handoff.telemetry();
    let [queued, working] = wording::times(handoff, jiff::Timestamp::now().as_millisecond());
    let mut rows = vec![
        ("id", handoff.id.clone()),
        ("state", format!("{} ({})", handoff.state().word(), handoff.reason().word())),
        ("task", handoff.title.clone()),
        ("from", handoff.sender.clone()),
        ("fairness key", handoff.fairness_key.clone()),
        ("to", handoff.agent.clone()),
        ("receiver", wording::receiver(&handoff.build, &handoff.instance)),
        ("attempt", number(handoff.attempt)),
        (
            "progress",
            handoff.fraction.filter(|_| !handoff.is_final).map(percent).unwrap_or_default(),
        ),
        ("sent", time(handoff.create_time)),
        ("earliest start", time(handoff.earliest_start)),
        ("deadline", time(handoff.deadline.filter(|_| !handoff.is_final))),
        ("ended", time(handoff.end_time)),
        ("failure code", handoff.failure_code.clone()),
        ("parent", handoff.parent_id.clone()),
        ("live children", number(handoff.live_children)),
        ("steps left", number(handoff.steps_left)),
        ("time queued", queued),
        ("time working", working),
        ("repairs", number(telemetry.repairs)),
        ("retries", wording::retries(telemetry)),
        ("spent", spent(handoff.spend())),
        ("whole run", wording::usage(handoff.run_usage().total())),
        ("trace", handoff.trace().trace_id.clone()),
        ("redrive of", handoff.redrive_of.clone()),
        ("redriven as", handoff.redriven_as.clone()),
        ("checkpoint", handoff.checkpoint_json.clone()),
    ];
    rows.extend(
        handoff.run_usage().models.iter().map(|model| ("model", wording::model_usage(model))),
    );
    rows.extend(
        handoff.failures.iter().map(|failure| {
            ("failure", format!("attempt {}: {}", failure.attempt, failure.message))
        }),
    );
    rows.extend(
        handoff
            .dialogue
            .iter()
            .map(|turn| (if turn.is_answer { "answer" } else { "question" }, turn.text())),
    );
    rows.extend(handoff.lineage.iter().map(|entry| {
        ("worked on by", sentence([entry.agent.clone(), entry.summary.clone()], ": "))
    }));
    rows.extend(handoff.approvals.iter().map(|a| {
        ("approval", format!("{} is {}: {} {}", a.id, a.state().word(), a.tool, a.arguments_json))
    }));
    if let Some(result) = &handoff.result {
        rows.push((
            "review score",
            result.review_score.map(|score| score.to_string()).unwrap_or_default(),
        ));
        rows.push(("summary", result.summary.clone()));
        rows.push(("recovery", sentence(result.recovery().map(|step| step.word()), ", ")));
        if let Some(Output::OutputJson(text) | Output::OutputText(text)) = &result.output {
            rows.push((
                if handoff.is_final { "output" } else { "draft" },
                text.trim_end().to_owned(),
            ));
        }
    }
    rows.push(("next", next_step(handoff)));
    let given = rows.into_iter().filter(|(_, value)| !value.is_empty());
    given.map(|(name, value)| [name.to_owned(), clip(&value, MAX_CELL_BYTES)]).collect()
}

/// Why a handoff that is ready has not completed, and what can be done.
pub fn outcome(handoff: &Handoff) -> String {
    let cause = match handoff.state() {
        HandoffState::NeedsInput => handoff.dialogue.last().map(DialogueTurn::text),
        _ => handoff.failures.last().map(|failure| failure.message.clone()),
    };
    let head =
        format!("{} is {} ({})", handoff.id, handoff.state().word(), handoff.reason().word());
    sentence([head, clip(&cause.unwrap_or_default(), MAX_CELL_BYTES), next_step(handoff)], "; ")
}

fn spent(spend: &Spend) -> String {
    let retries = (spend.retries > 0).then(|| format!("retries {}", spend.retries));
    sentence([wording::usage(spend.usage())].into_iter().chain(retries), ", ")
}

fn next_step(handoff: &Handoff) -> String {
    let id = &handoff.id;
    match handoff.state() {
        HandoffState::NeedsInput if handoff.reason() == EventReason::UserTokenExpired => {
            format!("run `baton answer {id} --user-token-file FILE`")
        }
        HandoffState::NeedsInput if handoff.draft_fits => {
            format!("run `baton answer {id}` with a text or --accept-draft")
        }
        HandoffState::NeedsInput => format!("run `baton answer {id} TEXT`"),
        _ if handoff.dead_letter => format!("run `baton redrive {id}` to try again"),
        _ => String::new(),
    }
}

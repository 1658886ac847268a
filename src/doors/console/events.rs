//! Says of each event who did what, and to whom.

use crate::{
    contract::proto::{
        v1::*,
        wording::{self, spaced},
    },
    service::Members,
};

pub fn headline(event: &HandoffEvent, approvals: &[Approval], children: &Members) -> String {
    use EventReason::*;
    let (content, agent) = (event.content(), &event.agent);
    let actor = match (event.actor.as_str(), event.administrator.as_str()) {
        ("baton", _) => "Baton".to_owned(),
        (actor, "") => actor.to_owned(),
        (actor, administrator) => format!("{administrator}, as {actor},"),
    };
    let child = |unknown| {
        children
            .get(&content.child_id)
            .map(|it| it.agent.as_str())
            .filter(|it| !it.is_empty())
            .unwrap_or(unknown)
    };
    let reviewer = content.review.as_ref().map_or("The reviewer", |review| &review.reviewer);
    let tool = content.tool_call.as_ref().map_or("a tool", |call| &call.tool);
    let approval = approvals.iter().find(|approval| approval.id == content.approval_id);
    let call = approval
        .map_or("a call".into(), |it| format!("the call of {} to {}", it.requester, it.tool));
    match event.reason() {
        Sent => format!(
            "{actor} sent it{}",
            to(content.routes.first().or(first_route(content.envelope())))
        ),
        Offered => format!("Offered to {agent}"),
        Accepted => format!("{agent} accepted it"),
        Undelivered => format!("The delivery did not reach {agent}"),
        OfferExpired => format!("{agent} did not answer the offer"),
        Busy => format!("{actor} was busy"),
        Rejected => format!("{actor} rejected it"),
        Progress if content.starts_text => format!("{actor} began to write"),
        Progress => format!("{actor} reported progress"),
        ResultRefused => format!("Baton refused the result of {agent}"),
        RepairsExhausted => format!("Baton refused the result of {agent}, with no repair left"),
        ResultAccepted => format!("{actor} gave a result that fits"),
        PartialResult => format!("{actor} gave a partial result"),
        StepCompleted => format!("{actor} finished a step"),
        QuestionAsked => format!("{actor} asked the sender"),
        LowConfidence => format!("{actor} gave a result with too little confidence"),
        InputProvided => format!("{actor} answered"),
        DraftAccepted => format!("{actor} took the draft"),
        WorkFailed => format!("{actor} reported a failure"),
        LeaseLost => format!("{agent} lost its lease"),
        AttemptTimedOut => format!("The attempt of {agent} timed out"),
        Released => format!("{actor} gave it back"),
        Canceled => format!("{actor} canceled it"),
        Redriven => format!("{actor} redrove it"),
        Dismissed => format!("{actor} dismissed it"),
        Erased => format!("{actor} erased its content"),
        Delegated => format!("{actor} delegated to {}", child("another agent")),
        Transferred => format!("{actor} transferred it{}", to(content.routes.first())),
        ReviewRequested => format!("The draft went to {} for review", child("a reviewer")),
        ReviewApproved => format!("{reviewer} approved the draft"),
        ReviewSentBack => format!("{reviewer} sent the draft back"),
        ToolCallAllowed => format!("Baton let {agent} call {tool}"),
        ToolCallDenied => format!("Baton did not let {agent} call {tool}"),
        ApprovalRequested => format!("{actor} asked for approval to call {tool}"),
        ApprovalGranted => format!("{actor} approved {call}"),
        ApprovalDenied => format!("{actor} denied {call}"),
        ApprovalWithdrawn => format!("{actor} took back its request for {call}"),
        UserTokenRenewed => format!("{actor} renewed the end user's token"),
        UsageAdded => format!("{actor} reported usage"),
        SchemaChanged => format!("{actor} changed the output schema"),
        OnceStarted => format!("{actor} began a step that runs once"),
        ResultSaved => format!("{actor} saved a result"),
        OnceWithdrawn => format!("{actor} gave a step up"),
        // The rest are Baton's own rules, whoever's call set them off.
        BreakerOpen => "Baton took the next route".into(),
        NoCandidate => "Baton took the next route, since no agent was left on this one".into(),
        PickupTimedOut => "Nobody on the route accepted it in time".into(),
        NotAcceptedInTime => "Nobody accepted it in time".into(),
        DeadlinePassed => "The deadline passed".into(),
        BudgetSpent => "The budget ran out".into(),
        WaitEnded => "Its wait ended".into(),
        ParentEnded => "Baton canceled it, since its parent ended".into(),
        Narrowed => "Baton narrowed it, as an ancestor was".into(),
        NoVerdict => "The review ended without a verdict".into(),
        UserTokenExpired => "The end user's token expired".into(),
        HistoryFull => "Its history became too long".into(),
        reason @ (Administered | Unspecified) => spaced(&reason),
    }
}

fn first_route(envelope: &Envelope) -> Option<&Route> {
    envelope.route.as_ref().or_else(|| envelope.delivery().steps.first()?.routes.first())
}

fn to(route: Option<&Route>) -> String {
    route.map(|route| format!(" to {}", wording::route(route))).unwrap_or_default()
}

/// What it carries that the headline has not said.
pub fn details(event: &HandoffEvent) -> String {
    let mut event = event.clone();
    let content = event.content_mut();
    (content.text, content.approval_id, content.child_id) = Default::default();
    let denial = content.tool_call.take().map(|call| call.denial_reason());
    let denial = denial.filter(|it| *it != DenialReason::Unspecified).map(|it| spaced(&it));
    let code = content.failures.last().map(|it| it.code.clone());
    let is_taken = matches!(event.reason(), EventReason::Offered | EventReason::Accepted);
    let receiver = is_taken.then(|| wording::receiver(&event.build, &event.instance));
    wording::sentence(
        [denial, code, receiver].into_iter().flatten().chain([wording::details(&event)]),
        ": ",
    )
}

/// Whether it is a setback, which the eye should find first.
pub fn is_setback(event: &HandoffEvent) -> bool {
    let content = event.content();
    let is_refusal =
        matches!(event.reason(), EventReason::ToolCallDenied | EventReason::ApprovalDenied);
    is_refusal || content.refusal.is_some() || (event.sequence > 1 && !content.failures.is_empty())
}

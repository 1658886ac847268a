//! Puts a record and the content that it points at together, as callers see them.

mod approvals;
mod snapshot;
mod watched;

use std::sync::Arc;

use prost::Message;

pub use self::watched::for_watcher;
use super::{
    checker::Checker,
    identity::Identity,
    log::{EventLog, Events},
    registry::LiveRegistry,
};
use crate::{
    contract::{
        error::Result,
        limits::Limits,
        proto::{
            time::{duration, timestamp},
            v1::{result_packet::Output, *},
        },
    },
    domain::{
        auth::{Keyring, LeaseId},
        lifecycle::{MAX_FAILURES_KEPT, Outcome},
        stored::{Pointer, Record},
    },
    storage::{Filter, Store, Tag},
};

const CHILDREN_IN_DELIVERY: usize = 100;

pub struct Views {
    pub(super) checker: Arc<Checker>,
    pub(super) events: Arc<EventLog>,
    pub(super) identity: Arc<Identity>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

impl Views {
    /// All that a record points at. The envelope is large, so it is left out unless it is wanted.
    pub async fn content(&self, record: &Record, with_envelope: bool) -> Result<EventContent> {
        let pointers = record.content();
        let envelope = pointers.envelope.filter(|_| with_envelope);
        let single = [&envelope, &pointers.checkpoint, &pointers.result, &pointers.transfer]
            .into_iter()
            .flatten();
        let all = single.chain(&pointers.turns).chain(&pointers.failures);
        let events = self
            .events
            .events_at(record.id(), all.map(|pointer| pointer.sequence).collect())
            .await?;
        let mut failures: Vec<_> =
            at(&events, &pointers.failures).flat_map(|c| c.failures.clone()).collect();
        failures.drain(..failures.len().saturating_sub(MAX_FAILURES_KEPT));
        let envelope = match pointers.output_schema.and(envelope) {
            Some(_) => self.send_in_force(record).await?.content().envelope.clone(),
            None => at(&events, &envelope).find_map(|content| content.envelope.clone()),
        };
        Ok(EventContent {
            envelope,
            checkpoint_json: at(&events, &pointers.checkpoint)
                .map(|c| c.checkpoint_json.as_str())
                .collect(),
            result: at(&events, &pointers.result).find_map(|content| content.result.clone()),
            turns: at(&events, &pointers.turns).flat_map(|content| content.turns.clone()).collect(),
            failures,
            transfer: at(&events, &pointers.transfer).find_map(|content| content.transfer.clone()),
            ..EventContent::default()
        })
    }

    /// A handoff's first event, with the output schema that holds now.
    pub async fn send_in_force(&self, record: &Record) -> Result<Arc<HandoffEvent>> {
        let mut sent = self.events.event_at(record.id(), 1).await?;
        if let Some(pointer) = record.content().output_schema {
            let changed = self.events.event_at(record.id(), pointer.sequence).await?;
            let contract =
                Arc::make_mut(&mut sent).content_mut().envelope_mut().return_contract_mut();
            contract.output_schema_json.clone_from(&changed.content().output_schema_json);
        }
        Ok(sent)
    }

    pub async fn previous_result(&self, record: &Record) -> Result<Option<ResultPacket>> {
        let Some(pointer) = record.content().previous_result else { return Ok(None) };
        Ok(self
            .events
            .event_at(record.id(), pointer.sequence)
            .await?
            .content()
            .result
            .as_deref()
            .cloned())
    }

    async fn children(&self, record: &Record) -> Result<Vec<ChildSummary>> {
        if !record.family().has_children {
            return Ok(Vec::new());
        }
        let filter = Filter::tagged(&record.namespace, [Tag::Parent(record.id())]);
        let children = self.store.reader().await?.list(&filter, CHILDREN_IN_DELIVERY).await?;
        let summary = |Handoff { id, idempotency_key, title, agent, state, .. }| ChildSummary {
            id,
            idempotency_key,
            title,
            agent,
            state,
        };
        Ok(children
            .into_iter()
            .rev()
            .filter_map(|child| child.handoff)
            .filter(|child| !child.is_review)
            .map(summary)
            .collect())
    }

    pub async fn status(&self, record: &Record, view: View) -> Result<Handoff> {
        let state = record.state();
        let rolls_back = matches!(state, HandoffState::Failed | HandoffState::Canceled);
        let is_fixed = state == HandoffState::Partial
            && record.handoff().disposition() == Disposition::Fallback;
        let mut content =
            self.content(record, rolls_back || is_fixed || view == View::Full).await?;
        let (envelope, result) = (content.envelope.take(), content.result.take());
        let result = result.or_else(|| {
            fixed_result(record.handoff(), envelope.as_ref().filter(|_| is_fixed)?).map(Box::new)
        });
        let mut handoff = self.with_history(record, content).await?;
        handoff.result = result
            .filter(|_| state.is_ready())
            .map(|result| Box::new(as_it_stands(*result, record, view)));
        handoff.rollback = rolls_back.then(|| Rollback {
            original_state: envelope.as_ref().and_then(|envelope| envelope.state.clone()),
            work_began: record.work_began(),
        });
        handoff.envelope = envelope.filter(|_| view == View::Full);
        if view == View::Full {
            self.shed_copies(&mut handoff);
        }
        Ok(handoff)
    }

    /// The full view holds some content twice, which can be more than a response may.
    fn shed_copies(&self, handoff: &mut Handoff) {
        let fits = |handoff: &Handoff| handoff.encoded_len() + 64 <= self.limits.max_message_bytes;
        if !fits(handoff) {
            handoff.result.iter_mut().for_each(|result| result.raw_text.clear());
        }
        if !fits(handoff) {
            handoff.rollback.iter_mut().for_each(|rollback| rollback.original_state = None);
        }
    }

    pub async fn delivery(&self, Outcome { record, remaining, .. }: &Outcome) -> Result<Delivery> {
        let mut content = self.content(record, true).await?;
        let namespace_state = self.registry.current().namespace(&record.namespace)?.clone();
        let schema = self.checker.output_schema(content.envelope(), &namespace_state).await?;
        let user_token = self.identity.user_token(record).await?;
        Ok(Delivery {
            bundled_output_schema_json: schema
                .iter()
                .filter_map(|schema| schema.rewritten())
                .collect(),
            envelope: content
                .envelope
                .take()
                .map(|envelope| Envelope { signed_packet: String::new(), ..*envelope }),
            draft: content.result.take().map(|it| without_copies(*it)),
            transfer: content.transfer.take(),
            previous_result: self.previous_result(record).await?.map(without_copies),
            children: self.children(record).await?,
            remaining_budget: Some(*remaining).filter(|budget| *budget != Budget::default()),
            lease: self.lease(record).map(|lease| Lease { user_token, ..lease }),
            handoff: Some(self.with_history(record, content).await?),
        })
    }

    async fn with_history(&self, record: &Record, content: EventContent) -> Result<Handoff> {
        Ok(Handoff {
            dialogue: content.turns,
            failures: content.failures,
            checkpoint_json: content.checkpoint_json,
            approvals: self.approvals(record, record.approvals.iter().collect()).await?,
            ..record.handoff().clone()
        })
    }

    /// The current lease, which only its holder may be given.
    pub fn lease(&self, record: &Record) -> Option<Lease> {
        let lease_state = record.lease_state.as_ref()?;
        Some(Lease {
            token: LeaseId::of(record)?.token(&self.keyring),
            expire_time: Some(timestamp(lease_state.expires_at_ms)),
            period: Some(duration(lease_state.period_ms)),
            user_token: String::new(),
        })
    }
}

fn at<'a>(
    events: &'a Events,
    pointers: impl IntoIterator<Item = &'a Pointer>,
) -> impl Iterator<Item = &'a EventContent> {
    pointers.into_iter().filter_map(|pointer| events.get(&pointer.sequence)?.content.as_deref())
}

fn without_copies(result: ResultPacket) -> ResultPacket {
    ResultPacket { raw_text: String::new(), signed_packet: String::new(), ..result }
}

fn fixed_result(handoff: &Handoff, envelope: &Envelope) -> Option<ResultPacket> {
    let output = match envelope.delivery().fallback_result.as_ref()?.output.clone()? {
        fixed_result::Output::OutputJson(text) => Output::OutputJson(text),
        fixed_result::Output::OutputText(text) => Output::OutputText(text),
    };
    Some(ResultPacket {
        output: Some(output),
        summary: "The sender's fallback result.".into(),
        ..handoff.own_result()
    })
}

/// The event keeps the status that the receiver gave. In a handoff's status, it follows the state.
fn as_it_stands(mut result: ResultPacket, record: &Record, view: View) -> ResultPacket {
    match record.state() {
        HandoffState::Completed => result.set_status(ResultStatus::Completed),
        HandoffState::Partial => result.set_status(ResultStatus::Partial),
        HandoffState::NeedsInput => result.set_status(ResultStatus::NeedsInput),
        _ => {}
    }
    if record.state() == HandoffState::Completed {
        result.question.clear();
    }
    let is_approved = record.handoff().reason() == EventReason::ReviewApproved;
    result.review_score = record.handoff().telemetry().review_score.filter(|_| is_approved);
    result.run_usage.clone_from(&record.handoff().run_usage);
    if view == View::Full { result } else { without_copies(result) }
}

pub fn event_in(view: View, event: &HandoffEvent) -> HandoffEvent {
    let mut event = event.clone();
    if let Some(content) = event.content.as_mut().filter(|_| view != View::Full) {
        content.envelope = None;
        content.result.iter_mut().for_each(|result| result.raw_text.clear());
    }
    event
}

//! Puts a record and the content that it points at together, as callers see them.

use prost::Message;

use super::{Broker, log::Events};
use crate::{
    auth::LeaseId,
    error::Result,
    lifecycle::MAX_FAILURES_KEPT,
    proto::{
        storage::{Pointer, Record},
        time::{duration, timestamp},
        v1::{
            Delivery, EventContent, EventReason, Handoff, HandoffEvent, HandoffState, Lease,
            ResultPacket, ResultStatus, Rollback, View,
        },
    },
};

impl Broker {
    /// All that a record points at. The envelope is large, so it is left out unless it is wanted.
    pub(super) async fn content(
        &self,
        record: &Record,
        with_envelope: bool,
    ) -> Result<EventContent> {
        let pointers = record.content();
        let envelope = pointers.envelope.filter(|_| with_envelope);
        let single = [&envelope, &pointers.checkpoint, &pointers.result].into_iter().flatten();
        let all = single.chain(&pointers.turns).chain(&pointers.failures);
        let events =
            self.events_at(record.id(), all.map(|pointer| pointer.sequence).collect()).await?;
        let mut failures: Vec<_> =
            at(&events, &pointers.failures).flat_map(|c| c.failures.clone()).collect();
        failures.drain(..failures.len().saturating_sub(MAX_FAILURES_KEPT));
        Ok(EventContent {
            envelope: at(&events, &envelope).find_map(|content| content.envelope.clone()),
            checkpoint_json: at(&events, &pointers.checkpoint)
                .map(|c| c.checkpoint_json.as_str())
                .collect(),
            result: at(&events, &pointers.result).find_map(|content| content.result.clone()),
            turns: at(&events, &pointers.turns).flat_map(|content| content.turns.clone()).collect(),
            failures,
            ..EventContent::default()
        })
    }

    pub(super) async fn status(&self, record: &Record, view: View) -> Result<Handoff> {
        let state = record.state();
        let rolls_back = matches!(state, HandoffState::Failed | HandoffState::Canceled);
        let mut content = self.content(record, rolls_back || view == View::Full).await?;
        let (envelope, result) = (content.envelope.take(), content.result.take());
        let mut handoff = with_history(record, content);
        handoff.result =
            result.filter(|_| state.is_ready()).map(|result| as_it_stands(result, record, view));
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

    pub(super) async fn delivery(&self, record: &Record) -> Result<Delivery> {
        let mut content = self.content(record, true).await?;
        let space = self.directory().space(&record.namespace)?.clone();
        let schema = self.checker.output_schema(content.envelope(), &space).await?;
        Ok(Delivery {
            bundled_output_schema_json: schema
                .iter()
                .filter_map(|schema| schema.bundled())
                .collect(),
            envelope: content.envelope.take(),
            draft: content
                .result
                .take()
                .map(|draft| ResultPacket { raw_text: String::new(), ..draft }),
            lease: self.lease(record),
            handoff: Some(with_history(record, content)),
        })
    }

    /// The current lease, which only its holder may be given.
    pub(super) fn lease(&self, record: &Record) -> Option<Lease> {
        let tenure = record.tenure.as_ref()?;
        Some(Lease {
            token: LeaseId::of(record)?.token(&self.keyring),
            expire_time: Some(timestamp(tenure.expires_at_ms)),
            period: Some(duration(tenure.period_ms)),
        })
    }
}

fn at<'a>(
    events: &'a Events,
    pointers: impl IntoIterator<Item = &'a Pointer>,
) -> impl Iterator<Item = &'a EventContent> {
    pointers.into_iter().filter_map(|pointer| events.get(&pointer.sequence)?.content.as_ref())
}

fn with_history(record: &Record, content: EventContent) -> Handoff {
    Handoff {
        dialogue: content.turns,
        failures: content.failures,
        checkpoint_json: content.checkpoint_json,
        ..record.handoff().clone()
    }
}

/// The event keeps the status that the receiver gave. In a handoff's status, it follows the state.
fn as_it_stands(mut result: ResultPacket, record: &Record, view: View) -> ResultPacket {
    match record.state() {
        HandoffState::Completed => result.set_status(ResultStatus::Completed),
        HandoffState::Partial => result.set_status(ResultStatus::Partial),
        HandoffState::NeedsInput => result.set_status(ResultStatus::NeedsInput),
        _ => {}
    }
    if record.handoff().reason() == EventReason::DraftAccepted {
        result.question.clear();
    }
    if view != View::Full {
        result.raw_text.clear();
    }
    result
}

pub fn event_in(view: View, event: &HandoffEvent) -> HandoffEvent {
    let mut event = event.clone();
    if let Some(content) = event.content.as_mut().filter(|_| view != View::Full) {
        content.envelope = None;
        content.result.iter_mut().for_each(|result| result.raw_text.clear());
    }
    event
}

//! Calls in short.

use std::pin::pin;

use baton::{Error, v1::result_packet::Output};
use futures_util::TryStreamExt;

use super::*;

pub const SCHEMA: &str =
    r#"{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}"#;

/// A goal for the analyst that is retried without delay, with `fields` laid over it.
pub fn envelope(fields: Value) -> Value {
    fn lay(base: &mut Value, over: Value) {
        match (base, over) {
            (Value::Object(base), Value::Object(over)) => {
                over.into_iter()
                    .for_each(|(key, value)| lay(base.entry(key).or_insert(Value::Null), value));
            }
            (base, over) => *base = over,
        }
    }
    let mut envelope = json!({
        "route": { "agent": "analyst" },
        "task": { "goal": "Count the errors" },
        "delivery": { "retry": { "initialBackoff": "0s" } },
    });
    lay(&mut envelope, fields);
    envelope
}

pub fn with_schema() -> Value {
    json!({ "returnContract": { "outputSchemaJson": SCHEMA } })
}

pub fn output(handoff: &Handoff) -> &str {
    match handoff.result.as_ref().and_then(|result| result.output.as_ref()) {
        Some(Output::OutputJson(text) | Output::OutputText(text)) => text,
        None => panic!("no output in {handoff:?}"),
    }
}

pub trait Calls {
    async fn register(&self, name: &str) -> Client;
    async fn send(&self, fields: Value) -> Result<Handoff, Error>;
    async fn status(&self, id: &str) -> Result<Handoff, Error>;
    async fn cancel(&self, id: &str) -> Result<CancelHandoffResponse, Error>;
    async fn list(&self, filter: Value) -> Vec<String>;
    async fn receive(&self, request: Value) -> Option<Held>;
    /// Waits for work, and accepts it.
    async fn take(&self) -> Held;
    /// All the events, up to the end.
    async fn history(&self, id: &str) -> Vec<HandoffEvent>;
    async fn event_after(&self, id: &str, sequence: u32, reason: EventReason) -> HandoffEvent;
}

impl Calls for Client {
    async fn register(&self, name: &str) -> Client {
        self.with_token(
            &self.create_agent(msg! { "agent": { "name": name } }).await.unwrap().secret,
        )
        .unwrap()
    }

    async fn send(&self, fields: Value) -> Result<Handoff, Error> {
        Ok(self.send_handoff(msg! { "envelope": envelope(fields) }).await?.handoff.unwrap())
    }

    async fn status(&self, id: &str) -> Result<Handoff, Error> {
        Ok(self.get_status(msg! { "handoffId": id }).await?.handoff.unwrap())
    }

    async fn cancel(&self, id: &str) -> Result<CancelHandoffResponse, Error> {
        self.cancel_handoff(msg! { "handoffId": id }).await
    }

    async fn list(&self, filter: Value) -> Vec<String> {
        self.list_handoffs(message(filter))
            .await
            .unwrap()
            .handoffs
            .into_iter()
            .map(|handoff| handoff.id)
            .collect()
    }

    async fn receive(&self, request: Value) -> Option<Held> {
        let delivery = self.receive_handoff(message(request)).await.unwrap().delivery?;
        let (handoff, token) =
            (delivery.handoff.clone().unwrap(), delivery.lease.clone().unwrap().token);
        Some(Held {
            id: handoff.id.clone(),
            lease: self.with_token(&token).unwrap(),
            handoff,
            token,
            delivery,
        })
    }

    async fn take(&self) -> Held {
        self.receive(json!({ "wait": "60s", "accept": true })).await.expect("no work came")
    }

    async fn history(&self, id: &str) -> Vec<HandoffEvent> {
        soon(self.stream_progress(msg! { "handoffId": id }).try_collect()).await.unwrap()
    }

    async fn event_after(&self, id: &str, sequence: u32, reason: EventReason) -> HandoffEvent {
        let mut events =
            pin!(self.stream_progress(msg! { "handoffId": id, "afterSequence": sequence }));
        loop {
            let event = soon(events.try_next())
                .await
                .unwrap()
                .unwrap_or_else(|| panic!("it ended without {reason:?}"));
            if event.reason() == reason {
                return event;
            }
        }
    }
}

pub fn reasons(events: &[HandoffEvent]) -> Vec<EventReason> {
    events.iter().map(HandoffEvent::reason).collect()
}

/// A delivery, and a client whose credential is its lease.
pub struct Held {
    pub id: String,
    pub handoff: Handoff,
    pub delivery: Delivery,
    pub token: String,
    pub lease: Client,
}

impl Held {
    pub async fn submit(&self, raw_text: &str) -> Result<SubmitResultResponse, Error> {
        self.lease.submit_result(msg! { "rawText": raw_text }).await
    }

    pub async fn give(&self, result: Value) -> HandoffState {
        self.lease.submit_result(msg! { "result": result }).await.unwrap().state()
    }

    pub async fn fail(&self, message: &str) -> HandoffState {
        self.give(json!({ "status": "RESULT_STATUS_FAILED", "failure": { "message": message } }))
            .await
    }

    pub async fn report(&self, request: Value) -> Result<ReportProgressResponse, Error> {
        self.lease.report_progress(message(request)).await
    }

    pub async fn acknowledge(&self, answer: Value) -> Result<AcknowledgeHandoffResponse, Error> {
        self.lease.acknowledge_handoff(msg! { "acknowledgment": answer }).await
    }
}

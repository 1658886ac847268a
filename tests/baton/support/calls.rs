//! Calls in short.

use std::pin::pin;

use baton::{Error, v1::result_packet::Output};
use futures_util::TryStreamExt;

use super::*;

pub const SCHEMA: &str =
    r#"{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}"#;

fn lay(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter()
                .for_each(|(key, value)| lay(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

/// A goal for the analyst that is retried without delay, with `fields` laid over it.
pub fn envelope(fields: Value) -> Value {
    let mut envelope = json!({
        "route": { "agent": "analyst" },
        "task": { "goal": "Count the errors" },
        "delivery": { "retry": { "initialBackoff": "0s" } },
    });
    lay(&mut envelope, fields);
    envelope
}

/// Fields that send to any agent with a capability.
pub fn to_any(capability: &str) -> Value {
    json!({ "route": { "agent": "", "capabilities": [capability] } })
}

/// Fields that give steps, each as its routes.
pub fn in_steps(steps: Value) -> Value {
    let steps: Vec<_> =
        steps.as_array().unwrap().iter().map(|routes| json!({ "routes": routes })).collect();
    json!({ "route": null, "delivery": { "steps": steps } })
}

pub fn and(mut fields: Value, more: Value) -> Value {
    lay(&mut fields, more);
    fields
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
    async fn register_as(&self, agent: Value) -> Client;
    /// An agent with a role of its own.
    async fn with_role(&self, name: &str, role: Value) -> Client;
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
        self.register_as(json!({ "name": name })).await
    }

    async fn register_as(&self, agent: Value) -> Client {
        self.with_token(&self.create_agent(msg! { "agent": agent }).await.unwrap().secret).unwrap()
    }

    async fn with_role(&self, name: &str, mut role: Value) -> Client {
        role["name"] = name.into();
        self.put_role(msg! { "role": role }).await.unwrap();
        self.register_as(json!({ "name": name, "role": name })).await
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

    pub async fn authorize(
        &self,
        tool: &str,
        arguments: &str,
        call_id: &str,
    ) -> AuthorizeToolCallResponse {
        self.lease
            .authorize_tool_call(
                msg! { "tool": tool, "argumentsJson": arguments, "callId": call_id },
            )
            .await
            .unwrap()
    }

    pub async fn wait_for(&self, what: WaitFor) -> HandoffState {
        self.lease.release_handoff(msg! { "waitFor": what.as_str_name() }).await.unwrap().state()
    }

    pub async fn acknowledge(&self, answer: Value) -> Result<AcknowledgeHandoffResponse, Error> {
        self.lease.acknowledge_handoff(msg! { "acknowledgment": answer }).await
    }
}

/// Calls about finished work.
impl Held {
    /// Sends a child to the clerk, which has one attempt.
    pub async fn child(&self, key: &str, fields: Value) -> Result<Handoff, Error> {
        let usual =
            json!({ "route": { "agent": "clerk" }, "delivery": { "retry": { "maxAttempts": 1 } } });
        let request = msg! { "envelope": envelope(and(usual, fields)), "idempotencyKey": key };
        Ok(self.lease.send_handoff(request).await?.handoff.unwrap())
    }

    /// The saved value, or nothing if the work is to be done.
    pub async fn once(&self, name: &str) -> Result<String, Error> {
        Ok(self.lease.begin_once(msg! { "name": name }).await?.value_json)
    }

    pub async fn save(&self, name: &str, value: &str) {
        assert_eq!(self.once(name).await.unwrap(), "");
        self.lease.finish_once(msg! { "name": name, "valueJson": value }).await.unwrap();
    }

    pub async fn give_up(&self) {
        let failure =
            json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": false } });
        assert_eq!(self.give(failure).await, HandoffState::Failed);
    }

    pub async fn ask(&self, question: &str) {
        self.give(json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": question })).await;
    }

    pub async fn pay(&self, cost_micros: u64) {
        let usage = json!({ "inputTokens": 10, "costMicros": cost_micros });
        self.lease.add_usage(msg! { "model": "tiny", "usage": usage }).await.unwrap();
    }
}

pub fn at_most_once() -> Value {
    json!({ "delivery": { "retry": { "atMostOnce": true } } })
}

pub fn run_cost(handoff: &Handoff) -> u64 {
    handoff.run_usage.as_ref().map_or(0, |run| run.total.unwrap().cost_micros)
}

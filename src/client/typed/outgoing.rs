//! A send that is being put together.

use std::time::Duration;

use opentelemetry::{Context, trace::TraceContextExt};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use super::{Fault, File, Handoff, sender::Sender, values};
use crate::{
    client::Client,
    contract::proto::{
        time::duration,
        v1::{self, task::Due, *},
    },
};

/// A send that is being put together. End it with [`Self::send`] or [`Self::start`].
#[must_use = "nothing is sent until `send` or `start`"]
pub struct Outgoing {
    sender: Sender,
    request: SendHandoffRequest,
    /// Or what is wrong with the payload.
    files: Result<Vec<File>, Fault>,
}

impl Client {
    /// Begins a send to an agent.
    pub fn hand_off(&self, agent: &str, payload: &impl Serialize) -> Outgoing {
        Outgoing::new(Sender { client: self.clone(), parent: None }, agent, payload)
    }

    /// A handoff that was sent earlier.
    pub fn handoff<T>(&self, id: &str) -> Handoff<T> {
        Handoff::new(Sender { client: self.clone(), parent: None }, id.to_owned())
    }
}

impl Outgoing {
    pub(crate) fn new(sender: Sender, agent: &str, payload: &impl Serialize) -> Self {
        let mut envelope = Envelope { route: Some(Route::to(agent)), ..Default::default() };
        let files = values::write(payload).map(|(json, files)| {
            envelope.payload_json = if json == "null" { String::new() } else { json };
            files
        });
        Self {
            sender,
            request: SendHandoffRequest { envelope: Some(envelope), ..Default::default() },
            files,
        }
    }

    /// Sets anything else in the envelope, such as its routes, policy, budget or retries.
    pub fn with(mut self, edit: impl FnOnce(&mut Envelope)) -> Self {
        edit(self.request.envelope_mut());
        self
    }

    /// What is true once the task is done.
    pub fn goal(self, goal: &str) -> Self {
        self.with(|envelope| envelope.task_mut().goal = goal.into())
    }

    /// The time allowed.
    pub fn timeout(self, timeout: Duration) -> Self {
        let timeout = duration(timeout.as_millis().try_into().unwrap_or(i64::MAX));
        self.with(|envelope| envelope.task_mut().due = Some(Due::Timeout(timeout)))
    }

    /// The tools that the receiver may call.
    pub fn tools(self, tools: &[&str]) -> Self {
        let values = tools.iter().map(ToString::to_string).collect();
        self.with(|envelope| envelope.policy_mut().allowed_tools = Some(StringList { values }))
    }

    /// A label, by which it can be found.
    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(|envelope| _ = envelope.metadata_mut().labels.insert(key.into(), value.into()))
    }

    /// A file that travels beside the payload.
    pub fn file(mut self, file: File) -> Self {
        let artifact = Artifact::from(file.stored.clone());
        self.files.iter_mut().for_each(|files| files.push(file.clone()));
        self.with(|envelope| envelope.state_mut().artifacts.push(artifact))
    }

    /// The idempotency key: a send with the same one gets the first handoff back.
    pub fn key(mut self, key: &str) -> Self {
        self.request.idempotency_key = key.into();
        self
    }

    /// The token of the person for whom the work is done.
    pub fn user_token(mut self, token: &str) -> Self {
        self.request.user_token = token.into();
        self
    }

    /// Sends it, and waits for its output. `T` becomes the output schema, unless it is a `String`.
    pub async fn send<T: DeserializeOwned + JsonSchema>(self) -> Result<T, Fault> {
        self.begin(true).await?.result().await
    }

    /// The same, but it returns once the handoff is on disk.
    pub async fn start<T: JsonSchema>(self) -> Result<Handoff<T>, Fault> {
        self.begin(false).await
    }

    async fn begin<T: JsonSchema>(self, waits: bool) -> Result<Handoff<T>, Fault> {
        let (Self { sender, mut request, files }, schema) = (self, values::schema_of::<T>());
        if request.envelope().return_contract().output_schema_json.is_empty() && !schema.is_empty()
        {
            request.envelope_mut().return_contract_mut().output_schema_json = schema;
        }
        request.trace = current_trace();
        let files = files?;
        if let Some(parent) = &sender.parent {
            if request.idempotency_key.is_empty() {
                (request.idempotency_key, request.resumed_at_checkpoint) =
                    parent.keys.for_send(request.envelope());
            }
            parent.has_delegated.cancel();
        }
        sender.call(File::upload_all(&sender.client, &files)).await?;
        let sending = |wait: Option<_>| {
            sender.client.send_handoff(SendHandoffRequest {
                wait: wait.filter(|_| waits),
                ..request.clone()
            })
        };
        let status: v1::Handoff =
            sender.call(sender.client.waiting(sending)).await?.handoff.unwrap_or_default();
        Ok(Handoff::new(sender, status.id.clone()).with_status(status, waits))
    }
}

fn current_trace() -> Option<TraceContext> {
    let span = Context::map_current(|context| context.span().span_context().clone());
    span.is_valid().then(|| TraceContext {
        traceparent: format!(
            "00-{}-{}-{:02x}",
            span.trace_id(),
            span.span_id(),
            span.trace_flags()
        ),
        tracestate: span.trace_state().header(),
        ..Default::default()
    })
}

//! What a handler knows of its handoff, and can do with it.

use std::{
    pin::pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::Ordering::Relaxed},
};

use futures_util::TryStreamExt;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use super::notes::Notes;
use crate::{
    client::{
        Client,
        runtime::Lease,
        typed::{
            Fault, File, Outgoing,
            keys::{Keys, Scope},
            sender::{Parent, Sender},
            values::{self, Origin},
        },
    },
    contract::{
        error::Error,
        proto::v1::{self, *},
        text::clip,
    },
};

/// One run of a handler. What it sends are children of its handoff. Clones share the run.
///
/// A handler runs again from its start after a crash, a question, a wait or a repair. Its finished
/// children, answers and saved results are then handed back to it.
#[derive(Clone)]
pub struct Job(pub(super) Arc<Run>);

pub(super) struct Run {
    pub lease: Arc<Lease>,
    pub delivery: Arc<Delivery>,
    pub refusal: Option<Refusal>,
    pub notes: Arc<Notes>,
    pub stop: CancellationToken,
    pub keys: Arc<Keys>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The last one, with its number.
    pub checkpoint: (String, u32),
    pub has_saved_checkpoint: bool,
    pub attached: Vec<File>,
    /// It holds whatever the handler returns.
    pub ending: Option<Ending>,
    /// For each tool call that was allowed, the `once`s that it was made in.
    pub tool_calls: Vec<Vec<Arc<Scope>>>,
}

pub(super) enum Ending {
    Question { text: String, key: String },
    Wait(WaitFor),
}

impl Run {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn origin(&self) -> Origin {
        Origin(self.lease.holder.clone(), self.lease.handoff_id.clone())
    }

    /// Makes a call that the worker's stop does not cut short, since it records finished work.
    pub async fn record<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Fault> {
        match self.lease.ended.run_until_cancelled(call).await {
            Some(Err(error)) if error.reason() != ErrorReason::LeaseLost => Err(error.into()),
            Some(Ok(response)) => Ok(response),
            _ => {
                self.lease.ended.cancel();
                Err(Fault::Stopped)
            }
        }
    }

    /// Writes a value that is to be stored, and uploads its files.
    pub async fn stored(&self, (json, files): (String, Vec<File>)) -> Result<String, Fault> {
        if self.lease.secrets.are_in(&json) {
            return Err(Fault::Misfit(
                "it holds the lease token or the end user's, which is a secret".into(),
            ));
        }
        self.record(File::upload_all(&self.lease.holder, &files)).await.map(|()| json)
    }

    pub fn unless_stopped(&self) -> Result<(), Fault> {
        if self.stop.is_cancelled() || self.lease.ended.is_cancelled() {
            Err(Fault::Stopped)
        } else {
            Ok(())
        }
    }

    fn end_with<T>(&self, ending: Ending) -> Result<T, Fault> {
        self.state().ending.get_or_insert(ending);
        self.stop.cancel();
        Err(Fault::Stopped)
    }
}

/// The transfer's, where there is one.
pub(super) fn payload_of(delivery: &Delivery) -> &str {
    let transferred = delivery.transfer.as_ref().map(|transfer| transfer.payload_json.as_str());
    transferred.filter(|json| !json.is_empty()).unwrap_or(&delivery.envelope().payload_json)
}

fn key_conflict(cause: &str) -> Fault {
    Error::new(ErrorReason::IdempotencyKeyReused, cause).into()
}

impl Job {
    /// The handoff's id.
    pub fn id(&self) -> &str {
        &self.0.lease.handoff_id
    }

    /// What is true once the task is done.
    pub fn goal(&self) -> &str {
        &self.0.delivery.envelope().task().goal
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.0.delivery.handoff().attempt
    }

    /// All that was delivered. Read the checkpoint with [`Self::restore`].
    pub fn delivery(&self) -> &Delivery {
        &self.0.delivery
    }

    /// Why the last run's result did not fit, if this run is to repair that.
    pub fn refusal(&self) -> Option<&Refusal> {
        self.0.refusal.as_ref()
    }

    /// Makes any other call under the lease, such as a transfer.
    pub fn client(&self) -> &Client {
        &self.0.lease.holder
    }

    /// Resolves when this run is to end. The handler is dropped once its grace has passed.
    pub async fn stopped(&self) -> Fault {
        self.0.stop.cancelled().await;
        Fault::Stopped
    }

    /// Tells the sender how far the work is. The fraction is from 0 to 1.
    pub async fn progress(&self, note: &str, fraction: Option<f64>) -> Result<(), Fault> {
        let note = clip(&self.0.lease.secrets.redacted(note), 16 << 10);
        self.0
            .record(self.0.notes.report(ReportProgressRequest {
                note,
                fraction,
                ..Default::default()
            }))
            .await?;
        self.0.unless_stopped()
    }

    /// Adds to the text that the sender reads as it is written. It never waits.
    pub fn stream(&self, text: &str) {
        self.0.notes.write(text);
    }

    /// Adds to what the run has consumed. A key, such as a provider's id of its reply, counts once.
    pub async fn add_usage(
        &self,
        model: &str,
        usage: Usage,
        key: Option<&str>,
    ) -> Result<(), Fault> {
        let (model, key) = (model.into(), key.unwrap_or_default().into());
        self.0
            .record(self.client().add_usage(AddUsageRequest {
                model,
                usage: Some(usage),
                key,
                ..Default::default()
            }))
            .await
            .map(drop)
    }

    /// Saves where a later run can resume.
    pub async fn checkpoint(&self, value: &impl Serialize) -> Result<(), Fault> {
        let json = self.0.stored(values::write(value)?).await?;
        self.0
            .record(self.0.lease.report(ReportProgressRequest {
                checkpoint_json: json.clone(),
                ..Default::default()
            }))
            .await?;
        let mut state = self.0.state();
        (state.checkpoint, state.has_saved_checkpoint) = ((json, state.checkpoint.1 + 1), true);
        self.0.unless_stopped()
    }

    /// The last checkpoint. Once a run has resumed from one, equal sends and questions need keys of their own.
    pub fn restore<T: DeserializeOwned>(&self) -> Result<Option<T>, Fault> {
        let (json, number, is_own) = {
            let state = self.0.state();
            (state.checkpoint.0.clone(), state.checkpoint.1, state.has_saved_checkpoint)
        };
        if json.is_empty() {
            return Ok(None);
        }
        if !is_own {
            self.0.keys.resumed_at.store(number, Relaxed);
        }
        values::read(&json, &self.0.origin()).map(Some)
    }

    /// Those in its artifacts, its payload, the last step's result and the answers.
    pub fn files(&self) -> Vec<File> {
        let delivery = self.delivery();
        let state = delivery
            .transfer
            .as_ref()
            .and_then(|it| it.state.as_ref())
            .unwrap_or(delivery.envelope().state());
        let mut parts =
            Vec::from_iter(state.artifacts.iter().flat_map(|artifact| artifact.parts.clone()));
        parts.push(values::json_part(payload_of(delivery)));
        parts.extend(delivery.previous_result.iter().flat_map(values::parts_of));
        parts.extend(
            delivery
                .handoff()
                .dialogue
                .iter()
                .filter(|turn| turn.is_answer)
                .flat_map(|turn| turn.parts.clone()),
        );
        values::files_in(&parts, &self.0.origin())
    }

    /// Adds a file to the result of this run, beside its output.
    pub fn attach(&self, file: File) {
        self.0.state().attached.push(file);
    }

    /// Begins a child. With no key, it gets one from its content and the number of equal sends before it.
    pub fn hand_off(&self, agent: &str, payload: &impl Serialize) -> Outgoing {
        let Run { lease, keys, stop, .. } = &*self.0;
        let parent = Parent {
            keys: keys.clone(),
            stop: stop.clone(),
            has_delegated: lease.has_delegated.clone(),
        };
        Outgoing::new(Sender { client: lease.holder.clone(), parent: Some(parent) }, agent, payload)
    }

    /// Returns if every child has ended. Otherwise this run ends, and holds no slot until they have.
    pub async fn wait_for_children(&self) -> Result<(), Fault> {
        let request = GetStatusRequest { handoff_id: self.id().into(), ..Default::default() };
        let status: Option<v1::Handoff> =
            self.0.record(self.client().get_status(request)).await?.handoff;
        if status.is_some_and(|it| it.live_children > 0) {
            self.0.end_with(Ending::Wait(WaitFor::Children))
        } else {
            Ok(())
        }
    }

    /// Gives the sender's answer. With none yet, this run ends, and a later one must ask in the same words.
    pub fn ask(&self, question: &str, key: Option<&str>) -> Result<String, Fault> {
        let resumed_at = if key.is_some() { 0 } else { self.0.keys.resumed_at.load(Relaxed) };
        let key = key
            .map_or_else(|| self.0.keys.next(format!("ask {question}").as_bytes()), str::to_owned);
        let v1::Handoff { dialogue, stage, .. } = self.delivery().handoff();
        for asked in dialogue
            .iter()
            .filter(|turn| !turn.is_answer && turn.stage == *stage && turn.key == key)
        {
            match dialogue
                .iter()
                .find(|turn| turn.is_answer && turn.question_number == asked.question_number)
            {
                Some(_) if asked.text() != question => {
                    return Err(key_conflict("the key was used for a question in other words"));
                }
                Some(_) if asked.checkpoint_count < resumed_at => {
                    return Err(key_conflict(
                        "an equal question was answered before the checkpoint: give each a key",
                    ));
                }
                Some(answer) => return Ok(answer.text()),
                None => {}
            }
        }
        self.0.end_with(Ending::Question { text: question.into(), key })
    }

    /// Returns if the tool may be called. It keeps its slot while it waits for an approval.
    /// After a checkpoint, equal calls that need approval each take an id.
    pub async fn authorize(
        &self,
        tool: &str,
        arguments: &impl Serialize,
        call_id: Option<&str>,
    ) -> Result<(), Fault> {
        self.authorize_call(tool, values::write(arguments)?.0, call_id, true).await
    }

    /// The same, but a pending approval ends this run, and a later one begins once it is decided.
    pub async fn authorize_or_release(
        &self,
        tool: &str,
        arguments: &impl Serialize,
        call_id: Option<&str>,
    ) -> Result<(), Fault> {
        self.authorize_call(tool, values::write(arguments)?.0, call_id, false).await
    }

    async fn authorize_call(
        &self,
        tool: &str,
        arguments: String,
        call_id: Option<&str>,
        holds: bool,
    ) -> Result<(), Fault> {
        let arguments_json = self.0.lease.secrets.redacted(&arguments);
        let counted = || {
            self.0
                .keys
                .next(format!("tool {tool} {}", values::canonical(&arguments_json)).as_bytes())
        };
        let call_id = call_id.map_or_else(counted, str::to_owned);
        let request = AuthorizeToolCallRequest {
            tool: tool.into(),
            arguments_json,
            call_id,
            ..Default::default()
        };
        let (decided, scopes) = (self.until_decided(request, holds).await, Scope::all());
        for scope in &scopes {
            if decided.is_ok() { &scope.has_tool_call } else { &scope.was_held_back }
                .store(true, Relaxed);
        }
        decided.map(|()| self.0.state().tool_calls.push(scopes))
    }

    async fn until_decided(
        &self,
        request: AuthorizeToolCallRequest,
        holds: bool,
    ) -> Result<(), Fault> {
        loop {
            self.0.unless_stopped()?;
            // A stop must not drop the answer, since the approval may be used up by then.
            let answer = self.0.record(self.client().authorize_tool_call(request.clone())).await?;
            match answer.decision() {
                ToolDecision::Allow => return Ok(()),
                ToolDecision::PendingApproval => {}
                _ => return Err(Fault::Denied(answer.denial_reason(), answer.message)),
            }
            let deciding = self.0.record(self.decision_on(&answer.approval_id));
            match if holds { self.0.stop.run_until_cancelled(deciding).await } else { None } {
                Some(decided) => decided?,
                None => return self.0.end_with(Ending::Wait(WaitFor::Approval)),
            }
        }
    }

    async fn decision_on(&self, approval_id: &str) -> Result<(), Error> {
        let after_sequence = self.delivery().handoff().last_sequence;
        let request =
            StreamProgressRequest { handoff_id: self.id().into(), after_sequence, view: 0 };
        let mut events = pin!(self.client().stream_progress(request));
        while events
            .try_next()
            .await?
            .is_some_and(|event| event.content().approval_id != approval_id)
        {}
        Ok(())
    }
}

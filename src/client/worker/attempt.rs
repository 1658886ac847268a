//! One lease: runs the handler, and hands in what it gave or gives the work back.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::{FutureExt as _, future::BoxFuture};
use opentelemetry::{
    Context,
    context::FutureExt,
    trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId},
};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Job, TaskError,
    job::{Ending, Run, State},
    notes::Notes,
};
use crate::{
    client::{
        runtime::Lease,
        typed::{Fault, File},
    },
    contract::{
        error::{Error, Result},
        proto::{
            time::duration,
            v1::{result_packet::Output, submit_result_request::Submission, *},
        },
        text::clip,
    },
};

/// Most work is done sooner, and so needs no stream to hear of a cancel.
const UNWATCHED: Duration = Duration::from_millis(200);
const MESSAGE_BYTES: usize = 4000;
/// Work that came straight back would fill its history, and the server takes no more than a century.
const PAUSES_MS: std::ops::RangeInclusive<u128> = 100..=100 * 365 * 86_400_000;

/// A handler's output as JSON, with the files in it.
pub type Outcome = Result<(String, Vec<File>), TaskError>;
pub type Start = dyn Fn(Job) -> BoxFuture<'static, Outcome> + Send + Sync;

pub struct Attempt<'a> {
    pub lease: Arc<Lease>,
    pub delivery: Arc<Delivery>,
    pub start: &'a Start,
    pub grace: Duration,
}

impl Attempt<'_> {
    pub async fn run(self) -> Result<()> {
        let notes = Arc::new(Notes::new(self.lease.clone()));
        let (sending, lease) = (notes.clone(), self.lease.clone());
        let _chores = AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(sending.keep_sending(), watch(&lease))
        }));
        let handoff = self.delivery.handoff();
        let (mut refusal, mut checkpoint) =
            (None, (handoff.checkpoint_json.clone(), handoff.checkpoint_count));
        loop {
            if self.lease.stop.is_cancelled() {
                return self.release(ReleaseHandoffRequest::default()).await;
            }
            let run = Arc::new(Run {
                lease: self.lease.clone(),
                delivery: self.delivery.clone(),
                refusal,
                notes: notes.clone(),
                stop: self.lease.stop.child_token(),
                keys: Arc::default(),
                state: Mutex::new(State { checkpoint, ..State::default() }),
            });
            let outcome = self.outcome_of(&run).await;
            _ = self
                .lease
                .until_stopped(run.lease.ended.run_until_cancelled(notes.send(true)).map(Ok))
                .await;
            if self.lease.ended.is_cancelled() {
                return Ok(());
            }
            refusal = self.hand_in(&run, outcome).await?;
            match &refusal {
                Some(refusal) if self.is_at_most_once() => {
                    return self.fail(TaskError::new("result_refused", &refusal.repair_text)).await;
                }
                Some(_) => checkpoint = run.state().checkpoint.clone(),
                None => return Ok(()),
            }
        }
    }

    /// `None` if it outlasted its grace.
    async fn outcome_of(&self, run: &Arc<Run>) -> Option<Outcome> {
        let handler = (self.start)(Job(run.clone()))
            .with_context(context_of(self.delivery.handoff().trace()));
        let overdue = async {
            self.lease.stop.run_until_cancelled(self.lease.ended.cancelled()).await;
            run.stop.cancel();
            sleep(self.grace).await;
        };
        let _ending = run.stop.drop_guard_ref();
        let joined = tokio::select! {
            joined = AbortOnDropHandle::new(tokio::spawn(handler)) => joined,
            () = overdue => return None,
        };
        Some(joined.unwrap_or_else(|panic| Err(TaskError::new("panic", panic))))
    }

    /// Gives the refusal, if the output is to be repaired.
    async fn hand_in(&self, run: &Run, outcome: Option<Outcome>) -> Result<Option<Refusal>> {
        let ending = run.state().ending.take();
        let has_unsaved_call = run
            .state()
            .tool_calls
            .iter()
            .any(|scopes| !scopes.iter().any(|it| it.is_saved.load(Relaxed)));
        let may_run_again = !self.is_at_most_once() || (outcome.is_some() && !has_unsaved_call);
        let is_own = |child: &Handoff| {
            child.parent_id == self.lease.handoff_id && !self.delivery.handoff().is_review
        };
        let ending = match (ending, outcome) {
            (Some(ending), _) => ending,
            (None, Some(Ok(written))) => return self.submit_output(run, written).await,
            (None, Some(Err(error))) => match (error.fault(), error.retry_after) {
                (Some(Fault::NeedsInput(child)), _) if is_own(child) => {
                    Ending::Wait(WaitFor::Answer)
                }
                (_, None) if self.lease.stop.is_cancelled() && error.is_converted => {
                    return self.give_back().await.map(|()| None);
                }
                (_, Some(pause)) => return self.put_off(pause, &error).await.map(|()| None),
                _ => return self.fail(error).await.map(|()| None),
            },
            (None, None) => return self.give_back().await.map(|()| None),
        };
        match ending {
            _ if !may_run_again => {
                let cause =
                    "the work is at most once, and a wait would repeat a tool call outside `once`";
                self.fail(TaskError::new("cannot_wait", cause)).await?;
            }
            Ending::Wait(wait_for) => {
                self.release(ReleaseHandoffRequest {
                    wait_for: wait_for.into(),
                    ..Default::default()
                })
                .await?
            }
            Ending::Question { text, key } => {
                let (status, question) =
                    (ResultStatus::NeedsInput.into(), self.lease.secrets.redacted(&text));
                self.submit(
                    Submission::Result(ResultPacket {
                        status,
                        question,
                        question_key: key,
                        ..Default::default()
                    }),
                    Vec::new(),
                )
                .await?;
            }
        }
        Ok(None)
    }

    async fn submit_output(
        &self,
        run: &Run,
        (json, mut files): (String, Vec<File>),
    ) -> Result<Option<Refusal>> {
        let attached = std::mem::take(&mut run.state().attached);
        files.extend(attached.clone());
        let json = match self.lease.until_stopped(run.stored((json, files)).map(Ok)).await? {
            Ok(json) => json,
            Err(Fault::Stopped) => return Ok(None),
            Err(cause) => return self.fail(not_taken(cause)).await.map(|()| None),
        };
        // A string may be the value, or a model's text that holds it.
        let submission = match serde_json::from_str(&json) {
            Ok(text) => Submission::RawText(text),
            Err(_) => Submission::Result(ResultPacket {
                output: Some(Output::OutputJson(json)),
                ..Default::default()
            }),
        };
        self.submit(submission, attached).await
    }

    async fn submit(&self, submission: Submission, attached: Vec<File>) -> Result<Option<Refusal>> {
        let request = SubmitResultRequest {
            text_may_be_value: matches!(submission, Submission::RawText(_)),
            submission: Some(submission),
            files: attached.into_iter().map(|file| file.stored).collect(),
            restarts_for_repair: !self.is_at_most_once(),
            ..Default::default()
        };
        match self.lease.submit(request).await {
            Ok(response) => {
                Ok(response.refusal.clone().filter(|_| response.state() == HandoffState::Working))
            }
            Err(error) if is_refused(&error) => self.fail(not_taken(error)).await.map(|()| None),
            Err(error) => Err(error),
        }
    }

    async fn give_back(&self) -> Result<()> {
        match self.is_at_most_once() {
            true => {
                self.fail(TaskError::new(
                    "worker_stopped",
                    "the worker was stopped during the work",
                ))
                .await
            }
            false => {
                self.release(ReleaseHandoffRequest {
                    note: "the worker was stopped".into(),
                    ..Default::default()
                })
                .await
            }
        }
    }

    async fn put_off(&self, pause: Duration, error: &TaskError) -> Result<()> {
        let pause_ms = pause.as_millis().clamp(*PAUSES_MS.start(), *PAUSES_MS.end());
        let (note, retry_after) = (self.message_of(error), Some(duration(pause_ms as i64)));
        self.release(ReleaseHandoffRequest { note, retry_after, ..Default::default() }).await
    }

    async fn release(&self, request: ReleaseHandoffRequest) -> Result<()> {
        match self.lease.release(request).await {
            Err(error) if is_refused(&error) => {
                self.fail(TaskError::new("cannot_wait", error).retryable(false)).await
            }
            released => released,
        }
    }

    async fn fail(&self, error: TaskError) -> Result<()> {
        let (code, message) = (self.lease.secrets.redacted(&error.code), self.message_of(&error));
        tracing::warn!(handoff = self.lease.handoff_id, code, message, "an attempt failed");
        let submission =
            Some(Submission::Result(ResultPacket::failed(&code, &message, error.retryable)));
        self.lease.submit(SubmitResultRequest { submission, ..Default::default() }).await.map(drop)
    }

    fn message_of(&self, error: &TaskError) -> String {
        clip(&self.lease.secrets.redacted(&error.message), MESSAGE_BYTES)
    }

    fn is_at_most_once(&self) -> bool {
        self.delivery.envelope().delivery().retry().at_most_once
    }
}

/// Whether the same request would be refused again.
fn is_refused(error: &Error) -> bool {
    matches!(error.reason(), ErrorReason::LimitExceeded | ErrorReason::InvalidRequest)
}

fn not_taken(cause: impl std::fmt::Display) -> TaskError {
    TaskError::new("result_not_taken", format!("the result cannot be stored: {cause}"))
        .retryable(false)
}

/// A cancel shows here at once, where the next heartbeat may be far off.
async fn watch(lease: &Lease) {
    sleep(UNWATCHED).await;
    match lease.end().await {
        Err(error) if error.reason() != ErrorReason::LeaseLost => {
            tracing::warn!(handoff = lease.handoff_id, %error, "the lease cannot be watched");
        }
        _ => lease.ended.cancel(),
    }
}

fn context_of(trace: &TraceContext) -> Context {
    let parent = || {
        let [_, trace_id, span_id, flags] = Vec::from_iter(trace.traceparent.split('-'))[..] else {
            return None;
        };
        let (flags, state) = (
            TraceFlags::new(u8::from_str_radix(flags, 16).ok()?),
            trace.tracestate.parse().unwrap_or_default(),
        );
        Some(SpanContext::new(
            TraceId::from_hex(trace_id).ok()?,
            SpanId::from_hex(span_id).ok()?,
            flags,
            true,
            state,
        ))
    };
    parent().map_or_else(Context::new, |parent| Context::new().with_remote_span_context(parent))
}

//! One lease, whatever does the work under it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::TryStreamExt;

use super::{reporter::Reporter, worker::Worker};
use crate::{
    cli::output::say,
    client::runtime::{Lease, is_passing},
    contract::{
        error::{Error, Result},
        packet::as_delivered,
        proto::{
            Word,
            v1::{submit_result_request::Submission, *},
            wording,
        },
        results::text_in_reply,
    },
};

pub struct Holding<'a> {
    pub worker: &'a Worker,
    pub lease: Arc<Lease>,
    pub delivery: Delivery,
    pub reporter: Reporter,
    /// The last submission was a failure, or was refused.
    has_failed: AtomicBool,
}

/// Why work was stopped.
pub enum Interruption {
    WorkerStops,
    LeaseEnded(Result<Box<HandoffEvent>>),
}

/// Says whether the attempt went well. Fails only where the worker cannot go on.
pub async fn run(worker: &Worker, lease: Arc<Lease>, delivery: Delivery) -> Result<bool> {
    let id = delivery.handoff().id.clone();
    say(format!("{id} accepted: {}", delivery.handoff().title));
    let reporter = Reporter::start(lease.clone());
    let mut holding = Holding { worker, lease, delivery, reporter, has_failed: false.into() };
    let worked = worker.performer.perform(&mut holding).await;
    let ending = match worked {
        Ok(Some(event)) => Ok(event),
        Err(error) if error.reason() != ErrorReason::LeaseLost => Err(error),
        worked => match holding.lease.until_stopped(holding.lease.end()).await {
            Err(error) if worked.is_ok() && error.reason() == ErrorReason::LeaseLost => {
                let has_failed = holding.has_failed.load(Relaxed);
                say(format!("{id} {}", if has_failed { "failed" } else { "handed in" }));
                return Ok(!has_failed);
            }
            ending => ending,
        },
    };
    match ending {
        Ok(event) => {
            say(format!("{id} {}", wording::event(&event)));
            Ok(event.content().failures.is_empty() && event.state() != HandoffState::Canceled)
        }
        Err(error) if is_passing(&error) => {
            say(format!("{id} abandoned: {error}"));
            Ok(false)
        }
        Err(error) => Err(error),
    }
}

impl Holding<'_> {
    pub async fn interruption(&self) -> Interruption {
        self.lease
            .stop
            .run_until_cancelled(self.lease.end())
            .await
            .map_or(Interruption::WorkerStops, Interruption::LeaseEnded)
    }

    /// Does some work, unless the worker stops or the lease ends first.
    pub async fn unless_interrupted<T>(
        &self,
        work: impl Future<Output = T>,
    ) -> Result<T, Interruption> {
        tokio::select! {
            biased;
            outcome = work => Ok(outcome),
            interruption = self.interruption() => Err(interruption),
        }
    }

    /// A file of the handoff's, in memory.
    pub async fn read(&self, file: &File) -> Result<Vec<u8>> {
        let pieces = self.lease.holder.download_file(file, &self.delivery.handoff().id);
        pieces.map_ok(Vec::from).try_concat().await
    }

    /// Fails the attempt over a file that could not be read, before any work has begun.
    pub async fn fail_for_input(&self, error: Error) -> Result<()> {
        match error.reason() {
            ErrorReason::LeaseLost => Err(error),
            reason => {
                self.fail(
                    "file_not_read",
                    &error.to_string(),
                    Some(reason != ErrorReason::InvalidRequest),
                )
                .await
            }
        }
    }

    /// Lets go of work that was interrupted. Gives the event that ended the lease, if one did.
    pub async fn leave(
        &self,
        interruption: Interruption,
        has_begun: bool,
    ) -> Result<Option<Box<HandoffEvent>>> {
        match interruption {
            Interruption::LeaseEnded(event) => return event.map(Some),
            Interruption::WorkerStops if has_begun && self.is_at_most_once() => {
                self.fail("worker_stopped", "the worker was stopped during the work", None).await
            }
            Interruption::WorkerStops => self.release("the worker was stopped").await,
        }
        .map(|()| None)
    }

    /// A repair follows any new checkpoint.
    pub async fn refresh(&mut self) -> Result<()> {
        let handoff_id = self.delivery.handoff().id.clone();
        let status =
            self.lease.holder.get_status(GetStatusRequest { handoff_id, ..Default::default() });
        self.delivery.handoff = self.lease.until_stopped(status).await?.handoff;
        Ok(())
    }

    /// Reports after all the lines of progress so far.
    pub async fn report(&self, request: ReportProgressRequest) -> Result<()> {
        self.reporter.flush().await;
        self.lease.report(request).await
    }

    /// What keeps this from the server will show when the result is submitted.
    pub async fn add_usage(&self, model: &str, usage: Usage) {
        if usage == Usage::default() {
            return;
        }
        let request = AddUsageRequest {
            model: crate::contract::text::clip(model, 200),
            usage: Some(usage),
            ..Default::default()
        };
        _ = self.lease.until_stopped(self.lease.holder.add_usage(request)).await;
    }

    /// Submits what a model replied. Gives the refusal, if the reply is to be repaired.
    pub async fn submit_reply(
        &self,
        reply: &str,
        files: Vec<File>,
        repairs: bool,
    ) -> Result<Option<Refusal>> {
        // The server passes over reasoning on its way to JSON, but takes a text as it stands.
        if as_delivered(&self.delivery).envelope().return_contract().wants_json() {
            return self.submit_text(reply, files, repairs).await;
        }
        match text_in_reply(reply) {
            Some(answer) => self.submit_text(&answer, files, repairs).await,
            None => self.fail("no_answer", "the reply holds no answer", None).await.map(|()| None),
        }
    }

    /// Gives the refusal, if the text is to be repaired.
    pub async fn submit_text(
        &self,
        text: &str,
        files: Vec<File>,
        repairs: bool,
    ) -> Result<Option<Refusal>> {
        let Some(refusal) = self
            .submit(SubmitResultRequest {
                submission: Some(Submission::RawText(text.to_owned())),
                files,
                ..Default::default()
            })
            .await?
        else {
            return Ok(None);
        };
        if !repairs {
            return self
                .fail(&refusal.kind().word(), &refusal.repair_text, None)
                .await
                .map(|()| None);
        }
        say(format!("{} repairing: {}", self.delivery.handoff().id, refusal.kind().word()));
        Ok(Some(refusal))
    }

    /// Gives the refusal, if the result may be repaired.
    pub async fn submit(&self, request: SubmitResultRequest) -> Result<Option<Refusal>> {
        match self.deliver(request).await {
            // The same output would be refused again.
            Err(error)
                if matches!(
                    error.reason(),
                    ErrorReason::LimitExceeded | ErrorReason::InvalidRequest
                ) =>
            {
                self.fail("result_not_taken", &error.to_string(), Some(false)).await.map(|()| None)
            }
            response => response.map(|response| {
                response.refusal.clone().filter(|_| response.state() == HandoffState::Working)
            }),
        }
    }

    pub async fn fail(&self, code: &str, message: &str, retryable: Option<bool>) -> Result<()> {
        let submission = Some(Submission::Result(ResultPacket::failed(code, message, retryable)));
        self.deliver(SubmitResultRequest { submission, ..Default::default() }).await.map(drop)
    }

    async fn deliver(&self, mut request: SubmitResultRequest) -> Result<SubmitResultResponse> {
        if let Some(signer) = &self.worker.signer {
            request = tokio::task::block_in_place(|| signer.submission(request, &self.delivery))?;
        }
        let is_failure = matches!(&request.submission, Some(Submission::Result(it)) if it.status() == ResultStatus::Failed);
        let request = SubmitResultRequest {
            restarts_for_repair: self.worker.performer.restarts_for_repair(),
            ..request
        };
        let response = self.lease.submit(request).await?;
        response.warnings.iter().for_each(|warning| say(format!("warning: {}", warning.message)));
        self.has_failed.store(is_failure || response.refusal.is_some(), Relaxed);
        Ok(response)
    }

    pub async fn release(&self, note: &str) -> Result<()> {
        self.release_with(ReleaseHandoffRequest { note: note.to_owned(), ..Default::default() })
            .await
    }

    pub async fn release_with(&self, request: ReleaseHandoffRequest) -> Result<()> {
        self.lease.release(request).await
    }

    /// A command that waits for a child's output fails at that child's question. Says whether there
    /// is one, which has then gone to the sender.
    pub async fn pass_question_up(&self) -> Result<bool> {
        if self.is_at_most_once() || self.delivery.handoff().is_review {
            return Ok(false);
        }
        let asking = ListHandoffsRequest {
            parent_id: self.delivery.handoff().id.clone(),
            states: vec![HandoffState::NeedsInput.into()],
            page_size: 1,
            ..Default::default()
        };
        if self
            .lease
            .until_stopped(self.lease.holder.list_handoffs(asking))
            .await?
            .handoffs
            .is_empty()
        {
            return Ok(false);
        }
        let wait_for = WaitFor::Answer.into();
        self.release_with(ReleaseHandoffRequest { wait_for, ..Default::default() })
            .await
            .map(|()| true)
    }

    pub fn is_at_most_once(&self) -> bool {
        self.delivery.envelope().delivery().retry().at_most_once
    }
}

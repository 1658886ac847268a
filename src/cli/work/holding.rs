//! One lease, whatever does the work under it.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use futures_util::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::{
    reporter::Reporter,
    worker::{Worker, is_passing},
};
use crate::{
    cli::{Exit, output::say},
    client::Client,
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
    /// Calls with the lease's token, which outlives the agent's.
    pub client: Client,
    pub delivery: Delivery,
    pub reporter: Reporter,
    /// The sequence number of the event that offered the work.
    offered_at: u32,
    /// Set off once the handoff has a child.
    has_delegated: &'a CancellationToken,
    /// The last submission was a failure, or was refused.
    has_failed: AtomicBool,
}

/// Why work was stopped.
pub enum Interruption {
    WorkerStops,
    LeaseEnded(Result<Box<HandoffEvent>>),
}

/// Fails only where the worker cannot go on.
pub async fn run(
    worker: &Worker,
    delivery: Delivery,
    has_delegated: &CancellationToken,
) -> Result<Exit> {
    let id = delivery.handoff().id.clone();
    say(format!("{id} accepted: {}", delivery.handoff().title));
    let client = worker.client.with_token(&delivery.lease().token)?;
    let reporter = Reporter::start(client.clone(), &delivery);
    let offered_at = delivery.handoff().last_sequence;
    let mut holding = Holding {
        worker,
        client,
        delivery,
        offered_at,
        reporter,
        has_delegated,
        has_failed: false.into(),
    };
    let worked = worker.performer.perform(&mut holding).await;
    let ending = match worked {
        Ok(Some(event)) => Ok(event),
        Err(error) if error.reason() != ErrorReason::LeaseLost => Err(error),
        worked => match holding.until_stopped(holding.lease_end()).await {
            Err(error) if worked.is_ok() && error.reason() == ErrorReason::LeaseLost => {
                let has_failed = holding.has_failed.load(Relaxed);
                say(format!("{id} {}", if has_failed { "failed" } else { "handed in" }));
                return Ok(Exit::done_if(!has_failed));
            }
            ending => ending,
        },
    };
    match ending {
        Ok(event) => {
            say(format!("{id} {}", wording::event(&event)));
            Ok(Exit::done_if(
                event.content().failures.is_empty() && event.state() != HandoffState::Canceled,
            ))
        }
        Err(error) if is_passing(&error) => {
            say(format!("{id} abandoned: {error}"));
            Ok(Exit::Failed)
        }
        Err(error) => Err(error),
    }
}

impl Holding<'_> {
    /// Waits for the event that ends the lease.
    pub async fn lease_end(&self) -> Result<Box<HandoffEvent>> {
        // Only the agent's token reads that event. Once it has expired, the lease's shows when, but not why.
        match self.follow(&self.worker.client).await {
            Err(error) if error.reason() == ErrorReason::Unauthenticated => {
                match self.follow(&self.client).await {
                    Err(lost) if lost.reason() == ErrorReason::LeaseLost => {
                        self.follow(&self.worker.client).await.or(Err(lost))
                    }
                    ended => ended,
                }
            }
            ended => ended,
        }
    }

    async fn follow(&self, client: &Client) -> Result<Box<HandoffEvent>> {
        let request = StreamProgressRequest {
            handoff_id: self.delivery.handoff().id.clone(),
            after_sequence: self.offered_at,
            view: 0,
        };
        // Leases outlive an outage of the server, so the work does too.
        let mut events = pin!(client.with_patience(Duration::MAX).stream_progress(request));
        while let Some(event) = events.try_next().await? {
            if event.reason() == EventReason::Delegated {
                self.has_delegated.cancel();
            }
            // An event, such as an approval, can come between the offer and its acceptance.
            if !matches!(event.state(), HandoffState::Offered | HandoffState::Working) {
                return Ok(Box::new(event));
            }
        }
        Err(Error::new(ErrorReason::LeaseLost, "the handoff has ended"))
    }

    pub async fn interruption(&self) -> Interruption {
        self.worker
            .stop
            .run_until_cancelled(self.lease_end())
            .await
            .map_or(Interruption::WorkerStops, Interruption::LeaseEnded)
    }

    /// Leases outlive an outage of the server or its file store, so the work does too.
    pub fn patient_client(&self) -> Client {
        self.client.with_patience(Duration::MAX)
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
        let pieces = self.patient_client().download_file(file, &self.delivery.handoff().id);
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

    /// The offer was made before the attempt had its number, and a repair follows new checkpoints.
    pub async fn refresh(&mut self) -> Result<()> {
        let handoff_id = self.delivery.handoff().id.clone();
        let status = self.client.get_status(GetStatusRequest { handoff_id, ..Default::default() });
        self.delivery.handoff = self.until_stopped(status).await?.handoff;
        Ok(())
    }

    /// Reports after all the lines of progress so far.
    pub async fn report(&self, request: ReportProgressRequest) -> Result<()> {
        let lease_token = self.delivery.lease().token.clone();
        self.reporter.flush().await;
        self.client
            .report_progress(ReportProgressRequest { lease_token, ..request })
            .await
            .map(drop)
    }

    /// What keeps this from the server will show when the result is submitted.
    pub async fn add_usage(&self, model: &str, usage: Usage) {
        if usage == Usage::default() {
            return;
        }
        let request = AddUsageRequest {
            lease_token: self.delivery.lease().token.clone(),
            model: crate::contract::text::clip(model, 200),
            usage: Some(usage),
            ..Default::default()
        };
        _ = self.until_stopped(self.patient_client().add_usage(request)).await;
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

    async fn deliver(&self, request: SubmitResultRequest) -> Result<SubmitResultResponse> {
        let is_failure = matches!(&request.submission, Some(Submission::Result(it)) if it.status() == ResultStatus::Failed);
        let request = SubmitResultRequest {
            lease_token: self.delivery.lease().token.clone(),
            restarts_for_repair: self.worker.performer.restarts_for_repair(),
            ..request
        };
        let response = self.until_stopped(self.patient_client().submit_result(request)).await?;
        self.has_failed.store(is_failure || response.refusal.is_some(), Relaxed);
        Ok(response)
    }

    pub async fn release(&self, note: &str) -> Result<()> {
        self.release_with(ReleaseHandoffRequest { note: note.to_owned(), ..Default::default() })
            .await
    }

    pub async fn release_with(&self, request: ReleaseHandoffRequest) -> Result<()> {
        let request =
            ReleaseHandoffRequest { lease_token: self.delivery.lease().token.clone(), ..request };
        self.until_stopped(self.client.release_handoff(request)).await.map(drop)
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
        if self.until_stopped(self.client.list_handoffs(asking)).await?.handoffs.is_empty() {
            return Ok(false);
        }
        let wait_for = WaitFor::Answer.into();
        self.release_with(ReleaseHandoffRequest { wait_for, ..Default::default() })
            .await
            .map(|()| true)
    }

    /// A worker that is stopping does not wait long for a server that is down.
    pub async fn until_stopped<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let overdue = async {
            self.worker.stop.cancelled().await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        tokio::select! {
            outcome = call => outcome,
            () = overdue => Err(Error::unavailable("the server did not answer before the worker stopped")),
        }
    }

    pub fn is_at_most_once(&self) -> bool {
        self.delivery.envelope().delivery().retry().at_most_once
    }
}

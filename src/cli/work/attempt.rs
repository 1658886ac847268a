//! One lease: runs the command, submits what it wrote, and runs it again to repair that.

use std::{io::Write, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio_util::sync::CancellationToken;

use super::{
    Worker, is_passing,
    process::{self, Ending},
    reporter::Reporter,
};
use crate::{
    cli::{Exit, output::say, show},
    error::{Error, Result},
    packet::{self, Repair},
    proto::{
        Word,
        v1::{submit_result_request::Submission, *},
    },
};

struct Attempt<'a> {
    worker: &'a Worker,
    delivery: Delivery,
    /// The sequence number of the event that offered the work.
    offered_at: u32,
    schema: Option<NamedTempFile>,
    reporter: Reporter,
    /// Set off once the handoff has a child.
    has_delegated: &'a CancellationToken,
}

/// Why a command was stopped.
enum Interruption {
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
    let reporter = Reporter::start(worker.client.clone(), &delivery);
    let offered_at = delivery.handoff().last_sequence;
    let mut attempt =
        Attempt { worker, delivery, offered_at, schema: None, reporter, has_delegated };
    let ending = match attempt.work().await {
        Err(error) if error.reason() == ErrorReason::LeaseLost => {
            attempt.until_stopped(attempt.lease_end()).await
        }
        other => other,
    };
    match ending {
        Ok(event) => {
            say(format!("{id} {}", show::event(&event)));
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

impl Attempt<'_> {
    /// Gives the event that ended the lease.
    async fn work(&mut self) -> Result<Box<HandoffEvent>> {
        let mut refused: Option<(String, Refusal)> = None;
        loop {
            let repair = refused.as_ref().map(|(output, refusal)| Repair { output, refusal });
            let ending = match self.run_command(repair).await {
                Ok(ending) => ending,
                Err(error) if error.reason() == ErrorReason::Unspecified => {
                    self.release("the worker could not run its command").await?;
                    return Err(error);
                }
                Err(error) => return Err(error),
            };
            match ending {
                Ending::Interrupted(Interruption::LeaseEnded(event)) => return event,
                Ending::Interrupted(Interruption::WorkerStops) if self.is_at_most_once() => {
                    self.fail("worker_stopped", "the worker was stopped during the work", None)
                        .await?;
                }
                Ending::Interrupted(Interruption::WorkerStops) => {
                    self.release("the worker was stopped").await?
                }
                Ending::Failed(failure) => {
                    self.fail(&failure.code, &failure.message, failure.retryable).await?
                }
                Ending::Wrote(output) => {
                    if let Some(refusal) = self.submit(&output).await? {
                        refused = Some((output, refusal));
                        continue;
                    }
                }
            }
            return self.until_stopped(self.lease_end()).await;
        }
    }

    async fn run_command(&mut self, repair: Option<Repair<'_>>) -> Result<Ending<Interruption>> {
        // The offer was made before the attempt had its number, and a repair follows new checkpoints.
        let status = GetStatusRequest {
            handoff_id: self.delivery.handoff().id.clone(),
            ..Default::default()
        };
        self.delivery.handoff =
            self.until_stopped(self.worker.client.get_status(status)).await?.handoff;
        if self.worker.stop.is_cancelled() {
            return Ok(Ending::Interrupted(Interruption::WorkerStops));
        }
        let input = if self.worker.options.prompt {
            packet::prompt::render_delivery(&self.delivery, repair)?
        } else {
            format!("{}\n", packet::write_delivery(&self.delivery, repair)?)
        };
        let (command, grace) = (self.command(repair.is_some())?, *self.worker.options.grace);
        let ending =
            process::run(command, input, &self.reporter, self.interruption(grace), grace).await;
        self.worker.stop.run_until_cancelled(self.reporter.flush()).await;
        ending
    }

    async fn interruption(&self, grace: Duration) -> Interruption {
        let Some(event) = self.worker.stop.run_until_cancelled(self.lease_end()).await else {
            return Interruption::WorkerStops;
        };
        // A command that asked or released by itself is given time to finish what it does next.
        if event.as_ref().is_ok_and(|event| {
            event.actor == event.agent && event.reason() != EventReason::Canceled
        }) {
            self.worker.stop.run_until_cancelled(tokio::time::sleep(grace)).await;
        }
        Interruption::LeaseEnded(event)
    }

    /// Waits for the event that ends the lease.
    async fn lease_end(&self) -> Result<Box<HandoffEvent>> {
        let request = StreamProgressRequest {
            handoff_id: self.delivery.handoff().id.clone(),
            after_sequence: self.offered_at,
            view: 0,
        };
        // Leases outlive an outage of the server, so the work does too.
        let mut events =
            pin!(self.worker.client.with_patience(Duration::MAX).stream_progress(request));
        while let Some(event) = events.try_next().await? {
            if event.reason() == EventReason::Delegated {
                self.has_delegated.cancel();
            }
            if event.state() != HandoffState::Working {
                return Ok(Box::new(event));
            }
        }
        Err(Error::new(ErrorReason::LeaseLost, "the handoff has ended"))
    }

    fn command(&mut self, is_repair: bool) -> Result<Command> {
        let options = &self.worker.options;
        let words = match options.repair_command.clone().filter(|_| is_repair) {
            Some(script) => vec!["sh".into(), "-c".into(), script],
            None => options.command.clone(),
        };
        let mut command =
            Command::new(words.first().ok_or_else(|| Error::invalid("COMMAND", "is required"))?);
        let handoff = self.delivery.handoff();
        command
            .args(&words[1..])
            .envs(options.connection.environment())
            .env("BATON_TOKEN", &self.delivery.lease().token)
            .env("BATON_HANDOFF_ID", &handoff.id)
            .env("BATON_ATTEMPT", handoff.attempt.to_string())
            .env_remove("BATON_AS")
            .env_remove("BATON_SCHEMA_FILE")
            .env_remove("BATON_USER_TOKEN")
            .envs(
                Some(&self.delivery.lease().user_token)
                    .filter(|token| !token.is_empty())
                    .map(|token| ("BATON_USER_TOKEN", token)),
            );
        let schema = self.delivery.output_schema();
        if !schema.is_empty() {
            let file = NamedTempFile::with_suffix(".json")
                .and_then(|mut file| file.write_all(schema.as_bytes()).map(|()| file));
            let file = file.map_err(|error| {
                Error::local("cannot write the schema to a temporary file", error)
            })?;
            command.env("BATON_SCHEMA_FILE", self.schema.insert(file).path());
        }
        Ok(command)
    }

    /// Gives the refusal, if the output is to be repaired.
    async fn submit(&self, output: &str) -> Result<Option<Refusal>> {
        if self.reporter.secret_in(output) {
            let cause =
                "the command's output holds its lease token or the end user's, which is a secret";
            return self.fail("result_not_taken", cause, None).await.map(|()| None);
        }
        let response = match self.deliver(Submission::RawText(output.to_owned())).await {
            // The same output would be refused again.
            Err(error)
                if matches!(
                    error.reason(),
                    ErrorReason::LimitExceeded | ErrorReason::InvalidRequest
                ) =>
            {
                return self
                    .fail("result_not_taken", &error.to_string(), Some(false))
                    .await
                    .map(|()| None);
            }
            response => response?,
        };
        let is_open = response.state() == HandoffState::Working;
        let Some(refusal) = response.refusal.filter(|_| is_open) else { return Ok(None) };
        let options = &self.worker.options;
        if options.no_repair || (self.is_at_most_once() && options.repair_command.is_none()) {
            return self
                .fail(&refusal.kind().word(), &refusal.repair_text, None)
                .await
                .map(|()| None);
        }
        say(format!("{} repairing: {}", self.delivery.handoff().id, refusal.kind().word()));
        Ok(Some(refusal))
    }

    async fn fail(&self, code: &str, message: &str, retryable: Option<bool>) -> Result<()> {
        let failure =
            Some(TaskFailure { code: code.to_owned(), message: message.to_owned(), retryable });
        let result =
            ResultPacket { status: ResultStatus::Failed.into(), failure, ..Default::default() };
        self.deliver(Submission::Result(result)).await.map(drop)
    }

    async fn deliver(&self, submission: Submission) -> Result<SubmitResultResponse> {
        let lease_token = self.delivery.lease().token.clone();
        let request =
            SubmitResultRequest { lease_token, submission: Some(submission), ..Default::default() };
        self.until_stopped(self.worker.client.with_patience(Duration::MAX).submit_result(request))
            .await
    }

    async fn release(&self, note: &str) -> Result<()> {
        let lease_token = self.delivery.lease().token.clone();
        let request =
            ReleaseHandoffRequest { lease_token, note: note.to_owned(), ..Default::default() };
        self.until_stopped(self.worker.client.release_handoff(request)).await.map(drop)
    }

    /// A worker that is stopping does not wait long for a server that is down.
    async fn until_stopped<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let overdue = async {
            self.worker.stop.cancelled().await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        tokio::select! {
            outcome = call => outcome,
            () = overdue => Err(Error::unavailable("the server did not answer before the worker stopped")),
        }
    }

    fn is_at_most_once(&self) -> bool {
        self.delivery.envelope().delivery().retry().at_most_once
    }
}

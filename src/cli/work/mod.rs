//! `baton work`: makes any program a receiver.

mod attempt;
mod process;
mod reporter;

use std::{ffi::OsString, sync::Arc, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Exit, connection::Connection, output::say, stop_signal};
use crate::{
    client::Client,
    error::{Error, Result},
    limits::millis,
    proto::{
        time::duration,
        v1::{acknowledgment::Answer, *},
    },
};

#[derive(Args)]
pub struct Work {
    /// Stop after one handoff; the exit status is 1 if its attempt failed
    #[arg(long, env = "BATON_ONCE", value_parser = BoolishValueParser::new())]
    once: bool,
    /// How many handoffs to work on at a time
    #[arg(long, env = "BATON_CONCURRENCY", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Give COMMAND a prompt for a model, in place of the packet
    #[arg(long, env = "BATON_PROMPT", value_parser = BoolishValueParser::new())]
    prompt: bool,
    /// A shell command to run in place of COMMAND when a result is to be repaired
    #[arg(long, env = "BATON_REPAIR_COMMAND", value_name = "SHELL")]
    repair_command: Option<OsString>,
    /// Fail the attempt when a result does not fit, and do not repair it
    #[arg(long, env = "BATON_NO_REPAIR", value_parser = BoolishValueParser::new(), conflicts_with = "repair_command")]
    no_repair: bool,
    /// How long after this process dies its work is offered again [default: the server's]
    #[arg(long, env = "BATON_LEASE", value_name = "TIME")]
    lease: Option<humantime::Duration>,
    /// How long COMMAND has between SIGTERM and SIGKILL
    #[arg(long, env = "BATON_GRACE", value_name = "TIME", default_value = "5s")]
    grace: humantime::Duration,
    /// The program and its arguments. Its stderr lines are progress; one may start with a percentage
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

struct Worker {
    options: Work,
    client: Client,
    stop: CancellationToken,
}

impl Work {
    pub async fn run(self) -> Result<Exit> {
        if let Some(program) = self.command.first() {
            which::which(program).map_err(|_| {
                Error::local(format!("cannot run {program:?}"), "there is no such executable")
            })?;
        }
        let (stop, signal) = (CancellationToken::new(), stop_signal()?);
        let slots = if self.once { 1 } else { self.concurrency };
        let worker = Arc::new(Worker {
            client: self.connection.client()?,
            options: self,
            stop: stop.clone(),
        });
        tokio::spawn(async move {
            signal.await;
            stop.cancel();
        });
        // A first call that does not wait shows at once whether the server and the token are right.
        worker.client.list_agents(ListAgentsRequest { page_size: 1, ..Default::default() }).await?;
        say("waiting for work");
        let mut running: JoinSet<_> = (0..slots).map(|_| worker.clone().serve()).collect();
        let mut exit = Ok(Exit::Done);
        while let Some(ended) = running.join_next().await {
            worker.stop.cancel();
            exit = exit.and(ended.unwrap_or_else(|error| Err(Error::internal(error))));
        }
        exit
    }
}

impl Worker {
    async fn serve(self: Arc<Self>) -> Result<Exit> {
        // Receiving stops first, so that what is given back is not taken again.
        while let Some(offer) = self.stop.run_until_cancelled(self.next_offer("")).await {
            let Some(delivery) = self.accept(offer?).await? else { continue };
            let exit = self.clone().work_on(delivery).await?;
            if self.options.once {
                return Ok(exit);
            }
        }
        Ok(Exit::Done)
    }

    /// A command that has delegated may wait for work that only this worker can do, so its slot is
    /// lent to its handoff's descendants, one at a time.
    fn work_on(self: Arc<Self>, delivery: Delivery) -> BoxFuture<'static, Result<Exit>> {
        Box::pin(async move {
            let (id, has_delegated, is_over) =
                (delivery.handoff().id.clone(), CancellationToken::new(), self.stop.child_token());
            if delivery.handoff().live_children > 0 {
                has_delegated.cancel();
            }
            let working = async {
                let _over = is_over.drop_guard_ref();
                Box::pin(attempt::run(&self, delivery, &has_delegated)).await
            };
            let lending = async {
                is_over.run_until_cancelled(has_delegated.cancelled()).await;
                while let Some(Ok(offer)) = is_over.run_until_cancelled(self.next_offer(&id)).await
                {
                    if let Some(delivery) = self.accept(offer).await? {
                        // A task of its own, so that a deep tree does not deepen the stack.
                        tokio::spawn(self.clone().work_on(delivery))
                            .await
                            .map_err(Error::internal)??;
                    }
                }
                Ok(())
            };
            let (exit, lent) = tokio::join!(working, lending);
            lent.and(exit)
        })
    }

    /// Work is offered first and accepted after, so that a delivery which is lost costs no attempt.
    async fn next_offer(&self, ancestor_id: &str) -> Result<Delivery> {
        let lease_period = self.options.lease.map(|period| duration(millis(period)));
        let client = self.client.with_patience(Duration::from_secs(10));
        loop {
            let receive = |wait| {
                client.receive_handoff(ReceiveHandoffRequest {
                    wait,
                    lease_period,
                    ancestor_id: ancestor_id.to_owned(),
                    ..Default::default()
                })
            };
            match client.waiting(receive).await {
                Ok(ReceiveHandoffResponse { delivery: Some(delivery) }) => return Ok(delivery),
                Ok(_) => {}
                Err(error) if error.retry_after().is_some() => {
                    say(format!("still trying: {error}"))
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if the offer has lapsed.
    async fn accept(&self, offer: Delivery) -> Result<Option<Delivery>> {
        let request = AcknowledgeHandoffRequest {
            lease_token: offer.lease().token.clone(),
            acknowledgment: Some(Acknowledgment {
                answer: Some(Answer::Accept(Acceptance::default())),
            }),
            ..Default::default()
        };
        match self.client.with_patience(Duration::from_secs(10)).acknowledge_handoff(request).await
        {
            Ok(response) => {
                let user_token = offer.lease().user_token.clone();
                Ok(response
                    .lease
                    .map(|lease| Delivery { lease: Some(Lease { user_token, ..lease }), ..offer }))
            }
            Err(error) if is_passing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

/// Whether an error concerns one handoff or one moment, so that the worker can go on.
fn is_passing(error: &Error) -> bool {
    error.retry_after().is_some()
        || matches!(error.reason(), ErrorReason::LeaseLost | ErrorReason::NotFound)
}

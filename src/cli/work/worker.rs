//! Takes work for an agent, until it is told to stop.

use std::{sync::Arc, time::Duration};

use clap::{Args, builder::BoolishValueParser};
use futures_util::future::BoxFuture;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::holding::{self, Holding};
use crate::{
    cli::{
        Exit, confinement, connection::Connection, open_files::raise_limit_on_files, output::say,
        stop_signal,
    },
    client::Client,
    contract::{
        error::{Error, Result},
        limits::millis,
        period::Period,
        proto::{
            time::duration,
            v1::{acknowledgment::Answer, *},
        },
    },
};

#[derive(Args)]
pub struct Intake {
    /// Stop after one handoff; the exit status is 1 if its attempt failed
    #[arg(long, env = "BATON_ONCE", value_parser = BoolishValueParser::new())]
    once: bool,
    /// How many handoffs to work on at a time
    #[arg(long, env = "BATON_CONCURRENCY", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How long after this process dies its work is offered again [default: the server's]
    #[arg(long, env = "BATON_LEASE", value_name = "TIME")]
    lease: Option<Period>,
    /// A name for this process, such as its pod's, which events and lists show
    #[arg(long, env = "BATON_INSTANCE", value_name = "NAME")]
    instance: Option<String>,
    /// A name for this version of the agent, such as a commit, by which statistics are kept
    #[arg(long, env = "BATON_BUILD", value_name = "NAME")]
    build: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
}

/// What does the work: a command, a model or a remote agent.
pub trait Performer: Send + Sync {
    fn perform<'a>(&'a self, holding: &'a mut Holding<'_>) -> Performance<'a>;

    /// Whether a repair does the work again from its start.
    fn restarts_for_repair(&self) -> bool {
        true
    }
}

/// Gives the event that ended the lease, if something other than the performer ended it.
pub type Performance<'a> = BoxFuture<'a, Result<Option<Box<HandoffEvent>>>>;

pub struct Worker {
    pub options: Intake,
    pub performer: Box<dyn Performer>,
    pub client: Client,
    pub stop: CancellationToken,
    /// No more work is taken. What is under way goes on, unless `stop` is set off too.
    closing: CancellationToken,
}

impl Intake {
    pub async fn run(self, performer: impl Performer + 'static) -> Result<Exit> {
        let (stop, signal) = (CancellationToken::new(), stop_signal()?);
        raise_limit_on_files();
        let slots = if self.once { 1 } else { self.concurrency };
        let worker = Arc::new(Worker {
            client: self.connection.client()?,
            options: self,
            performer: Box::new(performer),
            stop: stop.clone(),
            closing: stop.child_token(),
        });
        confinement::mark_as_worker();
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
            worker.closing.cancel();
            exit = exit.and(ended.unwrap_or_else(|error| Err(Error::internal(error))));
        }
        exit
    }
}

impl Worker {
    async fn serve(self: Arc<Self>) -> Result<Exit> {
        // Receiving stops first, so that what is given back is not taken again.
        while let Some(offer) = self.closing.run_until_cancelled(self.next_offer("")).await {
            let Some(delivery) = self.accept(offer?).await? else { continue };
            let exit = self.clone().work_on(delivery).await?;
            if self.options.once {
                return Ok(exit);
            }
        }
        Ok(Exit::Done)
    }

    /// A command that has delegated may wait for work that only this worker can do, so its slot is
    /// lent to deeper work, one at a time.
    fn work_on(self: Arc<Self>, delivery: Delivery) -> BoxFuture<'static, Result<Exit>> {
        Box::pin(async move {
            let (id, has_delegated, is_over) =
                (delivery.handoff().id.clone(), CancellationToken::new(), self.stop.child_token());
            if delivery.handoff().live_children > 0 {
                has_delegated.cancel();
            }
            let working = async {
                let _over = is_over.drop_guard_ref();
                Box::pin(holding::run(&self, delivery, &has_delegated)).await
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
                    instance: self.options.instance.clone().unwrap_or_default(),
                    build: self.options.build.clone().unwrap_or_default(),
                    include_deeper: !ancestor_id.is_empty() && !self.options.once,
                    ..Default::default()
                })
            };
            match client.waiting(receive).await {
                Ok(ReceiveHandoffResponse { delivery: Some(delivery) }) => return Ok(delivery),
                Ok(_) => {}
                Err(error) if error.retry_after().is_some() => {
                    say(format!("still trying: {error}"))
                }
                // Its renewal may be late.
                Err(error)
                    if error.reason() == ErrorReason::Unauthenticated
                        && client.has_token_file() =>
                {
                    say(format!("waiting for a new token: {error}"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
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
        let client = self.client.with_token(&request.lease_token)?;
        match client.with_patience(Duration::from_secs(10)).acknowledge_handoff(request).await {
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
pub fn is_passing(error: &Error) -> bool {
    error.retry_after().is_some()
        || matches!(error.reason(), ErrorReason::LeaseLost | ErrorReason::NotFound)
}

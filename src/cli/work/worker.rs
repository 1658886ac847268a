//! Sets the client's worker runtime up from flags.

use std::sync::Arc;

use clap::{Args, builder::BoolishValueParser};
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::holding::{self, Holding};
use crate::{
    cli::{
        Exit, confinement,
        connection::Connection,
        open_files::raise_limit_on_files,
        output::say,
        signing::{Signer, Signing},
        stop_signal,
    },
    client::runtime::{self, Handler, Lease},
    contract::{
        error::Result,
        limits::millis,
        period::Period,
        proto::{
            time::duration,
            v1::{Delivery, HandoffEvent, ReceiveHandoffRequest},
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
    pub signing: Signing,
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
    pub signer: Option<Signer>,
}

impl Intake {
    pub async fn run(self, performer: impl Performer + 'static) -> Result<Exit> {
        let (stop, signal) = (CancellationToken::new(), stop_signal()?);
        raise_limit_on_files();
        let (client, once) = (self.connection.client()?, self.once);
        let slots = if once { 1 } else { self.concurrency.into() };
        let terms = ReceiveHandoffRequest {
            lease_period: self.lease.map(|period| duration(millis(period))),
            instance: self.instance.clone().unwrap_or_default(),
            build: self.build.clone().unwrap_or_default(),
            ..Default::default()
        };
        let handler = Worker {
            signer: self.signing.signer()?,
            options: self,
            performer: Box::new(performer),
        };
        let intake = runtime::Intake { client, handler, terms, once, stop: stop.clone() };
        confinement::mark_as_worker();
        tokio::spawn(async move {
            signal.await;
            stop.cancel();
        });
        intake.run(slots).await.map(Exit::done_if)
    }
}

impl Handler for Worker {
    fn work(&self, lease: Arc<Lease>, delivery: Delivery) -> BoxFuture<'_, Result<bool>> {
        Box::pin(holding::run(self, lease, delivery))
    }

    fn say(&self, line: String) {
        say(line);
    }
}

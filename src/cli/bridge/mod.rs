//! `baton bridge`: a worker whose work is done by a remote agent.

mod relay;
mod remote;
mod tolerance;

use std::sync::Arc;

use clap::{Args, Subcommand};

use self::{relay::relay, remote::Remote};
use super::{
    Exit,
    work::{Holding, Intake, Performance, Performer},
};
use crate::contract::error::Result;

#[derive(Args)]
pub struct Bridge {
    #[command(subcommand)]
    protocol: Protocol,
}

#[derive(Subcommand)]
enum Protocol {
    /// Serve a Baton agent from a remote A2A agent
    A2a {
        /// The remote agent: its card, or the URL that /.well-known/agent-card.json is under
        url: url::Url,
        /// The remote agent's bearer token
        #[arg(long, env = "BATON_REMOTE_TOKEN", value_name = "TOKEN", hide_env_values = true)]
        remote_token: Option<String>,
        #[command(flatten)]
        intake: Intake,
    },
}

impl Bridge {
    pub async fn run(self) -> Result<Exit> {
        let Protocol::A2a { url, remote_token, intake } = self.protocol;
        let remote = Remote::discover(url, remote_token).await?;
        intake.run(Arc::new(remote)).await
    }
}

impl Performer for Arc<Remote> {
    fn perform<'a>(&'a self, holding: &'a mut Holding<'_>) -> Performance<'a> {
        Box::pin(relay(holding, self))
    }

    fn restarts_for_repair(&self) -> bool {
        false
    }
}

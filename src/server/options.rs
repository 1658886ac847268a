//! A server's settings.

use std::{path::PathBuf, time::Duration};

use clap::Args;

use crate::limits::Limits;

const DRAIN_TIMEOUT: humantime::Duration = humantime::Duration::new(Duration::from_secs(5));

#[derive(Debug, Clone, Args)]
pub struct Options {
    /// The folder for the database, the keyring and admin.token [default: the user's data folder]
    #[arg(long, env = "BATON_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Where to serve gRPC
    #[arg(long, env = "BATON_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7470")]
    pub listen: String,
    /// How long calls under way may take to finish when the server stops
    #[arg(long, env = "BATON_DRAIN_TIMEOUT", value_name = "TIME", default_value_t = DRAIN_TIMEOUT)]
    pub drain_timeout: humantime::Duration,
    #[command(flatten)]
    pub limits: Limits,
}

impl Options {
    /// An embedded server reads no environment variable.
    pub fn embedded(data: PathBuf) -> Self {
        Self {
            data: Some(data),
            listen: "127.0.0.1:0".into(),
            drain_timeout: DRAIN_TIMEOUT,
            limits: Limits::default(),
        }
    }
}

//! `baton serve`.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::stop_signal;
use crate::{
    contract::error::{Error, Result},
    server::{Options, Server},
    service::Clock,
};

#[derive(Args)]
pub struct Serve {
    /// What to log, such as `warn` or `baton=debug`, which logs every call and event
    #[arg(long, env = "BATON_LOG", value_name = "FILTER", default_value = "info,rmcp=error")]
    log: String,
    /// How to write the log, which goes to stderr
    #[arg(long, env = "BATON_LOG_FORMAT", value_enum, default_value_t = LogFormat::Text)]
    log_format: LogFormat,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Serve {
    pub async fn run(self) -> Result<()> {
        let filter =
            EnvFilter::try_new(&self.log).map_err(|error| Error::invalid("--log", error))?;
        // A log that cannot be written would otherwise panic the task that wrote to it.
        let log = tracing_subscriber::fmt()
            .log_internal_errors(false)
            .with_env_filter(filter)
            .with_writer(stderr)
            .with_target(false);
        match self.log_format {
            LogFormat::Text => log.with_ansi(stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        let stopped = stop_signal()?;
        // Past a limit on file sizes, a write is to fail as on a full disk, and not end the process.
        let _caught = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32));
        super::open_files::raise_limit_on_files();
        let server = Server::start(self.options, Clock::default()).await?;
        stopped.await;
        server.stop().await;
        Ok(())
    }
}

//! `baton watch`.

use std::{
    io::{IsTerminal, stdout},
    pin::pin,
    time::Duration,
};

use clap::Args;
use futures_util::TryStreamExt;
use indicatif::{ProgressBar, ProgressStyle};

use super::{
    Exit,
    connection::Connection,
    output::{print, printable, time},
};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        proto::{Word, v1::*, wording},
        reflection::dynamic,
    },
};

#[derive(Args)]
pub struct Watch {
    id: String,
    /// Start after this sequence number
    #[arg(long, value_name = "N", default_value_t = 0)]
    after: u32,
    /// Print each event as a line of ProtoJSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Watch {
    pub async fn run(self) -> Result<Exit> {
        let client = self.connection.client()?;
        let request = StreamProgressRequest {
            handoff_id: self.id.clone(),
            after_sequence: self.after,
            view: 0,
        };
        if self.json {
            let mut events = pin!(client.stream_progress(request));
            while let Some(event) = events.try_next().await? {
                print(serde_json::to_string(&dynamic(&event)?).map_err(Error::internal)?)?;
            }
        } else {
            let heading = |e: &HandoffEvent| {
                format!("{:>3}  {}  {:<11}", e.sequence, time(e.time), e.state().word())
            };
            narrate(&client, request, heading).await?;
        }
        Ok(Exit::done_if(
            client.wait_until_ready(&self.id).await?.state() == HandoffState::Completed,
        ))
    }
}

/// Prints a line for each event. On a terminal, a bar under them shows how far the work is.
pub async fn narrate(
    client: &Client,
    request: StreamProgressRequest,
    heading: impl Fn(&HandoffEvent) -> String,
) -> Result<()> {
    const STEPS: f64 = 1000.0;
    let bar =
        if stdout().is_terminal() { ProgressBar::new(STEPS as u64) } else { ProgressBar::hidden() };
    let style =
        ProgressStyle::with_template("{spinner} {prefix:11} [{bar:30}] {percent:>3}% {wide_msg}");
    let bar = bar.with_style(style.map_err(Error::internal)?.progress_chars("=> "));
    bar.enable_steady_tick(Duration::from_millis(100));
    let mut events = pin!(client.stream_progress(request));
    while let Some(event) = events.try_next().await? {
        let content = event.content();
        let is_retry = event.state() == HandoffState::Queued && !content.failures.is_empty();
        if let Some(fraction) = content.fraction.or(is_retry.then_some(0.0)) {
            bar.set_position((fraction * STEPS) as u64);
        }
        bar.set_prefix(event.state().word());
        bar.set_message(printable(&content.note));
        let line = format!("{}  {:<12}  {}", heading(&event), event.actor, wording::event(&event));
        bar.suspend(|| print(printable(&line)))?;
    }
    bar.finish_and_clear();
    Ok(())
}

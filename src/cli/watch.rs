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
    /// The handoff
    id: String,
    /// Follow its descendants too, until all have ended
    #[arg(long)]
    tree: bool,
    /// Start after this sequence number, or with --tree after this cursor
    #[arg(long, value_name = "N")]
    after: Option<String>,
    /// Print each event as a line of ProtoJSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Watch {
    pub async fn run(self) -> Result<Exit> {
        let client = self.connection.client()?;
        match self.tree {
            true => self.follow_tree(&client).await?,
            false => self.follow(&client).await?,
        }
        let status =
            client.get_status(GetStatusRequest { handoff_id: self.id, ..Default::default() });
        Ok(Exit::done_if(
            status.await?.handoff.unwrap_or_default().state() == HandoffState::Completed,
        ))
    }

    async fn follow_tree(&self, client: &Client) -> Result<()> {
        let after_cursor = self.after.clone().unwrap_or_default();
        let mut responses = pin!(client.stream_tree(StreamTreeRequest {
            handoff_id: self.id.clone(),
            after_cursor,
            view: 0
        }));
        while let Some(response) = responses.try_next().await? {
            if self.json {
                print(serde_json::to_string(&dynamic(&response)?).map_err(Error::internal)?)?;
            } else if let Some(event) = &response.event {
                let heading = format!(
                    "{:>7}  {}  {}  {:<11}",
                    response.cursor,
                    time(event.time),
                    event.handoff_id,
                    event.state().word()
                );
                print(line(&heading, event))?;
            }
        }
        Ok(())
    }

    async fn follow(&self, client: &Client) -> Result<()> {
        let after_sequence = self
            .after
            .as_deref()
            .map_or(Ok(0), str::parse)
            .map_err(|_| Error::invalid("--after", "must be a sequence number"))?;
        let request =
            StreamProgressRequest { handoff_id: self.id.clone(), after_sequence, view: 0 };
        if self.json {
            let mut events = pin!(client.stream_progress(request));
            while let Some(event) = events.try_next().await? {
                print(serde_json::to_string(&dynamic(&event)?).map_err(Error::internal)?)?;
            }
        } else {
            let heading = |e: &HandoffEvent| {
                format!("{:>3}  {}  {:<11}", e.sequence, time(e.time), e.state().word())
            };
            narrate(client, request, heading).await?;
        }
        Ok(())
    }
}

fn line(heading: &str, event: &HandoffEvent) -> String {
    printable(&format!("{heading}  {:<12}  {}", event.actor, wording::event(event)))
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
        bar.suspend(|| print(line(&heading(&event), &event)))?;
    }
    bar.finish_and_clear();
    Ok(())
}

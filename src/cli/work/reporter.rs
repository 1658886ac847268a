//! Passes a command's stderr on as progress.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cli::output::say,
    client::runtime::Lease,
    contract::proto::v1::{ErrorReason, ReportProgressRequest},
};

const QUEUED_LINES: usize = 4096;
/// With more lines than this waiting, several share an event, so that the command is not slowed.
const BACKLOG: usize = 32;
/// With one more line of any length, still within what a note may hold.
const JOINED_BYTES: usize = 4000;

enum Message {
    Line(String),
    Flush(oneshot::Sender<()>),
}

pub struct Reporter {
    messages: mpsc::Sender<Message>,
    pub lease: Arc<Lease>,
    _task: AbortOnDropHandle<()>,
}

impl Reporter {
    pub fn start(lease: Arc<Lease>) -> Self {
        let (messages, inbox) = mpsc::channel(QUEUED_LINES);
        let task = AbortOnDropHandle::new(tokio::spawn(report_all(lease.clone(), inbox)));
        Self { messages, lease, _task: task }
    }

    pub async fn report(&self, line: String) {
        // A slow reader of the worker's stderr holds up the command, but never the heartbeats.
        let shown = format!("{} | {line}", self.lease.handoff_id);
        _ = tokio::task::spawn_blocking(|| say(shown)).await;
        _ = self.messages.send(Message::Line(line)).await;
    }

    /// Waits until every line so far has been reported.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        _ = self.messages.send(Message::Flush(done)).await;
        _ = flushed.await;
    }
}

async fn report_all(lease: Arc<Lease>, mut inbox: mpsc::Receiver<Message>) {
    let mut takes_notes = true;
    while let mut next @ Some(_) = inbox.recv().await {
        let mut request = ReportProgressRequest::default();
        while let Some(Message::Line(line)) =
            next.take_if(|message| matches!(message, Message::Line(_)))
        {
            let (fraction, note) = split_percentage(&line);
            request.fraction = fraction.or(request.fraction);
            request.note += if request.note.is_empty() { "" } else { "\n" };
            request.note += note;
            if inbox.len() > BACKLOG && request.note.len() < JOINED_BYTES {
                next = inbox.try_recv().ok();
            }
        }
        // Other failures show where the lease is watched, or when the result is submitted.
        if takes_notes
            && request != ReportProgressRequest::default()
            && let Err(error) = lease.report(request).await
            && error.reason() == ErrorReason::LimitExceeded
        {
            say(format!("{} records no more progress: {error}", lease.handoff_id));
            takes_notes = false;
        }
        if let Some(Message::Flush(done)) = next {
            _ = done.send(());
        }
    }
}

/// Reads `40% loading`, or a bar such as `Upload: 40%|####  |`, as a fraction and a note.
fn split_percentage(line: &str) -> (Option<f64>, &str) {
    let split = line.split_once('%').and_then(|(before, rest)| {
        let (label, number) = before.rsplit_once(' ').unwrap_or(("", before));
        let percent =
            number.parse::<f64>().ok().filter(|percent| (0.0..=100.0).contains(percent))?;
        match label.trim() {
            "" => Some((Some(percent / 100.0), rest.trim_start())),
            _ => rest.starts_with('|').then_some((Some(percent / 100.0), line)),
        }
    });
    split.unwrap_or((None, line))
}

//! Keeps a lease alive, and passes a command's stderr on as progress.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cli::output::say,
    client::Client,
    contract::proto::v1::{Delivery, ErrorReason, ReportProgressRequest},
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
    id: String,
    secrets: Vec<(String, &'static str)>,
    _task: AbortOnDropHandle<()>,
}

impl Reporter {
    pub fn start(client: Client, delivery: &Delivery) -> Self {
        let (messages, inbox) = mpsc::channel(QUEUED_LINES);
        let lease = delivery.lease();
        let period = lease
            .period
            .and_then(|period| Duration::try_from(period).ok())
            .unwrap_or(Duration::from_secs(3));
        let task = report_all(
            client,
            delivery.handoff().id.clone(),
            lease.token.clone(),
            period / 3,
            inbox,
        );
        Self {
            messages,
            id: delivery.handoff().id.clone(),
            // A token that is only a word or two is a stand-in, and may well be ordinary text.
            secrets: [(&lease.token, "[lease token]"), (&lease.user_token, "[user token]")]
                .into_iter()
                .filter(|(secret, _)| secret.len() >= 8)
                .map(|(secret, name)| (secret.clone(), name))
                .collect(),
            _task: AbortOnDropHandle::new(tokio::spawn(task)),
        }
    }

    /// A command that prints its environment must not put a token in an event.
    pub fn redacted(&self, line: &str) -> String {
        self.secrets.iter().fold(line.to_owned(), |line, (secret, name)| line.replace(secret, name))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.secrets.iter().map(|(secret, _)| secret.as_str())
    }

    pub fn secret_in(&self, text: &str) -> bool {
        self.secrets().any(|secret| text.contains(secret))
    }

    pub async fn report(&self, line: String) {
        // A slow reader of the worker's stderr holds up the command, but never the heartbeats.
        let shown = format!("{} | {line}", self.id);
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

async fn report_all(
    client: Client,
    id: String,
    lease_token: String,
    heartbeat: Duration,
    mut inbox: mpsc::Receiver<Message>,
) {
    let mut takes_notes = true;
    loop {
        let mut request =
            ReportProgressRequest { lease_token: lease_token.clone(), ..Default::default() };
        let mut next = tokio::time::timeout(heartbeat, inbox.recv()).await.ok().flatten();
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
        if !takes_notes {
            (request.note, request.fraction) = (String::new(), None);
        }
        // Other failures show where the lease is watched, or when the result is submitted.
        if let Err(error) = client.report_progress(request).await
            && error.reason() == ErrorReason::LimitExceeded
        {
            say(format!("{id} records no more progress: {error}"));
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

//! Progress and streamed text, for as long as the handoff's history has room.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::sync::Notify;

use crate::{
    client::runtime::Lease,
    contract::{
        error::Result,
        proto::v1::{ErrorReason, ReportProgressRequest},
    },
};

/// Each report is a commit, so the text of this long shares one.
const GATHERING: Duration = Duration::from_millis(100);
const PIECE_BYTES: usize = 256 << 10;
const MAX_UNSENT_BYTES: usize = 16 << 20;

pub struct Notes {
    lease: Arc<Lease>,
    unsent: Mutex<String>,
    written: Notify,
    /// Keeps the pieces in order.
    sending: tokio::sync::Mutex<()>,
    is_full: AtomicBool,
}

impl Notes {
    pub fn new(lease: Arc<Lease>) -> Self {
        let (unsent, written, sending, is_full) = Default::default();
        Self { lease, unsent, written, sending, is_full }
    }

    pub async fn report(&self, request: ReportProgressRequest) -> Result<()> {
        if self.is_full.load(Relaxed) {
            return Ok(());
        }
        match self.lease.report(request).await {
            Err(error) if error.reason() == ErrorReason::LimitExceeded => {
                self.give_up(&error.to_string())
            }
            reported => reported?,
        }
        Ok(())
    }

    fn give_up(&self, cause: &str) {
        if !self.is_full.swap(true, Relaxed) {
            tracing::warn!(handoff = self.lease.handoff_id, cause, "no more progress is recorded");
        }
    }

    pub fn write(&self, text: &str) {
        let mut unsent = self.unsent.lock().unwrap_or_else(PoisonError::into_inner);
        if unsent.len() + text.len() > MAX_UNSENT_BYTES {
            return self.give_up("too much text waits for the server");
        }
        *unsent += text;
        self.written.notify_one();
    }

    pub async fn keep_sending(&self) {
        loop {
            self.written.notified().await;
            self.send(false).await;
            tokio::time::sleep(GATHERING).await;
        }
    }

    /// Unless the text is whole, an end that may be the start of a secret is kept for later.
    pub async fn send(&self, is_whole: bool) {
        let _turn = self.sending.lock().await;
        let mut text = {
            let unsent = &mut *self.unsent.lock().unwrap_or_else(PoisonError::into_inner);
            let mut text = self.lease.secrets.redacted(unsent);
            *unsent = text.split_off(if is_whole {
                text.len()
            } else {
                self.lease.secrets.doubtful_from(&text)
            });
            text
        };
        while !text.is_empty() {
            let piece = text.drain(..text.floor_char_boundary(PIECE_BYTES)).collect();
            if let Err(error) =
                self.report(ReportProgressRequest { text: piece, ..Default::default() }).await
            {
                // After a piece that is lost, the others would only mislead.
                return self.give_up(&error.to_string());
            }
        }
    }
}

//! When to repeat a call, and how long to pause first.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use tokio::time::Instant;
use tonic::{Code, Status, metadata::AsciiMetadataValue};

use super::{Client, failure};
use crate::contract::error::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// For an address that accepts connections but has never answered as Baton.
const PATIENCE_WITH_STRANGERS: Duration = Duration::from_secs(2);

pub struct Retries<'a> {
    client: &'a Client,
    failing_since: Option<Instant>,
    pause: Duration,
    /// What the token file held when the call began.
    pub token: Option<AsciiMetadataValue>,
}

impl<'a> Retries<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self {
            client,
            failing_since: None,
            pause: FIRST_PAUSE,
            token: client.token_file.as_ref().map(|file| file.get()),
        }
    }

    pub fn succeeded(&mut self) {
        self.client.link.has_answered.store(true, Relaxed);
        // An open stream goes on under the token that it began with.
        *self = Self { token: self.token.take(), ..Self::new(self.client) };
    }

    /// Pauses if the call is worth repeating, and otherwise gives its error.
    pub async fn pause_after(&mut self, status: &Status) -> Result<()> {
        if let Some(file) =
            self.client.token_file.as_ref().filter(|_| status.code() == Code::Unauthenticated)
        {
            let fresh = file.get_fresh();
            if self.token.replace(fresh.clone()) != Some(fresh) {
                return Ok(());
            }
        }
        let link = &self.client.link;
        let error =
            failure::from_server(status).inspect(|_| link.has_answered.store(true, Relaxed));
        let error = error.unwrap_or_else(|| failure::from_elsewhere(status, &link.address));
        let patience = match link.has_answered.load(Relaxed) {
            true => self.client.patience,
            false if failure::never_connected(status) => Duration::ZERO,
            false => self.client.patience.min(PATIENCE_WITH_STRANGERS),
        };
        let Some(asked) = error.retry_after() else { return Err(error) };
        let pause = asked + self.pause.mul_f64(rand::random());
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        if self.failing_since.get_or_insert_with(Instant::now).elapsed() + pause >= patience {
            return Err(error);
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }
}

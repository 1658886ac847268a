//! How long a call may wait, and what ends a wait early.

use std::{sync::Arc, time::Duration};

use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{
    admission::{Admission, take_permit},
    pool::Permit,
    registry::LiveRegistry,
};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::{Limits, MAX_PERIOD_MS, millis},
        proto::time::duration_ms,
    },
    domain::{
        auth::{Caller, Proof},
        stored::Record,
    },
};

pub struct Waits {
    pub(super) admission: Arc<Admission>,
    pub(super) draining: CancellationToken,
    pub(super) limits: Arc<Limits>,
    pub(super) registry: Arc<LiveRegistry>,
}

impl Waits {
    /// Refuses a wait that is too long or has no room. It comes before the call changes anything.
    pub fn wait(
        &self,
        caller: &Caller,
        wait: Option<prost_types::Duration>,
    ) -> Result<(Duration, Option<Permit>)> {
        let wait_ms = wait.map_or(0, duration_ms);
        if wait_ms > millis(self.limits.max_wait) {
            return Err(Error::limit("wait", "max_wait", self.limits.max_wait));
        }
        let mut checks = Checks::new(&self.limits);
        checks.duration("wait", wait, 0..=MAX_PERIOD_MS);
        checks.finish()?;
        let permit = (wait_ms > 0).then(|| self.admission.begin_wait(caller)).transpose()?;
        Ok((Duration::from_millis(wait_ms.unsigned_abs()), permit))
    }

    /// Counts a record that a wait keeps, if it is larger than any wait is allowed for.
    pub fn hold(&self, caller: &Caller, record: &Record) -> Result<Option<Permit>> {
        let bytes = record.encoded_len();
        (bytes > 4 << 10).then(|| self.admission.hold(caller, 2 * bytes)).transpose()
    }

    /// Resolves when a wait must end early: plainly at a drain, and with an error at a revocation.
    pub async fn interruption(&self, caller: &Caller) -> Result<()> {
        let mut standings = self.registry.subscribe_to_standings();
        loop {
            standings.mark_unchanged();
            self.registry.check_standing(caller)?;
            // These end by themselves, with no change to wait for.
            let expires = matches!(caller.proof, Proof::Jwt(_)) || caller.watching.is_some();
            tokio::select! {
                biased;
                () = self.draining.cancelled() => return Ok(()),
                _ = standings.changed() => {}
                () = async { tokio::time::sleep(Duration::from_secs(1)).await }, if expires => {}
            }
        }
    }

    /// Gives `waiting` up to `wait`, unless the wait is interrupted.
    pub async fn at_most<T>(
        &self,
        caller: &Caller,
        wait: Duration,
        waiting: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        if wait.is_zero() {
            return Ok(None);
        }
        // The call has done with its request.
        take_permit();
        tokio::select! {
            biased;
            interrupted = self.interruption(caller) => interrupted.map(|()| None),
            outcome = tokio::time::timeout(wait, waiting) => Ok(outcome.ok()),
        }
    }
}

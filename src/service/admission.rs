//! Refuses what there is no room for, at once. New work is refused first, and has room of its own,
//! so that heartbeats and results get through whatever senders do.

use std::{
    cell::RefCell,
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock as _};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::health::Health;
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
    },
    domain::{auth::Caller, routing::qualified},
    storage::Store,
};

/// What a call takes besides its request.
const OVERHEAD_BYTES: usize = 16 << 10;
/// A request of this size or less is never refused to one who holds work.
const SMALL_BYTES: usize = 16 << 10;
const SOON: Duration = Duration::from_millis(200);

tokio::task_local! {
    /// The room that this call's request takes, until the call ends or begins to wait.
    static PERMIT: RefCell<Option<OwnedSemaphorePermit>>;
}

pub struct Admission {
    limits: Arc<Limits>,
    store: Arc<Store>,
    health: Arc<Health>,
    /// In KiB.
    for_new_work: Arc<Semaphore>,
    for_the_rest: Arc<Semaphore>,
    waits: Arc<Semaphore>,
    rates: Option<DefaultKeyedRateLimiter<String>>,
    backlogs: Mutex<HashMap<String, Arc<Backlog>>>,
}

/// A sender's live trees are counted only when the last count may no longer do.
#[derive(Default)]
struct Backlog {
    /// Sends that may still be made on the strength of the last count, and when to count again.
    headroom: tokio::sync::Mutex<(u32, Option<Instant>)>,
    /// Each send that is on its way to the database holds a clone.
    in_flight: Arc<()>,
}

impl Admission {
    pub fn new(limits: Arc<Limits>, store: Arc<Store>, health: Arc<Health>) -> Self {
        let permit = || {
            Arc::new(Semaphore::new((limits.max_bytes_in_flight >> 10).min(Semaphore::MAX_PERMITS)))
        };
        Self {
            for_new_work: permit(),
            for_the_rest: permit(),
            waits: Arc::new(Semaphore::new(limits.max_waits as usize)),
            rates: NonZeroU32::new(limits.max_send_rate)
                .map(|rate| RateLimiter::keyed(Quota::per_second(rate))),
            backlogs: Mutex::default(),
            limits,
            store,
            health,
        }
    }
}

pub fn take_permit() -> Option<OwnedSemaphorePermit> {
    PERMIT.try_with(RefCell::take).ok().flatten()
}

fn shed(limit: &str, maximum: impl std::fmt::Display, retry_after: Duration) -> Error {
    Error::overloaded(
        format!("there is no room under the limit {limit} of {maximum}: try again later"),
        retry_after,
    )
    .with("limit", limit)
    .with("maximum", maximum)
}

impl Admission {
    /// Runs a call if there is room for a request of this size. A door asks before it reads the request.
    pub async fn admit<T>(
        &self,
        is_new_work: bool,
        bytes: usize,
        call: impl Future<Output = T>,
    ) -> Result<T> {
        if !is_new_work && bytes <= SMALL_BYTES {
            return Ok(call.await);
        }
        let permit = if is_new_work { &self.for_new_work } else { &self.for_the_rest };
        let wanted = (bytes.min(self.limits.max_message_bytes) + OVERHEAD_BYTES) >> 10;
        let permit =
            permit.clone().try_acquire_many_owned(u32::try_from(wanted).unwrap_or(u32::MAX));
        let permit = permit
            .map_err(|_| shed("max_bytes_in_flight", self.limits.max_bytes_in_flight, SOON))?;
        Ok(PERMIT.scope(RefCell::new(Some(permit)), call).await)
    }

    /// Refuses a wait or a stream while there are too many. It comes before the call changes anything.
    pub fn check_wait_limit(&self) -> Result<()> {
        match self.waits.available_permits() {
            0 => Err(shed("max_waits", self.limits.max_waits, Duration::from_secs(1))),
            _ => Ok(()),
        }
    }

    /// The call has done with its request, and counts as a wait for as long as this is kept.
    pub fn begin_wait(&self) -> Option<OwnedSemaphorePermit> {
        take_permit();
        self.waits.clone().try_acquire_owned().ok()
    }

    pub fn check_rate(&self, caller: &Caller) -> Result<()> {
        let Some(rates) = &self.rates else { return Ok(()) };
        rates.check_key(&qualified(&caller.namespace, &caller.name)).map_err(|refusal| {
            shed(
                "max_send_rate",
                self.limits.max_send_rate,
                refusal.wait_time_from(rates.clock().now()),
            )
        })
    }

    /// Makes room for one more tree. Keep what it gives until the send has been carried out.
    pub async fn reserve_backlog(&self, caller: &Caller) -> Result<Arc<()>> {
        let (sender, maximum) =
            (qualified(&caller.namespace, &caller.name), self.limits.max_backlog);
        let backlog = self
            .backlogs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(sender.clone())
            .or_default()
            .clone();
        let (headroom, count_at) = &mut *backlog.headroom.lock().await;
        if *headroom == 0 && count_at.is_none_or(|at| at <= Instant::now()) {
            self.health.outage().map_or(Ok(()), Err)?;
            let (started, in_flight) =
                (Instant::now(), Arc::strong_count(&backlog.in_flight) as u32 - 1);
            let free = maximum
                .saturating_sub(self.store.reader().await?.backlog(&sender).await?)
                .saturating_sub(in_flight);
            // Other replicas draw on the same room, so each takes only a share of it at a time.
            *headroom = free.div_ceil(8);
            *count_at = (free == 0).then(|| Instant::now() + started.elapsed() * 10);
        }
        *headroom = headroom
            .checked_sub(1)
            .ok_or_else(|| shed("max_backlog", maximum, Duration::from_secs(1)))?;
        Ok(backlog.in_flight.clone())
    }
}

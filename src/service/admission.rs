//! Refuses what there is no room for, at once. New work is refused first, and has room of its own,
//! so that heartbeats and results get through whatever senders do.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    num::NonZeroU32,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::FutureExt;
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock as _};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::Instant,
};

use super::{
    health::Health,
    pool::{Owner, Permit, Pool, Sharing},
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
    },
    domain::{auth::Caller, lifecycle::Outcome, routing::qualified},
    storage::Store,
};

/// What a send takes besides its request.
const OVERHEAD_BYTES: usize = 16 << 10;
const SMALL_OVERHEAD_BYTES: usize = 2 << 10;
/// A request that takes no more than this, and is no new work, competes only with its caller's others.
pub const SMALL_BYTES: usize = 32 << 10;
/// Half of SQLite's readers.
const READS_PER_CALLER: usize = 2;
const SOON: Duration = Duration::from_millis(200);
const LATER: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// What this call's request takes, until the call ends or begins to wait.
    static PERMIT: RefCell<Option<Permit>>;
    static HAS_TAKEN_EFFECT: Cell<bool>;
}

pub struct Admission {
    limits: Arc<Limits>,
    store: Arc<Store>,
    health: Arc<Health>,
    new_work: Arc<Pool>,
    large_requests: Arc<Pool>,
    small_requests: Arc<Pool>,
    pub waits: Arc<Pool>,
    pub held_bytes: Arc<Pool>,
    pub file_bytes: Arc<Pool>,
    pub connections: Arc<Pool>,
    rates: Option<DefaultKeyedRateLimiter<String>>,
    backlogs: Mutex<HashMap<String, Arc<Backlog>>>,
    reading_turns: Mutex<HashMap<Owner, Arc<Semaphore>>>,
}

/// The memory of one request, counted as it arrives and is unpacked.
pub struct Intake {
    permit: Permit,
    overhead_bytes: usize,
    capacity: usize,
    /// Takes over once the request is no longer small.
    large: Option<Permit>,
}

/// A sender's live trees are counted only when the last count may no longer do.
#[derive(Default)]
struct Backlog {
    /// Sends that may still be made on the strength of the last count, and when to count again.
    headroom: tokio::sync::Mutex<(u32, Option<Instant>)>,
    /// The limit under which that was counted.
    maximum: AtomicU32,
    /// Each send that is on its way to the database holds a clone.
    in_flight: Arc<()>,
}

impl Admission {
    pub fn new(limits: Arc<Limits>, store: Arc<Store>, health: Arc<Health>) -> Self {
        let pool = |limit, capacity, retry_after| {
            Pool::new((limit, capacity), capacity, Sharing::OfWhatIsLeft, retry_after)
        };
        let in_flight = ("max_bytes_in_flight", limits.max_bytes_in_flight);
        Self {
            new_work: pool(in_flight.0, in_flight.1, SOON),
            large_requests: pool(in_flight.0, in_flight.1, SOON),
            small_requests: Pool::new(in_flight, in_flight.1 / 2, Sharing::EachItsOwn, SOON),
            waits: pool("max_waits", limits.max_waits as usize, LATER),
            held_bytes: pool("max_bytes_held", limits.max_bytes_held, LATER),
            file_bytes: pool("max_bytes_for_files", limits.max_bytes_for_files, SOON),
            connections: pool("max_connections", limits.max_connections, LATER),
            rates: NonZeroU32::new(limits.max_send_rate)
                .map(|rate| RateLimiter::keyed(Quota::per_second(rate))),
            backlogs: Mutex::default(),
            reading_turns: Mutex::default(),
            limits,
            store,
            health,
        }
    }
}

impl Intake {
    /// The request takes this much now.
    pub fn count(&mut self, bytes: usize) -> Result<()> {
        if let Some(large) = self.large.take_if(|_| bytes > SMALL_BYTES) {
            (self.permit, self.overhead_bytes) = (large, OVERHEAD_BYTES);
        }
        // What is within the limits on one request can run, if need be alone in its caller's share.
        self.permit.resize((bytes + self.overhead_bytes).min(self.capacity))
    }

    /// The call keeps the room until it ends or begins to wait.
    pub fn run<F: Future>(self, call: F) -> impl Future<Output = F::Output> {
        PERMIT.scope(RefCell::new(Some(self.permit)), call)
    }
}

/// Also says whether the call changed anything. If it did, it is too late to shed it.
pub fn noting_effect<F: Future>(call: F) -> impl Future<Output = (F::Output, bool)> {
    // An async function would hold the call's large future three times, and copy it as often.
    let noting = call.map(|output| (output, HAS_TAKEN_EFFECT.with(Cell::get)));
    HAS_TAKEN_EFFECT.scope(Cell::new(false), noting)
}

pub fn note_effect(outcome: &Outcome) {
    if !outcome.is_repeat {
        _ = HAS_TAKEN_EFFECT.try_with(|effect| effect.set(true));
    }
}

pub fn take_permit() -> Option<Permit> {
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
    pub fn intake(&self, owner: Owner, is_new_work: bool) -> Result<Intake> {
        let Limits { max_bytes_in_flight, max_message_bytes, .. } = *self.limits;
        let capacity = (max_bytes_in_flight / 2).max(max_message_bytes + OVERHEAD_BYTES);
        if is_new_work {
            self.held_bytes.check_share(&owner)?;
            return Ok(Intake {
                permit: self.new_work.permit(owner),
                overhead_bytes: OVERHEAD_BYTES,
                capacity,
                large: None,
            });
        }
        let large = Some(self.large_requests.permit(owner.clone()));
        Ok(Intake {
            permit: self.small_requests.permit(owner),
            overhead_bytes: SMALL_OVERHEAD_BYTES,
            capacity,
            large,
        })
    }

    /// Counts a wait or a stream for as long as the permit is kept. Take it before the call changes anything.
    pub fn begin_wait(&self, caller: &Caller) -> Result<Permit> {
        self.waits.take(Owner::of(caller), 1)
    }

    /// Counts what a wait or a stream keeps in memory.
    pub fn hold(&self, caller: &Caller, bytes: usize) -> Result<Permit> {
        self.held_bytes.take(Owner::of(caller), bytes)
    }

    /// A caller may begin thousands of waits at once. Their reads queue here, and not in front of everyone's.
    pub async fn turn_to_read(&self, caller: &Caller) -> Result<OwnedSemaphorePermit> {
        let turns = self
            .reading_turns
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(Owner::of(caller))
            .or_insert_with(|| Semaphore::new(READS_PER_CALLER).into())
            .clone();
        turns.acquire_owned().await.map_err(Error::internal)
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
        let sender = qualified(&caller.namespace, &caller.name);
        let maximum = match caller.role.max_backlog {
            0 => self.limits.max_backlog,
            own => own.min(self.limits.max_backlog),
        };
        let backlog = self
            .backlogs
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(sender.clone())
            .or_default()
            .clone();
        let (headroom, count_at) = &mut *backlog.headroom.lock().await;
        if backlog.maximum.swap(maximum, Relaxed) != maximum {
            (*headroom, *count_at) = (0, None);
        }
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

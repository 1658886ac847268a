//! How many connections are open, and when one is closed for doing nothing.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{contract::error::Result, service::Permit};

/// A connection that has taken none of its replies for this long has a reader that is stuck.
const UNREAD_TIMEOUT: Duration = Duration::from_secs(120);
const LOOK_INTERVAL: Duration = Duration::from_secs(5);

/// The connections of both ports.
pub struct Connections {
    maximum: usize,
    /// How long one may take to bring its first request, and to bring any later one.
    timeouts: (Duration, Duration),
    open: Mutex<(u64, BTreeMap<u64, Arc<Activity>>)>,
}

/// Its connection counts as open for as long as this is kept.
pub struct Slot {
    connections: Arc<Connections>,
    serial: u64,
    pub activity: Arc<Activity>,
}

pub struct Activity {
    state: Mutex<State>,
    evicted: CancellationToken,
}

struct State {
    calls: usize,
    /// Replies, and pieces of streams, that wait for the peer to read them.
    unread: usize,
    has_called: bool,
    /// When a call or a reply last ended.
    moved_at: Instant,
    /// Counts against the first caller that was known on it.
    share: Option<Permit>,
}

/// Something that keeps a connection from being idle, until it is dropped.
pub struct Busy(Arc<Activity>, fn(&mut State) -> &mut usize);

impl Connections {
    pub fn new(maximum: usize, first_request: Duration, idle: Duration) -> Arc<Self> {
        Arc::new(Self { maximum, timeouts: (first_request, idle), open: Mutex::default() })
    }

    /// At the limit, it closes the oldest connection that no known caller has used, or else the
    /// oldest idle one. `None` if all are busy.
    pub(super) fn admit(self: &Arc<Self>) -> Option<Slot> {
        let (serial, open) = &mut *self.open();
        if open.len() >= self.maximum {
            let find = |is_spare: fn(&State) -> bool| {
                open.iter().find(|(_, it)| is_spare(&it.state())).map(|(serial, _)| *serial)
            };
            let spare = find(|state| state.share.is_none())
                .or_else(|| find(|state| state.calls + state.unread == 0))?;
            open.remove(&spare)?.evicted.cancel();
        }
        *serial += 1;
        let state =
            State { calls: 0, unread: 0, has_called: false, moved_at: Instant::now(), share: None };
        let activity =
            Arc::new(Activity { state: Mutex::new(state), evicted: CancellationToken::new() });
        open.insert(*serial, activity.clone());
        Some(Slot { connections: self.clone(), serial: *serial, activity })
    }

    fn open(&self) -> MutexGuard<'_, (u64, BTreeMap<u64, Arc<Activity>>)> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    /// Resolves when the connection is to be closed.
    pub(super) async fn overdue(&self) {
        let (first_request, idle) = self.connections.timeouts;
        let due_at = || {
            let state = self.activity.state();
            let timeout = match (state.unread, state.calls) {
                (1.., _) => UNREAD_TIMEOUT,
                (_, 1..) => return None,
                _ if state.has_called => idle,
                _ => first_request,
            };
            state.moved_at.checked_add(timeout)
        };
        let waiting = async {
            while due_at().is_none_or(|at| at > Instant::now()) {
                let next_look = Instant::now() + LOOK_INTERVAL;
                sleep_until(due_at().map_or(next_look, |at| at.min(next_look))).await;
            }
        };
        self.activity.evicted.run_until_cancelled(waiting).await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.connections.open().1.remove(&self.serial);
        self.activity.state().share = None;
    }
}

impl Activity {
    pub fn begin_call(self: &Arc<Self>) -> Busy {
        let mut state = self.state();
        (state.calls, state.has_called) = (state.calls + 1, true);
        Busy(self.clone(), |state| &mut state.calls)
    }

    pub fn begin_reply(self: &Arc<Self>) -> Busy {
        let mut state = self.state();
        if state.unread == 0 {
            state.moved_at = Instant::now();
        }
        state.unread += 1;
        Busy(self.clone(), |state| &mut state.unread)
    }

    /// Counts the connection against a caller's share, unless it counts against one already.
    pub fn claim(&self, take: impl FnOnce() -> Result<Permit>) -> Result<()> {
        let mut state = self.state();
        if state.share.is_none() {
            state.share = Some(take()?);
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut state = self.0.state();
        *self.1(&mut state) -= 1;
        state.moved_at = Instant::now();
    }
}

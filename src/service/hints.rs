//! What this replica has yet to tell the others.

use std::{
    collections::BTreeSet,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::Notify;

use crate::engine::Hint;

const MAX_UNSENT: usize = 20_000;

pub struct Hints {
    has_peers: bool,
    unsent: Mutex<BTreeSet<Hint>>,
    filled: Notify,
}

impl Hints {
    pub fn new(has_peers: bool) -> Self {
        Self { has_peers, unsent: Mutex::default(), filled: Notify::new() }
    }

    pub fn add(&self, hints: impl IntoIterator<Item = Hint>) {
        if self.has_peers {
            let mut unsent = self.unsent();
            let room = MAX_UNSENT.saturating_sub(unsent.len());
            unsent.extend(hints.into_iter().take(room));
            if !unsent.is_empty() {
                self.filled.notify_one();
            }
        }
    }

    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    pub fn take(&self) -> BTreeSet<Hint> {
        std::mem::take(&mut *self.unsent())
    }

    fn unsent(&self) -> MutexGuard<'_, BTreeSet<Hint>> {
        self.unsent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

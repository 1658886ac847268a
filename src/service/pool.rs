//! Something that all callers draw on, of which none can take all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use crate::{
    contract::error::{Error, Result},
    domain::auth::Caller,
};

/// Whose share something counts against.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Owner(Arc<str>);

#[derive(Clone, Copy)]
pub enum Sharing {
    /// An owner gets more only while it has no more than is then left. So the first takes up to
    /// half, the next up to half of the rest, and one that has little always finds room.
    OfWhatIsLeft,
    /// Each owner has the whole capacity, whatever the others do.
    EachItsOwn,
}

pub struct Pool {
    /// The name of the setting, and its value.
    limit: (&'static str, usize),
    capacity: usize,
    sharing: Sharing,
    retry_after: Duration,
    used: Mutex<Used>,
}

#[derive(Default)]
struct Used {
    total: usize,
    by_owner: HashMap<Owner, usize>,
}

/// Gives its amount back when it is dropped.
pub struct Permit {
    pool: Arc<Pool>,
    owner: Owner,
    amount: usize,
}

impl Owner {
    /// A lease's token and an administrator that acts as the agent share with the agent.
    /// Those who watch its handoffs share apart, so that they cannot take its room.
    pub fn of(caller: &Caller) -> Self {
        let watchers = if caller.watching.is_some() { "/watchers" } else { "" };
        Self([&caller.namespace, "/", &caller.name, watchers].concat().into())
    }

    pub fn stranger(address: impl ToString) -> Self {
        Self(address.to_string().into())
    }
}

impl Pool {
    pub fn new(
        limit: (&'static str, usize),
        capacity: usize,
        sharing: Sharing,
        retry_after: Duration,
    ) -> Arc<Self> {
        Arc::new(Self { limit, capacity, sharing, retry_after, used: Mutex::default() })
    }

    /// A permit for nothing yet.
    pub fn permit(self: &Arc<Self>, owner: Owner) -> Permit {
        Permit { pool: self.clone(), owner, amount: 0 }
    }

    pub fn take(self: &Arc<Self>, owner: Owner, amount: usize) -> Result<Permit> {
        let mut permit = self.permit(owner);
        permit.resize(amount).map(|()| permit)
    }

    /// Refuses an owner that has more than is left.
    pub fn check_share(&self, owner: &Owner) -> Result<()> {
        let used = self.used();
        let left = self.capacity.saturating_sub(used.total);
        match used.by_owner.get(owner) {
            Some(own) if *own > left => Err(self.refusal(true)),
            _ => Ok(()),
        }
    }

    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refusal(&self, is_share: bool) -> Error {
        let (limit, maximum) = self.limit;
        let cause = if is_share { "the caller has its share of" } else { "there is no room under" };
        Error::overloaded(
            format!("{cause} the limit {limit} of {maximum}: try again later"),
            self.retry_after,
        )
        .with("limit", limit)
        .with("maximum", maximum)
    }
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Only growing can be refused, and the permit then stays as it was.
    pub fn resize(&mut self, amount: usize) -> Result<()> {
        self.set(amount, false)
    }

    /// The same, for what is there already and cannot be refused.
    pub fn overdraw(&mut self, amount: usize) {
        _ = self.set(amount, true);
    }

    fn set(&mut self, amount: usize, may_overdraw: bool) -> Result<()> {
        if amount == self.amount {
            return Ok(());
        }
        let (pool, mut used) = (&self.pool, self.pool.used());
        let (own, total) = (
            used.by_owner.get(&self.owner).map_or(0, |own| own - self.amount),
            used.total - self.amount,
        );
        if amount > self.amount && !may_overdraw {
            match (pool.sharing, pool.capacity.checked_sub(total + amount)) {
                (Sharing::EachItsOwn, _) if own + amount > pool.capacity => {
                    return Err(pool.refusal(true));
                }
                (Sharing::OfWhatIsLeft, None) => return Err(pool.refusal(own > 0)),
                (Sharing::OfWhatIsLeft, Some(left)) if own > left => return Err(pool.refusal(true)),
                _ => {}
            }
        }
        (used.total, self.amount) = (total + amount, amount);
        match own + amount {
            0 => _ = used.by_owner.remove(&self.owner),
            own => _ = used.by_owner.insert(self.owner.clone(), own),
        }
        Ok(())
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        _ = self.resize(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(pool: &Arc<Pool>, owner: &str) -> Vec<Permit> {
        std::iter::from_fn(|| pool.take(Owner::stranger(owner), 1).ok()).collect()
    }

    #[test]
    fn each_greedy_owner_gets_half_of_what_is_left() {
        let pool = Pool::new(("limit", 64), 64, Sharing::OfWhatIsLeft, Duration::ZERO);
        let taken = ["a", "b", "c"].map(|owner| take_all(&pool, owner));
        assert_eq!(taken.each_ref().map(Vec::len), [32, 16, 8]);
        drop(taken);
        assert_eq!(take_all(&pool, "c").len(), 32);
    }

    #[test]
    fn one_permit_alone_can_have_the_whole_pool() {
        let pool = Pool::new(("limit", 64), 64, Sharing::OfWhatIsLeft, Duration::ZERO);
        let mut permit = pool.take(Owner::stranger("a"), 40).unwrap();
        assert_eq!((permit.resize(64).is_ok(), permit.resize(65).is_ok()), (true, false));
    }
}

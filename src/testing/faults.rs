//! A database that is slow, refuses locks and fails commits, as a seed decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{
    domain::{
        lifecycle::TaskClaim,
        registry::Entry,
        routing::{QueueEntry, QueueId},
        stored::{Once, Record},
    },
    engine::{Restraints, *},
    storage::{Session, Store},
};

/// What all replicas' connections share.
pub struct Faults(Mutex<State>);

pub struct State {
    pub random: StdRng,
    /// The chance of each fault, at each place where it can happen.
    pub rate: f64,
    /// Every event by its log and sequence number, in the order of the commits.
    pub committed: Vec<(String, u32)>,
    /// The transactions that went past their bounds.
    pub excesses: Vec<String>,
}

pub struct FaultyStorage(pub Arc<Store>, pub Arc<Faults>, pub Bounds);

pub struct FaultyTransaction {
    session: Session,
    faults: Arc<Faults>,
    is_shared: bool,
    bounds: Bounds,
    /// The handoffs that its commands name or that it hands out, and their ancestors.
    needed: BTreeSet<String>,
    read: BTreeSet<String>,
    /// How many other handoffs it has read.
    others: usize,
}

impl Faults {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(State {
            random: StdRng::seed_from_u64(seed),
            rate: 0.0,
            committed: Vec::new(),
            excesses: Vec::new(),
        }))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn strikes(&self) -> bool {
        let State { random, rate, .. } = &mut *self.state();
        random.random_bool(*rate)
    }

    fn may_fail(&self, cause: &str) -> StorageResult<()> {
        if self.strikes() { Err(StorageError::no_answer(cause)) } else { Ok(()) }
    }

    /// Time passes only between transactions, so each of them runs alone.
    async fn delay(&self) {
        let delay_ms = self.state().random.random_range(0..4);
        tokio::time::sleep(Duration::from_millis(delay_ms)).await;
    }
}

impl Storage for FaultyStorage {
    type Transaction = FaultyTransaction;

    fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    async fn begin(&self) -> StorageResult<FaultyTransaction> {
        self.1.delay().await;
        self.1.may_fail("no connection")?;
        let session = self.0.begin_in_place().await?;
        let (needed, read, others) = Default::default();
        Ok(FaultyTransaction {
            session,
            faults: self.1.clone(),
            is_shared: self.is_shared(),
            bounds: self.2,
            needed,
            read,
            others,
        })
    }
}

macro_rules! reads {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {$(
        async fn $name(&mut self, $($argument: $kind),*) -> StorageResult<$output> {
            self.session.$name($($argument),*).await
        }
    )*};
}

impl Transaction for FaultyTransaction {
    reads! {
        moment() -> Moment;
        entries_after(revision: i64) -> Vec<(i64, Entry)>;
        requests(keys: Vec<String>) -> Requests;

        live_children(parent: &Record, before_id: &str, wanted: usize) -> Children;
        task_claims(tasks: Vec<String>) -> Vec<(String, TaskClaim)>;
        onces(names: Vec<String>) -> BTreeMap<String, Once>;
        stored_files(files: Vec<String>) -> BTreeSet<String>;
        loads(agents: Vec<String>, at_most: usize) -> BTreeMap<String, u32>;
        restraints(agents: Vec<String>) -> Restraints;
        queues(routes: Vec<String>, max_entries: usize) -> Vec<Queue>;
        front(front: &Front) -> Vec<QueueEntry>;
        descendants_in(queue: &QueueId, ancestries: Vec<String>) -> BTreeMap<String, String>;
        deeper_in(queue: &QueueId, depths: Vec<i64>) -> BTreeMap<i64, String>;
    }

    async fn records(&mut self, ids: Vec<String>) -> StorageResult<Vec<Record>> {
        let records = self.session.records(ids).await?;
        for record in &records {
            self.others += usize::from(
                self.read.insert(record.id().to_owned()) && !self.needed.contains(record.id()),
            );
            self.needed.extend(record.family().ancestors.clone());
        }
        Ok(records)
    }

    async fn lock(&mut self, _: Lock, names: Vec<String>) -> StorageResult<()> {
        self.needed.extend(names.clone());
        if names.is_empty() { Ok(()) } else { self.faults.may_fail("a lock timed out") }
    }

    async fn try_lock(
        &mut self,
        _: Lock,
        names: Vec<String>,
        count: usize,
    ) -> StorageResult<Vec<String>> {
        self.needed.extend(names.clone());
        let is_free = |_: &String| !(self.is_shared && (0..4).any(|_| self.faults.strikes()));
        Ok(names.into_iter().filter(is_free).take(count).collect())
    }

    async fn commit(self, writes: WriteSet<'_>) -> StorageResult<()> {
        let Self { session, faults, bounds, others, read, .. } = self;
        let count = |is_counted: fn(&Change<'_>) -> bool| {
            writes.records.iter().filter(|it| is_counted(it)).count()
        };
        let new_leases = count(|(before, record)| {
            record.holder().is_some() && before.is_none_or(|it| it.holder().is_none())
        });
        for (what, count, bound) in [
            ("handoffs told of a change", others, 2 * bounds.slice_records),
            ("deliveries", new_leases, bounds.deliveries),
            ("records rewritten", count(|(before, _)| before.is_some()), read.len()),
            ("new records", count(|(before, _)| before.is_none()), MAX_JOBS),
        ] {
            faults
                .state()
                .excesses
                .extend((count > bound).then(|| format!("past a bound: {count} {what}")));
        }
        faults.may_fail("the commit failed")?;
        if faults.strikes() {
            return Err(StorageError::DiskFull);
        }
        let events: Vec<_> =
            writes.events.iter().map(|row| (row.log_id.clone(), row.sequence)).collect();
        Transaction::commit(session, writes).await?;
        faults.state().committed.extend(events);
        faults.delay().await;
        faults.may_fail("the commit's answer was lost")
    }
}

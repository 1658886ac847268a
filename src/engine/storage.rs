//! All that the engine asks of a database.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use crate::{
    contract::error::Error,
    domain::{
        audit::Sealed,
        lifecycle::{Digests, TaskClaim},
        outbox::OutboxMessage,
        registry::Entry,
        routing::{QueueEntry, QueueId, Throttle, Turns},
        stored::{Audience, Breaker, Once, Record},
    },
};

pub type StorageResult<T> = Result<T, StorageError>;

#[derive(Debug, Clone, PartialEq)]
pub enum StorageError {
    /// The database cannot work now. If this was a commit, it may still have happened.
    Unavailable(String),
    DiskFull,
    /// A statement or a stored value is at fault, so that a retry would fail too.
    Rejected(String),
}

/// What a lock guards. A transaction waits for locks only in this order.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lock {
    /// A request key, a task id or a file.
    Name,
    /// The whole tree that a handoff is in.
    Tree,
    /// The count of an agent's leases, and its rate.
    Agent,
    /// An agent's breaker.
    Breaker,
}

/// The name of the lock on a file, which is given with its namespace. Files share 256 locks, since
/// PostgreSQL has room for only a few thousand in all.
pub fn lock_on_file(file: &str) -> String {
    format!("file/{}", file.get(..file.len().saturating_sub(62)).unwrap_or_default())
}

/// When a transaction runs.
pub struct Moment {
    /// Set where the database has a clock, which is then the one that all replicas use.
    pub database_ms: Option<i64>,
    /// The registry's latest revision, which another replica may have made.
    pub revision: i64,
}

/// The handoff and the event that each known request made, by request key.
pub type Requests = BTreeMap<String, (String, u32)>;

/// A record as it was, if it was, and as it is.
pub type Change<'a> = (Option<&'a Record>, &'a Arc<Record>);

pub struct EventRow {
    pub log_id: String,
    pub sequence: u32,
    pub request_key: Option<String>,
    pub sealed: Sealed,
    /// For a descendant's event: its root, and how many events that had by then.
    pub root: Option<(String, u32)>,
}

/// A queue that is not empty.
pub struct Queue {
    pub id: QueueId,
    pub audience: Audience,
    /// All its entries, or if it is not whole only one of the highest priority.
    pub entries: Vec<QueueEntry>,
    pub is_whole: bool,
}

/// What is wanted of a long queue.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Front {
    pub queue: QueueId,
    /// Enough is read to hand out this many in turn.
    pub wanted: usize,
    pub turns: Turns,
    /// The highest priority in the queue.
    pub first_rank: i64,
    /// Whether `wanted` counts for each priority, and not for the queue as a whole.
    pub is_of_each_rank: bool,
}

/// The stored throttles and breakers of some agents, by qualified name.
#[derive(Default)]
pub struct Restraints {
    pub throttles: BTreeMap<String, Throttle>,
    pub breakers: BTreeMap<String, Breaker>,
}

/// A stretch of a handoff's children, from the newest.
pub struct Children {
    /// The id of each one that is live, with the size of its record.
    pub live: Vec<(String, usize)>,
    /// Where the stretch ends, unless there are no more.
    pub last_id: Option<String>,
}

/// All that one transaction writes.
pub struct WriteSet<'a> {
    pub now_ms: i64,
    pub records: Vec<Change<'a>>,
    pub events: Vec<EventRow>,
    pub task_claims: &'a BTreeMap<String, TaskClaim>,
    pub throttles: &'a BTreeMap<String, Throttle>,
    /// `None` for one that has closed.
    pub breakers: &'a BTreeMap<String, Option<Breaker>>,
    pub onces: &'a BTreeMap<String, Once>,
    /// The files that each handoff newly refers to.
    pub file_links: &'a BTreeMap<String, Digests>,
    pub messages: Vec<OutboxMessage>,
}

pub trait Storage: Send + Sync {
    type Transaction: Transaction;

    /// Whether other replicas may be using it too.
    fn is_shared(&self) -> bool;

    fn begin(&self) -> impl Pending<Self::Transaction>;
}

/// A call to the database that is under way.
pub trait Pending<T>: Future<Output = StorageResult<T>> + Send {}

impl<T, F: Future<Output = StorageResult<T>> + Send> Pending<T> for F {}

/// Dropping one rolls it back. What a lock guards must be read after the lock is taken.
pub trait Transaction: Send {
    fn lock(&mut self, lock: Lock, names: Vec<String>) -> impl Pending<()>;

    /// Gives the first `count` of the names that could be locked without waiting.
    fn try_lock(
        &mut self,
        lock: Lock,
        names: Vec<String>,
        count: usize,
    ) -> impl Pending<Vec<String>>;

    fn moment(&mut self) -> impl Pending<Moment>;

    /// The registry's entries that changed after `revision`, each with its own, oldest first.
    fn entries_after(&mut self, revision: i64) -> impl Pending<Vec<(i64, Entry)>>;

    fn requests(&mut self, keys: Vec<String>) -> impl Pending<Requests>;

    /// Those of the handoffs that exist, in any order.
    fn records(&mut self, ids: Vec<String>) -> impl Pending<Vec<Record>>;

    /// Reads no more than a few times `wanted`, however many children have ended.
    fn live_children(
        &mut self,
        parent: &Record,
        before_id: &str,
        wanted: usize,
    ) -> impl Pending<Children>;

    fn task_claims(&mut self, tasks: Vec<String>) -> impl Pending<Vec<(String, TaskClaim)>>;

    fn onces(&mut self, names: Vec<String>) -> impl Pending<BTreeMap<String, Once>>;

    /// Those of the files that are stored.
    fn stored_files(&mut self, files: Vec<String>) -> impl Pending<BTreeSet<String>>;

    /// How many leases each agent holds, counted no further than `at_most`.
    fn loads(&mut self, agents: Vec<String>, at_most: usize)
    -> impl Pending<BTreeMap<String, u32>>;

    fn restraints(&mut self, agents: Vec<String>) -> impl Pending<Restraints>;

    /// The queues on these routes. They are whole if they have no more than `max_entries` in all.
    fn queues(&mut self, routes: Vec<String>, max_entries: usize) -> impl Pending<Vec<Queue>>;

    fn front(&mut self, front: &Front) -> impl Pending<Vec<QueueEntry>>;

    /// For each ancestry, a handoff in the queue that descends from it: the nearest and oldest.
    fn descendants_in(
        &mut self,
        queue: &QueueId,
        ancestries: Vec<String>,
    ) -> impl Pending<BTreeMap<String, String>>;

    /// For each depth, a handoff in the queue that lies deeper: the shallowest and oldest.
    fn deeper_in(
        &mut self,
        queue: &QueueId,
        depths: Vec<i64>,
    ) -> impl Pending<BTreeMap<i64, String>>;

    fn commit(self, writes: WriteSet<'_>) -> impl Pending<()>;
}

impl StorageError {
    pub fn rejected(cause: impl fmt::Display) -> Self {
        Self::Rejected(cause.to_string())
    }

    pub fn no_answer(cause: impl fmt::Display) -> Self {
        Self::Unavailable(format!("the database cannot answer: {cause}"))
    }
}

impl fmt::Display for StorageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unavailable(cause) | Self::Rejected(cause) => cause,
            Self::DiskFull => "the database's disk is full",
        })
    }
}

impl From<StorageError> for Error {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::Unavailable(cause) => Self::unavailable(cause),
            StorageError::DiskFull => Self::overloaded(error.to_string(), Duration::from_secs(5)),
            StorageError::Rejected(cause) => Self::internal(cause),
        }
    }
}

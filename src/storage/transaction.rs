//! The engine's view of the database.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Store, session::Session};
use crate::{
    domain::{
        lifecycle::TaskClaim,
        registry::Entry,
        routing::{QueueEntry, QueueId},
        stored::{Once, Record},
    },
    engine::{
        Children, Front, Lock, Moment, Pending, Queue, Requests, Restraints, Storage,
        StorageResult, Transaction, WriteSet,
    },
};

impl Storage for Arc<Store> {
    type Transaction = Session;

    fn is_shared(&self) -> bool {
        Store::is_shared(self)
    }

    fn begin(&self) -> impl Pending<Session> {
        self.begin_in_place()
    }
}

/// Each of these is the session's own method of that name.
macro_rules! reads {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self, $($argument: $kind),*) -> impl Pending<$output> {
            Session::$name(self, $($argument),*)
        }
    )*};
}

impl Transaction for Session {
    reads! {
        lock(lock: Lock, names: Vec<String>) -> ();
        try_lock(lock: Lock, names: Vec<String>, count: usize) -> Vec<String>;
        moment() -> Moment;
        entries_after(revision: i64) -> Vec<(i64, Entry)>;
        requests(keys: Vec<String>) -> Requests;
        records(ids: Vec<String>) -> Vec<Record>;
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

    async fn commit(mut self, writes: WriteSet<'_>) -> StorageResult<()> {
        self.post_messages(writes.messages, writes.now_ms).await?;
        self.link_files(writes.file_links, &writes.records).await?;
        self.put_records(&writes.records).await?;
        self.roll_up(&writes.records, writes.now_ms).await?;
        self.put_task_claims(writes.task_claims).await?;
        self.extend_throttles(writes.throttles).await?;
        self.put_breakers(writes.breakers).await?;
        self.put_onces(writes.onces).await?;
        self.append(writes.events).await?;
        Session::commit(self).await
    }
}

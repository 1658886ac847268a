//! Passes ends and narrowings down their trees, as far as one transaction's bounds allow.

use prost::Message;

use super::{
    bounds::Bounds,
    reading::with_ancestors,
    storage::{Children, StorageResult, Transaction},
};
use crate::domain::lifecycle::{Env, WorkingSet};

/// What is left of a slice's bounds.
pub struct Slice {
    records: usize,
    /// Each parent takes a read, also if it turns out to have nobody to tell.
    parents: usize,
    bytes: usize,
}

impl Slice {
    pub fn new(bounds: Bounds) -> Self {
        Self {
            records: bounds.slice_records,
            parents: bounds.slice_records,
            bytes: bounds.slice_bytes,
        }
    }

    /// Works through the working set's changed parents. Those that are left keep their cursors,
    /// whose timers bring them back.
    pub async fn run(
        &mut self,
        transaction: &mut impl Transaction,
        working_set: &mut WorkingSet,
        env: Env<'_>,
    ) -> StorageResult<()> {
        while let Some(id) = working_set.changed_parents.pop_front() {
            let has_room = self.records > 0 && self.parents > 0 && self.bytes > 0;
            let Some(parent) = working_set.get(&id).filter(|_| has_room).cloned() else { continue };
            let Some(cursor) = &parent.passing_down else { continue };
            let children =
                transaction.live_children(&parent, &cursor.before_id, self.records).await?;
            let (ids, last) = self.take(children, parent.encoded_len());
            with_ancestors(transaction, working_set, ids).await?;
            working_set.changed_parents.extend(last.is_some().then(|| id.clone()));
            working_set.pass_down(env, &id, last);
        }
        Ok(())
    }

    /// The children that fit, and the last id that the slice covers unless it covers all the rest.
    fn take(&mut self, children: Children, parent_bytes: usize) -> (Vec<String>, Option<String>) {
        self.parents -= 1;
        let mut ids: Vec<String> = Vec::new();
        for (id, bytes) in children.live {
            if self.records == 0 || self.bytes == 0 {
                let last = ids.last().cloned();
                return (ids, last);
            }
            // A child's change rewrites its parent too.
            (self.records, self.bytes) =
                (self.records - 1, self.bytes.saturating_sub(bytes.max(parent_bytes)));
            ids.push(id);
        }
        (ids, children.last_id)
    }
}

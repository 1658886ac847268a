//! The tree around a handoff, a page at a time.

use std::collections::{BTreeMap, BTreeSet};

use super::Queries;
use crate::{
    contract::{error::Result, proto::v1::*},
    domain::{auth::Caller, stored::Record},
    service::requests::handoff_id,
};

/// Handoffs that the caller may see, without their content, by id.
pub type Members = BTreeMap<String, Handoff>;

pub struct Relatives {
    /// Those of the page, the handoff itself, and the ancestors of them all.
    pub members: Members,
    /// How many are of the page.
    pub count: usize,
    /// The id that the next page follows. Empty on the last.
    pub next_id: String,
}

impl Queries {
    /// The descendants of the handoff's root that follow `after_id`, in these states if any is given.
    pub async fn relatives(
        &self,
        caller: &Caller,
        id: &str,
        states: &[HandoffState],
        (after_id, page_size): (&str, usize),
    ) -> Result<Relatives> {
        let record = self.records.visible(caller, &handoff_id("handoff_id", id)?).await?;
        let mut read_to =
            if after_id.is_empty() { String::new() } else { handoff_id("page", after_id)? };
        let (mut page, mut wanted) = (Vec::new(), Vec::new());
        while page.len() <= page_size {
            let found = self
                .store
                .reader()
                .await?
                .descendants(record.root_id(), states, &read_to, page_size + 1)
                .await?;
            let Some(last) = found.last() else { break };
            last.id().clone_into(&mut read_to);
            page.extend(self.readable(caller, found).await?);
        }
        let has_more = page.len() > page_size;
        page.truncate(page_size);
        for member in page.iter().chain([&*record]) {
            wanted.extend(member.family().ancestors.iter().chain([&member.handoff().id]).cloned());
        }
        let next_id = page.last().filter(|_| has_more).map_or("", Record::id).to_owned();
        Ok(Relatives {
            members: self.members_among(caller, wanted).await?,
            count: page.len(),
            next_id,
        })
    }

    pub(super) async fn members_among(&self, caller: &Caller, ids: Vec<String>) -> Result<Members> {
        let records =
            self.store.reader().await?.records(Vec::from_iter(BTreeSet::from_iter(ids))).await?;
        let handoffs =
            self.readable(caller, records).await?.into_iter().filter_map(|it| it.handoff);
        Ok(handoffs.map(|handoff| (handoff.id.clone(), handoff)).collect())
    }

    async fn readable(&self, caller: &Caller, mut records: Vec<Record>) -> Result<Vec<Record>> {
        let parents: BTreeSet<_> =
            records.iter().filter_map(Record::parent_id).map(str::to_owned).collect();
        let parents = self.store.reader().await?.records(Vec::from_iter(parents)).await?;
        records.retain(|record| {
            let parent = parents.iter().find(|parent| Some(parent.id()) == record.parent_id());
            caller.require_reading(record, parent).is_ok()
        });
        Ok(records)
    }
}

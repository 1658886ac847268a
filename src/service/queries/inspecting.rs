//! All that a person needs to find out what happened to one handoff.

use std::{collections::HashMap, sync::Arc};

use super::Queries;
use crate::{
    contract::{
        error::Result,
        proto::v1::{audit_entry::Entry, *},
    },
    domain::{
        audit::{Sealed, Verifier},
        auth::Caller,
        stored::Record,
    },
    service::{log::PAGE_BYTES, requests::handoff_id},
};

const MAX_TREE: usize = 200;
const EVENTS_PER_PAGE: usize = 200;
/// A longer log is left to an export, since it would be read again at each look.
const MAX_VERIFIED_BYTES: u64 = 8 << 20;

pub struct Inspection {
    /// In the full view.
    pub handoff: Handoff,
    /// The handoffs of its tree that the caller may see, oldest first, without content.
    pub tree: Vec<Handoff>,
    pub is_whole_tree: bool,
    pub events: Vec<HandoffEvent>,
    /// How many signatures the chain has, or what is wrong with it. `None` if it was too long to read.
    pub chain: Option<Result<u64, String>>,
}

impl Queries {
    /// Whether the caller may answer, cancel or redrive it.
    pub async fn acts_as_sender(&self, caller: &Caller, id: &str) -> Result<bool> {
        let record = self.records.record(id).await?;
        Ok(caller
            .require_sender(&record, self.records.parent_of(&record).await?.as_deref())
            .is_ok())
    }

    /// The events are a page of those after `sequence`.
    pub async fn inspect(&self, caller: &Caller, id: &str, sequence: u32) -> Result<Inspection> {
        let record = self.records.visible(caller, &handoff_id("handoff_id", id)?).await?;
        let mut reader = self.store.reader().await?;
        let mut family = reader.descendants(record.root_id(), MAX_TREE).await?;
        let is_whole_tree = family.len() < MAX_TREE;
        family.extend(reader.records(record.family().ancestors.clone()).await?);
        drop(reader);
        family.push(Record::clone(&record));
        let family: HashMap<_, _> = family.iter().map(|member| (member.id(), member)).collect();
        let visible = family.values().filter(|member| {
            caller
                .require_reading(member, member.parent_id().and_then(|id| family.get(id).copied()))
                .is_ok()
        });
        let mut tree: Vec<_> = visible.map(|member| member.handoff().clone()).collect();
        tree.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        let page = self.stored_events(&record, sequence).await?;
        let mut handoff = self.views.status(&record, View::Full).await?;
        self.views.add_earlier(caller, &record, &mut handoff.approvals).await?;
        Ok(Inspection {
            handoff,
            tree,
            is_whole_tree,
            events: page
                .iter()
                .take(EVENTS_PER_PAGE)
                .filter_map(|sealed| sealed.open().ok())
                .collect(),
            chain: if record.event_bytes > MAX_VERIFIED_BYTES {
                None
            } else {
                Some(self.verify_chain(&record).await?)
            },
        })
    }

    /// From the database, since it is what is stored that is in question.
    async fn stored_events(&self, record: &Record, sequence: u32) -> Result<Vec<Sealed>> {
        let mut page =
            self.store.reader().await?.events_after(record.id(), sequence, 8 * PAGE_BYTES).await?;
        page.truncate(record.handoff().last_sequence.saturating_sub(sequence) as usize);
        Ok(page)
    }

    async fn verify_chain(&self, record: &Arc<Record>) -> Result<Result<u64, String>> {
        // The keyring's keys, since whoever can change an event can change the registry too.
        let keys = self.keyring.public_keys().map(Entry::Key);
        let mut entries: Vec<_> = keys.chain([Entry::Log(record.log_head())]).collect();
        let mut read = 0;
        while let page = self.stored_events(record, read).await?
            && !page.is_empty()
        {
            read += page.len() as u32;
            entries.extend(page.into_iter().map(|sealed| Entry::Event(sealed.into())));
        }
        let bytes = usize::try_from(record.event_bytes).unwrap_or(usize::MAX);
        self.checker
            .run(bytes, move |_| Ok(Verifier::unsealed(entries).map(|summary| summary.signatures)))
            .await
    }
}

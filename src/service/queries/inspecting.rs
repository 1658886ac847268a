//! All that a person needs to find out what happened to one handoff.

use super::{Queries, piles::Powers, relatives::Members};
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

const EVENTS_PER_PAGE: usize = 200;
/// A longer log is left to an export, since it would be read again at each look.
const MAX_VERIFIED_BYTES: u64 = 8 << 20;
/// The highlights of a longer log come from this many of its last events.
const LAST_EVENTS: u32 = 16;

pub struct Inspection {
    /// In the full view.
    pub handoff: Handoff,
    pub powers: Powers,
    /// Whether anything in its tree is still under way.
    pub is_live: bool,
    /// Without those that only add to the streamed text.
    pub events: Vec<HandoffEvent>,
    /// The sequence number that the next page of events follows, if there is one.
    pub later: Option<u32>,
    pub log_bytes: u64,
    /// Those that the events name.
    pub children: Members,
    pub highlights: Highlights,
    /// How many signatures the chain has, or what is wrong with it. `None` if it was too long to read.
    pub chain: Option<Result<u64, String>>,
}

/// What explains a handoff's state, from anywhere in its log.
#[derive(Default)]
pub struct Highlights {
    /// The last result that did not fit, unless one has fitted since.
    pub refused: Option<(ResultPacket, Refusal)>,
    /// The last draft that a reviewer sent back.
    pub sent_back: Option<(ResultPacket, Review)>,
    /// What the last run of the work has streamed.
    pub text: String,
    /// The event that called it off.
    pub cancellation: Option<HandoffEvent>,
}

impl Highlights {
    fn of(log: &[Sealed]) -> Self {
        let (mut highlights, mut draft) = (Self::default(), ResultPacket::default());
        for event in log.iter().filter_map(|sealed| sealed.open().ok()) {
            if event.state() == HandoffState::Canceled && !event.previous_state().is_final() {
                highlights.cancellation = Some(event.clone());
            }
            let EventContent { result, refusal, review, text, starts_text, .. } =
                *event.content.unwrap_or_default();
            if starts_text {
                highlights.text.clear();
            }
            highlights.text += &text;
            match (result.map(|it| *it), refusal) {
                (result, Some(refusal)) => {
                    highlights.refused = Some((result.unwrap_or_default(), refusal))
                }
                (Some(result), None) if result.output.is_some() => {
                    (draft, highlights.refused) = (result, None)
                }
                _ => {}
            }
            if let Some(review) = review {
                highlights.sent_back = (!review.is_approved).then(|| (draft.clone(), review));
            }
        }
        highlights
    }
}

impl Queries {
    /// The events are a page of those after `sequence`.
    pub async fn inspect(&self, caller: &Caller, id: &str, sequence: u32) -> Result<Inspection> {
        let record = self.records.visible(caller, &handoff_id("handoff_id", id)?).await?;
        let root = self.records.record(record.root_id()).await?;
        let (events, read_to) = self.page_of_events(&record, sequence).await?;
        let children = events.iter().map(|event| event.content().child_id.clone()).collect();
        let mut handoff = self.views.status(&record, View::Full).await?;
        self.views.add_earlier(caller, &record, &mut handoff.approvals).await?;
        let (highlights, chain) = self.read_log(&record).await?;
        Ok(Inspection {
            handoff,
            powers: self.powers(caller, &record).await?,
            is_live: !root.is_final() || root.family().live_descendants > 0,
            events,
            later: Some(read_to).filter(|last| *last < record.handoff().last_sequence),
            log_bytes: record.event_bytes,
            children: self.members_among(caller, children).await?,
            highlights,
            chain,
        })
    }

    /// Also gives how far it has read.
    async fn page_of_events(
        &self,
        record: &Record,
        mut sequence: u32,
    ) -> Result<(Vec<HandoffEvent>, u32)> {
        let (mut events, mut bytes) = (Vec::new(), 0);
        while bytes < 8 * PAGE_BYTES
            && let page = self.stored_events(record, sequence).await?
            && !page.is_empty()
        {
            for sealed in page {
                if events.len() == EVENTS_PER_PAGE {
                    return Ok((events, sequence));
                }
                (sequence, bytes) = (sequence + 1, bytes + sealed.len());
                events.extend(sealed.open().ok().filter(|event| !is_only_text(event.content())));
            }
        }
        Ok((events, sequence))
    }

    /// From the database, since it is what is stored that is in question.
    async fn stored_events(&self, record: &Record, sequence: u32) -> Result<Vec<Sealed>> {
        let mut page =
            self.store.reader().await?.events_after(record.id(), sequence, 8 * PAGE_BYTES).await?;
        page.truncate(record.handoff().last_sequence.saturating_sub(sequence) as usize);
        Ok(page)
    }

    async fn read_log(&self, record: &Record) -> Result<(Highlights, Option<Result<u64, String>>)> {
        let is_short = record.event_bytes <= MAX_VERIFIED_BYTES;
        let start =
            if is_short { 0 } else { record.handoff().last_sequence.saturating_sub(LAST_EVENTS) };
        let mut log = Vec::new();
        while let page = self.stored_events(record, start + log.len() as u32).await?
            && !page.is_empty()
        {
            log.extend(page);
        }
        // The keyring's keys, since whoever can change an event can change the registry too.
        let keys = self.keyring.public_keys().map(Entry::Key);
        let mut entries: Vec<_> = keys.chain([Entry::Log(record.log_head())]).collect();
        let reading = self.checker.run(log.iter().map(Sealed::len).sum(), move |_| {
            let highlights = Highlights::of(&log);
            entries.extend(log.into_iter().map(|sealed| Entry::Event(sealed.into())));
            let chain =
                is_short.then(|| Verifier::unsealed(entries).map(|summary| summary.signatures));
            Ok((highlights, chain))
        });
        reading.await
    }
}

fn is_only_text(content: &EventContent) -> bool {
    !content.text.is_empty()
        && *content == EventContent { text: content.text.clone(), ..EventContent::default() }
}

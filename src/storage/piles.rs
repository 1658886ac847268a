//! What waits for a person, in the order in which it began to. Each place in a pile is a tag.

use super::{Session, statement::params};
use crate::{
    contract::proto::{time::timestamp_ms, v1::HandoffState},
    domain::stored::Record,
    engine::StorageResult,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pile {
    Approvals,
    Questions,
    DeadLetters,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place<'a> {
    pile: Pile,
    /// Each viewer has a pile of its own. The one with no name holds everything.
    viewer: &'a str,
    since_ms: i64,
    approval: u32,
}

pub struct Piled {
    /// The next page follows this.
    pub token: String,
    pub handoff_id: String,
    /// In the pile of approvals: its number.
    pub approval: u32,
}

fn prefix(namespace: &str, pile: Pile, viewer: &str) -> String {
    let pile = match pile {
        Pile::Approvals => 'a',
        Pile::Questions => 'q',
        Pile::DeadLetters => 'd',
    };
    format!("{namespace}/w/{pile}/{viewer}/")
}

impl<'a> Place<'a> {
    pub(super) fn text(self, namespace: &str) -> String {
        let Self { pile, viewer, since_ms, approval } = self;
        format!("{}{since_ms:015}.{approval:010}", prefix(namespace, pile, viewer))
    }

    pub(super) fn all_of(record: &'a Record) -> Vec<Self> {
        let mut places = Vec::from_iter(record.pending_approvals().map(|it| Self {
            pile: Pile::Approvals,
            viewer: "",
            since_ms: it.requested_at_ms,
            approval: it.number(),
        }));
        let (pile, since) = match record.handoff() {
            it if it.dead_letter => (Pile::DeadLetters, it.end_time),
            it if it.state() == HandoffState::NeedsInput => (Pile::Questions, it.state_time),
            _ => return places,
        };
        let since_ms = since.map_or(0, timestamp_ms);
        let viewers = record.viewers().map(String::as_str).chain([""]);
        places.extend(viewers.map(|viewer| Self { pile, viewer, since_ms, approval: 0 }));
        places
    }
}

impl Session {
    /// The oldest in a pile that follow a token, which may be empty.
    pub async fn pile(
        &mut self,
        (namespace, pile, viewer): (&str, Pile, &str),
        token: &str,
        limit: usize,
    ) -> StorageResult<Vec<Piled>> {
        let prefix = prefix(namespace, pile, viewer);
        let (place, id) = token.rsplit_once('.').unwrap_or_default();
        let sql = "SELECT tag, handoff_id FROM tags WHERE (tag, handoff_id) > (?, ?) AND tag < ?
            ORDER BY tag, handoff_id LIMIT ?";
        let bounds = params![format!("{prefix}{place}"), id, format!("{prefix}~"), limit];
        let mut piled = Vec::new();
        for row in self.query(sql, bounds).await? {
            let (tag, handoff_id): (String, String) = (row.get(0)?, row.get(1)?);
            let place = tag.strip_prefix(&prefix).unwrap_or_default();
            let approval = place.split_once('.').and_then(|(_, it)| it.parse().ok()).unwrap_or(0);
            piled.push(Piled { token: format!("{place}.{handoff_id}"), handoff_id, approval });
        }
        Ok(piled)
    }
}

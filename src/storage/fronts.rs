//! Reads the first turns of a long queue, and no more of it.

use std::collections::BTreeMap;

use super::{Session, queue::entry_at, statement::params};
use crate::{
    domain::routing::QueueEntry,
    engine::{Front, StorageResult},
};

/// Those that take turns within one priority.
#[derive(Clone, Copy)]
enum Parties<'a> {
    Senders,
    LanesOf(&'a str),
}

/// The first entries of one party, and whether it may have more.
type Share = (Vec<QueueEntry>, bool);

impl Session {
    pub async fn front(&mut self, front: &Front) -> StorageResult<Vec<QueueEntry>> {
        let mut entries = Vec::new();
        for rank in front.first_rank..=QueueEntry::LAST_RANK {
            let wanted =
                front.wanted.saturating_sub(if front.is_of_each_rank { 0 } else { entries.len() });
            for (sender, (own, has_more)) in
                self.shares(front, rank, Parties::Senders, wanted).await?
            {
                if has_more
                    && own.first().is_some_and(|first| first.lane != QueueEntry::COMMON_LANE)
                {
                    let lanes =
                        self.shares(front, rank, Parties::LanesOf(&sender), own.len()).await?;
                    entries.extend(lanes.into_values().flat_map(|(own, _)| own));
                } else {
                    entries.extend(own);
                }
            }
        }
        Ok(entries)
    }

    /// Hops from party to party, starting after the last one served and wrapping round once. Of each
    /// it reads as much as could be among the first `wanted` turns.
    async fn shares(
        &mut self,
        front: &Front,
        rank: i64,
        parties: Parties<'_>,
        wanted: usize,
    ) -> StorageResult<BTreeMap<String, Share>> {
        let (condition, last) = match parties {
            Parties::Senders => ("sender > ?", front.turns.last_sender.as_str()),
            Parties::LanesOf(sender) => ("sender = ? AND lane > ?", front.turns.last_lane(sender)),
        };
        let sql = format!(
            "SELECT rank, sender, lane, handoff_id, has_failed FROM queue
             WHERE route = ? AND audience = ? AND rank = ? AND {condition} ORDER BY sender, lane, handoff_id LIMIT ?"
        );
        let (mut shares, mut after) = (BTreeMap::<String, Share>::new(), last.to_owned());
        let mut has_wrapped = false;
        loop {
            let ahead = |rounds: usize| {
                shares.values().map(|(own, _)| own.len().min(rounds)).sum::<usize>()
            };
            let limit = (1..=wanted).take_while(|rounds| rounds + ahead(*rounds) <= wanted).count();
            if limit == 0 || (has_wrapped && after.as_str() >= last) {
                return Ok(shares);
            }
            let mut params =
                params![front.queue.route.as_str(), front.queue.audience.as_str(), rank];
            if let Parties::LanesOf(sender) = parties {
                params.push(sender.into());
            }
            params.extend(params![after.as_str(), limit]);
            let rows = self.query(&sql, params).await?;
            let mut page = BTreeMap::<String, Share>::new();
            for row in &rows {
                let entry = entry_at(row, 0)?;
                let party =
                    if matches!(parties, Parties::Senders) { &entry.sender } else { &entry.lane };
                let (own, has_more) = page.entry(party.clone()).or_default();
                own.push(entry);
                *has_more = own.len() == limit;
            }
            // The last party on a full page may be cut short, and is read again.
            if rows.len() == limit && page.len() > 1 {
                page.pop_last();
            }
            after = page.keys().next_back().cloned().unwrap_or_default();
            page.append(&mut shares);
            shares = page;
            if rows.len() < limit {
                if std::mem::replace(&mut has_wrapped, true) {
                    return Ok(shares);
                }
                after.clear();
            }
        }
    }
}

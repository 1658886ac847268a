//! The full-text index: FTS5 on SQLite, and GIN on PostgreSQL.
//!
//! A commit only notes the handoffs whose terms are new. Whoever indexes one takes its note in the
//! same transaction, and only if it is unchanged, so that nothing erased is written back.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Session,
    session::Link,
    statement::{Table, params},
};
use crate::{
    contract::proto::time::ms_of_id,
    domain::search::{Terms, has_new_terms},
    engine::{Change, StorageResult},
};

const UNINDEXED: Table = Table {
    target: "unindexed (handoff_id, sequence)",
    on_conflict: "ON CONFLICT (handoff_id) DO UPDATE SET sequence = excluded.sequence",
};
const FTS_ROWS: Table = Table { target: "search (rowid, terms, handoff_id)", on_conflict: "" };

/// FTS5 keeps its rows in the order of their numbers, of which each millisecond has this many.
const NUMBERS_PER_MS: i64 = 1 << 15;
/// The rows of the milliseconds whose first numbers are given.
const FTS_ROWS_AT: &str =
    "EACH ? CROSS JOIN search s ON s.rowid >= value AND s.rowid < value + 32768";
/// FTS5 overwrites each term that it removes, which takes some fifty times as long as adding it.
const MAX_REMOVED_TERMS: usize = 750;
/// GIN gives its matches in no order. So a common term is first looked for among this many of the newest.
const NEWEST: usize = 2048;
/// With this many matches among those, walking on costs the same however many handoffs there are.
const MIN_HITS: usize = 8;

/// The terms of a handoff as it was after an event.
pub struct Indexed {
    pub handoff_id: String,
    pub sequence: u32,
    pub terms: Terms,
}

fn first_number(id: &str) -> i64 {
    ms_of_id(id).unwrap_or(i64::MAX).min(i64::MAX / NUMBERS_PER_MS - 1) * NUMBERS_PER_MS
}

fn first_numbers(ids: &[String]) -> Vec<i64> {
    Vec::from_iter(ids.iter().map(|id| first_number(id)).collect::<BTreeSet<_>>())
}

fn joined(terms: &Terms, separator: &str) -> String {
    Vec::from_iter(terms.iter().map(String::as_str)).join(separator)
}

/// How many of the first handoffs fit in one transaction, given their numbers of terms. The first always does.
fn fitting(term_counts: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |&(index, count): &(usize, usize)| {
        total += count;
        index == 0 || total <= MAX_REMOVED_TERMS
    };
    term_counts.enumerate().take_while(fits).count()
}

impl Session {
    fn has_fts5(&self) -> bool {
        matches!(self.0, Link::Sqlite(_))
    }

    pub(super) async fn note_unindexed(&mut self, changes: &[Change<'_>]) -> StorageResult<()> {
        let changed = || {
            changes
                .iter()
                .filter(|(before, record)| has_new_terms(*before, record))
                .map(|(_, record)| record)
        };
        let notes = changed().map(|record| params![record.id(), record.handoff().last_sequence]);
        self.insert(&UNINDEXED, notes.collect()).await?;
        let erased = changed().filter(|record| record.handoff().is_erased);
        self.remove_terms(erased.map(|record| record.id().to_owned()).collect()).await
    }

    /// How many of the first handoffs one transaction may take out of the index, or index anew.
    pub async fn removable_at_once(&mut self, ids: Vec<String>) -> StorageResult<usize> {
        if !self.has_fts5() {
            return Ok(ids.len());
        }
        // A term has 16 characters, and a space after it.
        let sql = format!(
            "SELECT s.handoff_id, (length(s.terms) + 1) / 17 FROM {FTS_ROWS_AT} WHERE s.handoff_id IN ?"
        );
        let rows = self.query(&sql, params![first_numbers(&ids), ids.clone()]).await?;
        let counts: BTreeMap<String, u32> = rows
            .iter()
            .map(|row| Ok((row.get(0)?, row.count(1)?)))
            .collect::<StorageResult<_>>()?;
        Ok(fitting(ids.iter().map(|id| counts.get(id).map_or(0, |&count| count as usize))))
    }

    pub(super) async fn unindex(&mut self, ids: Vec<String>) -> StorageResult<()> {
        self.execute("DELETE FROM unindexed WHERE handoff_id IN ?", params![ids.clone()]).await?;
        self.remove_terms(ids).await
    }

    async fn remove_terms(&mut self, ids: Vec<String>) -> StorageResult<()> {
        if ids.is_empty() {
            return Ok(());
        }
        if !self.has_fts5() {
            return self.execute("DELETE FROM search WHERE handoff_id IN ?", params![ids]).await;
        }
        let sql = format!(
            "DELETE FROM search WHERE rowid IN (SELECT s.rowid FROM {FTS_ROWS_AT} WHERE s.handoff_id IN ?)"
        );
        self.execute(&sql, params![first_numbers(&ids), ids]).await
    }

    /// The newest handoffs that are to be indexed, each with the sequence number in its note.
    pub async fn unindexed(&mut self, limit: usize) -> StorageResult<BTreeMap<String, u32>> {
        let sql = "SELECT handoff_id, sequence FROM unindexed ORDER BY handoff_id DESC LIMIT ?";
        self.query(sql, params![limit])
            .await?
            .iter()
            .map(|row| Ok((row.get(0)?, row.count(1)?)))
            .collect()
    }

    /// Passes over the handoffs whose notes have changed, or are another replica's. Gives their ids.
    pub async fn index(&mut self, mut handoffs: Vec<Indexed>) -> StorageResult<BTreeSet<String>> {
        let ids = Vec::from_iter(handoffs.iter().map(|it| it.handoff_id.clone()));
        let locking = if self.has_fts5() { "" } else { "FOR UPDATE SKIP LOCKED" };
        let sql =
            format!("SELECT handoff_id, sequence FROM unindexed WHERE handoff_id IN ? {locking}");
        let rows = self.query(&sql, params![ids]).await?;
        let notes: BTreeMap<String, u32> = rows
            .iter()
            .map(|row| Ok((row.get(0)?, row.count(1)?)))
            .collect::<StorageResult<_>>()?;
        let changed = handoffs.extract_if(.., |it| notes.get(&it.handoff_id) != Some(&it.sequence));
        let left = changed.map(|it| it.handoff_id).collect();
        handoffs.sort_unstable_by(|a, b| a.handoff_id.cmp(&b.handoff_id));
        let (ids, texts): (Vec<_>, Vec<_>) =
            handoffs.iter().map(|it| (it.handoff_id.clone(), joined(&it.terms, " "))).unzip();
        self.unindex(ids.clone()).await?;
        if self.has_fts5() {
            self.insert_fts_rows(ids, texts).await?;
        } else {
            let sql = "INSERT INTO search SELECT id, CAST(terms AS tsvector) FROM unnest(?, ?) AS new (id, terms)";
            self.execute(sql, params![ids, texts]).await?;
        }
        Ok(left)
    }

    async fn insert_fts_rows(&mut self, ids: Vec<String>, texts: Vec<String>) -> StorageResult<()> {
        let sql = format!("SELECT value, MAX(s.rowid) FROM {FTS_ROWS_AT} GROUP BY value");
        let rows = self.query(&sql, params![first_numbers(&ids)]).await?;
        let mut last_numbers: BTreeMap<i64, i64> =
            rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<StorageResult<_>>()?;
        let row = |(id, text): (String, String)| {
            let first = first_number(&id);
            params![
                *last_numbers.entry(first).and_modify(|last| *last += 1).or_insert(first),
                text,
                id
            ]
        };
        self.insert(&FTS_ROWS, ids.into_iter().zip(texts).map(row).collect()).await
    }

    /// The next `count` ids below `before` that have all the terms.
    pub(super) async fn search(
        &mut self,
        terms: &Terms,
        before: &str,
        count: usize,
    ) -> StorageResult<Vec<String>> {
        if self.has_fts5() {
            return self.search_fts5(&joined(terms, " "), before, count).await;
        }
        let query = joined(terms, " & ");
        let sql = "SELECT handoff_id FROM (SELECT * FROM search WHERE handoff_id < ? ORDER BY handoff_id DESC LIMIT ?) AS newest
            WHERE terms @@ CAST(? AS tsquery) ORDER BY handoff_id DESC LIMIT ?";
        let mut ids = self.ids(sql, params![before, NEWEST, query.as_str(), count]).await?;
        if (MIN_HITS..count).contains(&ids.len()) {
            let enough = 2 * NEWEST * count / ids.len();
            ids = self.ids(sql, params![before, enough, query.as_str(), count]).await?;
        }
        if ids.len() == count {
            return Ok(ids);
        }
        // The offset keeps the plan from walking all ids.
        let sql = "SELECT handoff_id FROM (SELECT handoff_id FROM search WHERE terms @@ CAST(? AS tsquery) OFFSET 0) AS found
            WHERE handoff_id < ? ORDER BY handoff_id DESC LIMIT ?";
        self.ids(sql, params![query, before, count]).await
    }

    async fn search_fts5(
        &mut self,
        query: &str,
        before: &str,
        count: usize,
    ) -> StorageResult<Vec<String>> {
        let sql = "SELECT handoff_id FROM search WHERE search MATCH ? AND rowid >= ? AND rowid < ? AND handoff_id < ?
            ORDER BY rowid DESC LIMIT ?";
        let end = first_number(before) + NUMBERS_PER_MS;
        let mut ids = self.ids(sql, params![query, 0_i64, end, before, count]).await?;
        // Within a millisecond the rows are in no order, so the last one is read whole.
        if let Some(first) = ids.get(count - 1).map(|id| first_number(id)) {
            ids.extend(
                self.ids(sql, params![query, first, first + NUMBERS_PER_MS, before, usize::MAX])
                    .await?,
            );
        }
        Ok(BTreeSet::from_iter(ids).into_iter().rev().take(count).collect())
    }

    /// Those of the handoffs that have all the terms.
    pub(super) async fn having(
        &mut self,
        terms: &Terms,
        ids: Vec<String>,
    ) -> StorageResult<Vec<String>> {
        if terms.is_empty() || ids.is_empty() {
            return Ok(ids);
        }
        if !self.has_fts5() {
            let sql = "SELECT handoff_id FROM (SELECT * FROM search WHERE handoff_id IN ? OFFSET 0) AS named
                WHERE terms @@ CAST(? AS tsquery)";
            return self.ids(sql, params![ids, joined(terms, " & ")]).await;
        }
        let sql = format!(
            "SELECT s.handoff_id FROM {FTS_ROWS_AT} WHERE s.handoff_id IN ?
             AND NOT EXISTS (SELECT 1 FROM json_each(?) AS term WHERE instr(s.terms, term.value) = 0)"
        );
        self.ids(&sql, params![first_numbers(&ids), ids, Vec::from_iter(terms.iter().cloned())])
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::fitting;

    #[test]
    fn a_transaction_removes_a_bounded_number_of_terms_but_always_some() {
        for (term_counts, expected) in
            [(&[][..], 0), (&[0, 0], 2), (&[500, 250, 1, 0], 2), (&[10_000, 1], 1)]
        {
            assert_eq!(fitting(term_counts.iter().copied()), expected, "{term_counts:?}");
        }
    }
}

//! Finding handoffs. A record's tags follow from the record, and each is a row in one index.

use std::collections::BTreeSet;

use super::{
    Session,
    handoffs::records,
    piles::Place,
    statement::{Param, Table, params},
};
use crate::{
    contract::proto::v1::HandoffState,
    domain::{search::Terms, stored::Record},
    engine::{Change, Children, StorageResult},
};

/// One statement looks at no more ids than this.
const MAX_STRETCH: usize = 2048;

const TAGS: Table = Table { target: "tags (tag, handoff_id)", on_conflict: "" };

/// Ordered from the rarest to the commonest, since a search stops looking at one that has few handoffs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag<'a> {
    Key(&'a str),
    /// By the digest of a call.
    Approved(&'a [u8]),
    Parent(&'a str),
    /// By its digest. It follows from `file_links`, and not from the record.
    File(&'a str),
    PendingApproval,
    Conversation(&'a str),
    /// By the root of its tree.
    DeadLetterIn(&'a str),
    DeadLetter,
    Label(&'a str, &'a str),
    Agent(&'a str),
    Viewer(&'a str),
    Piled(Place<'a>),
}

impl Tag<'_> {
    pub(super) fn text(self, namespace: &str) -> String {
        match self {
            Self::Key(key) => format!("{namespace}/k/{key}"),
            Self::Approved(digest) => format!("{namespace}/t/{}", hex::encode(digest)),
            Self::Conversation(id) => format!("{namespace}/c/{id}"),
            Self::Parent(id) => format!("{namespace}/p/{id}"),
            Self::File(sha256) => format!("{namespace}/f/{sha256}"),
            Self::PendingApproval => format!("{namespace}/q"),
            Self::DeadLetterIn(root_id) => format!("{namespace}/e/{root_id}"),
            Self::DeadLetter => format!("{namespace}/d"),
            Self::Label(key, value) => format!("{namespace}/l/{key}={value}"),
            Self::Agent(name) => format!("{namespace}/a/{name}"),
            Self::Viewer(name) => format!("{namespace}/v/{name}"),
            Self::Piled(place) => place.text(namespace),
        }
    }

    fn all_of(record: &Record) -> BTreeSet<Tag<'_>> {
        let handoff = record.handoff();
        let parties = record.holders.iter().chain([&handoff.sender]);
        let routes = record.plan().steps.iter().flat_map(|step| &step.routes);
        let agents =
            parties.chain(routes.map(|route| &route.agent)).filter(|name| !name.is_empty());
        let mut tags: BTreeSet<_> = agents.map(|name| Tag::Agent(name)).collect();
        tags.extend(record.guardian_id().map(Tag::Parent));
        tags.extend(Place::all_of(record).into_iter().map(Tag::Piled));
        tags.extend(record.granted_approvals().map(|approval| Tag::Approved(&approval.digest)));
        tags.extend(record.viewers().map(|name| Tag::Viewer(name)));
        tags.extend(handoff.labels.iter().map(|(key, value)| Tag::Label(key, value)));
        let conditional = [
            (!handoff.idempotency_key.is_empty(), Tag::Key(&handoff.idempotency_key)),
            (!handoff.conversation_id.is_empty(), Tag::Conversation(&handoff.conversation_id)),
            (!handoff.parent_id.is_empty(), Tag::Parent(&handoff.parent_id)),
            (record.pending_approvals().next().is_some(), Tag::PendingApproval),
            (handoff.dead_letter, Tag::DeadLetter),
            (handoff.dead_letter, Tag::DeadLetterIn(record.root_id())),
        ];
        tags.extend(conditional.into_iter().filter_map(|(applies, tag)| applies.then_some(tag)));
        tags
    }
}

#[derive(Debug, Clone, Default)]
pub struct Filter<'a> {
    pub namespace: &'a str,
    /// All of these.
    pub tags: BTreeSet<Tag<'a>>,
    /// Any of these; any state if there is none.
    pub states: BTreeSet<i32>,
    /// Only ids below this one.
    pub before: Option<String>,
    /// Only ids from this one on.
    pub since: String,
    /// All of these.
    pub terms: Terms,
}

impl<'a> Filter<'a> {
    pub fn tagged(namespace: &'a str, tags: impl IntoIterator<Item = Tag<'a>>) -> Self {
        Self { namespace, tags: tags.into_iter().collect(), ..Self::default() }
    }
}

impl Session {
    pub async fn live_children(
        &mut self,
        parent: &Record,
        before_id: &str,
        wanted: usize,
    ) -> StorageResult<Children> {
        let sql = "SELECT handoff_id, (SELECT CAST(LENGTH(record) AS BIGINT) FROM handoffs WHERE id = handoff_id AND due_at IS NOT NULL)
            FROM tags WHERE tag = ? AND handoff_id < ? ORDER BY handoff_id DESC LIMIT ?";
        let (tag, limit) = (Tag::Parent(parent.id()).text(&parent.namespace), 4 * wanted);
        let rows = self.query(sql, params![tag, before_id, limit]).await?;
        let mut live = Vec::new();
        for row in &rows {
            if let Some(bytes) = row.get::<Option<i64>>(1)? {
                live.push((row.get(0)?, bytes as usize));
            }
        }
        let last_id =
            rows.last().filter(|_| rows.len() == limit).map(|row| row.get(0)).transpose()?;
        Ok(Children { live, last_id })
    }

    /// The oldest handoffs under a root that follow an id, and are in one of these states if any is given.
    pub async fn descendants(
        &mut self,
        root_id: &str,
        states: &[HandoffState],
        after_id: &str,
        limit: usize,
    ) -> StorageResult<Vec<Record>> {
        let sql = "SELECT record FROM handoffs WHERE root_id = ? AND root_id IS NOT NULL AND id > ?
            AND (? = 0 OR state + 0 IN ?) ORDER BY id LIMIT ?";
        let states = Vec::from_iter(states.iter().map(|state| *state as i64));
        records(&self.query(sql, params![root_id, after_id, states.len(), states, limit]).await?)
    }

    pub(super) async fn mirror_tags(&mut self, changes: &[Change<'_>]) -> StorageResult<()> {
        let mut added = Vec::new();
        for (before, record) in changes {
            let (old, new) = (before.map(Tag::all_of).unwrap_or_default(), Tag::all_of(record));
            added.extend(
                new.difference(&old).map(|tag| params![tag.text(&record.namespace), record.id()]),
            );
            self.untag(record, old.difference(&new).copied().collect()).await?;
        }
        self.insert(&TAGS, added).await
    }

    /// Each row has a tag and a handoff's id, and may be there already.
    pub(super) async fn add_tags(&mut self, rows: Vec<Vec<Param>>) -> StorageResult<()> {
        self.insert(&Table { on_conflict: "ON CONFLICT DO NOTHING", ..TAGS }, rows).await
    }

    pub(super) async fn remove_tags(&mut self, record: &Record) -> StorageResult<()> {
        self.untag(record, Tag::all_of(record).into_iter().collect()).await
    }

    async fn untag(&mut self, record: &Record, tags: Vec<Tag<'_>>) -> StorageResult<()> {
        let texts: Vec<_> = tags.iter().map(|tag| tag.text(&record.namespace)).collect();
        if texts.is_empty() {
            return Ok(());
        }
        self.execute(
            "DELETE FROM tags WHERE tag IN ? AND handoff_id = ?",
            params![texts, record.id()],
        )
        .await
    }

    /// Newest first. It walks whichever of the filter's indexes is sparsest in each stretch of ids,
    /// so it costs what the rarest condition does, however common the others are.
    pub async fn list(&mut self, filter: &Filter<'_>, limit: usize) -> StorageResult<Vec<Record>> {
        // `~` sorts after every id.
        let (mut before, mut stretch) =
            (filter.before.clone().unwrap_or_else(|| "~".into()), limit);
        let tags: Vec<_> = filter.tags.iter().map(|tag| tag.text(filter.namespace)).collect();
        let mut found = Vec::new();
        loop {
            let mut ids = self.sparsest(filter, &tags, &before, stretch).await?;
            ids.retain(|id| *id >= filter.since);
            let last = ids.last().filter(|_| ids.len() == stretch).cloned();
            found.extend(self.matching(filter, ids, limit - found.len()).await?);
            match last.filter(|_| found.len() < limit) {
                Some(last) => (before, stretch) = (last, (2 * stretch).min(MAX_STRETCH)),
                None => return Ok(found),
            }
        }
    }

    /// The next `count` ids below `before`, from the index in which those reach furthest back.
    async fn sparsest(
        &mut self,
        filter: &Filter<'_>,
        tags: &[String],
        before: &str,
        count: usize,
    ) -> StorageResult<Vec<String>> {
        let mut stretches = Vec::new();
        for tag in tags {
            let sql = "SELECT handoff_id FROM tags WHERE tag = ? AND handoff_id < ? ORDER BY handoff_id DESC LIMIT ?";
            let ids = self.ids(sql, params![tag.as_str(), before, count]).await?;
            if ids.len() < count {
                return Ok(ids);
            }
            stretches.push(ids);
        }
        if !filter.terms.is_empty() {
            let ids = self.search(&filter.terms, before, count).await?;
            if ids.len() < count {
                return Ok(ids);
            }
            stretches.push(ids);
        }
        let mut in_states = Vec::new();
        for state in &filter.states {
            let sql = "SELECT id FROM handoffs WHERE namespace = ? AND state = ? AND id < ? ORDER BY id DESC LIMIT ?";
            in_states.extend(
                self.ids(sql, params![filter.namespace, i64::from(*state), before, count]).await?,
            );
        }
        in_states.sort_unstable_by(|a, b| b.cmp(a));
        in_states.truncate(count);
        stretches.extend((!filter.states.is_empty()).then_some(in_states));
        match stretches.into_iter().min_by_key(|ids| ids.get(count - 1).cloned()) {
            Some(ids) => Ok(ids),
            None => {
                let sql = "SELECT id FROM handoffs WHERE namespace = ? AND id < ? ORDER BY id DESC LIMIT ?";
                self.ids(sql, params![filter.namespace, before, count]).await
            }
        }
    }

    pub(super) async fn ids(
        &mut self,
        sql: &str,
        params: Vec<Param>,
    ) -> StorageResult<Vec<String>> {
        self.query(sql, params).await?.iter().map(|row| row.get(0)).collect()
    }

    /// The newest of these handoffs that have the filter's tags, terms and states.
    pub async fn matching(
        &mut self,
        filter: &Filter<'_>,
        ids: Vec<String>,
        limit: usize,
    ) -> StorageResult<Vec<Record>> {
        let ids = self.having(&filter.terms, ids).await?;
        let (mut sql, mut params) =
            ("SELECT record FROM handoffs h WHERE id IN ?".to_owned(), params![ids]);
        for tag in &filter.tags {
            // As a value and not a join, so that no plan can walk the tag instead.
            sql += " AND (SELECT 1 FROM tags WHERE tag = ? AND handoff_id = h.id) IS NOT NULL";
            params.push(tag.text(filter.namespace).into());
        }
        if !filter.states.is_empty() {
            sql += " AND state + 0 IN ?";
            params.push(
                filter.states.iter().map(|state| i64::from(*state)).collect::<Vec<_>>().into(),
            );
        }
        params.push(limit.into());
        records(&self.query(&format!("{sql} ORDER BY id DESC LIMIT ?"), params).await?)
    }
}

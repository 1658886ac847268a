//! Finding handoffs. A record's tags follow from the record, and each is a row in one index.

use std::collections::BTreeSet;

use super::{
    Session,
    handoffs::records,
    statement::{Table, params},
};
use crate::{
    contract::proto::v1::HandoffState,
    domain::stored::Record,
    engine::{Change, Children, StorageResult},
};

const TAGS: Table = Table { target: "tags (tag, handoff_id)", on_conflict: "" };

/// Ordered from the rarest to the commonest, since a search is driven by its first tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag<'a> {
    Key(&'a str),
    /// By the digest of a call.
    Approved(&'a [u8]),
    Parent(&'a str),
    PendingApproval,
    Conversation(&'a str),
    /// By the root of its tree.
    DeadLetterIn(&'a str),
    DeadLetter,
    Label(&'a str, &'a str),
    Agent(&'a str),
    Viewer(&'a str),
}

impl Tag<'_> {
    pub(super) fn text(self, namespace: &str) -> String {
        match self {
            Self::Key(key) => format!("{namespace}/k/{key}"),
            Self::Approved(digest) => format!("{namespace}/t/{}", hex::encode(digest)),
            Self::Conversation(id) => format!("{namespace}/c/{id}"),
            Self::Parent(id) => format!("{namespace}/p/{id}"),
            Self::PendingApproval => format!("{namespace}/q"),
            Self::DeadLetterIn(root_id) => format!("{namespace}/e/{root_id}"),
            Self::DeadLetter => format!("{namespace}/d"),
            Self::Label(key, value) => format!("{namespace}/l/{key}={value}"),
            Self::Agent(name) => format!("{namespace}/a/{name}"),
            Self::Viewer(name) => format!("{namespace}/v/{name}"),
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

    /// The oldest handoffs under a root.
    pub async fn descendants(&mut self, root_id: &str, limit: usize) -> StorageResult<Vec<Record>> {
        let sql = "SELECT record FROM handoffs WHERE root_id = ? AND root_id IS NOT NULL ORDER BY id LIMIT ?";
        records(&self.query(sql, params![root_id, limit]).await?)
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

    /// Newest first.
    pub async fn list(&mut self, filter: &Filter<'_>, limit: usize) -> StorageResult<Vec<Record>> {
        let mut tags = filter.tags.iter().map(|tag| tag.text(filter.namespace));
        // `~` sorts after every id.
        let before = filter.before.as_deref().unwrap_or("~");
        // Most handoffs have completed, so any other one state is likely rarer than an agent's tag.
        let is_state_rarer = filter.states.len() == 1
            && !filter.states.contains(&HandoffState::Completed.into())
            && matches!(filter.tags.first(), Some(Tag::Agent(_) | Tag::Viewer(_)));
        let (mut sql, mut params, id) = match (!is_state_rarer).then(|| tags.next()).flatten() {
            Some(tag) => (
                "SELECT h.record FROM tags t CROSS JOIN handoffs h \
                 WHERE t.tag = ? AND t.handoff_id < ? AND h.id = t.handoff_id"
                    .to_owned(),
                params![tag, before],
                "t.handoff_id",
            ),
            None => (
                "SELECT h.record FROM handoffs h WHERE h.namespace = ? AND h.id < ?".to_owned(),
                params![filter.namespace, before],
                "h.id",
            ),
        };
        for tag in tags {
            sql += " AND EXISTS (SELECT 1 FROM tags o WHERE o.tag = ? AND o.handoff_id = h.id)";
            params.push(tag.into());
        }
        if !filter.states.is_empty() {
            sql += &format!(" AND h.state IN ({})", vec!["?"; filter.states.len()].join(","));
            params.extend(filter.states.iter().map(|state| i64::from(*state).into()));
        }
        params.push(limit.into());
        records(&self.query(&format!("{sql} ORDER BY {id} DESC LIMIT ?"), params).await?)
    }
}

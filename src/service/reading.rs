//! Reading handoffs, and waiting for them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};

use super::{Broker, paging::Page, requests::handoff_id, watchers::Watch};
use crate::{
    contract::{
        envelope::{Checks, check_labels},
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{auth::Caller, stored::Record},
    storage::{Filter, Tag},
};

const MAX_WAITED_FOR: usize = 1000;
/// Records are read this many at a time, so that a page of large ones takes bounded memory.
const RECORDS_PER_READ: usize = 128;

impl Broker {
    pub async fn get_status(
        &self,
        caller: &Arc<Caller>,
        request: GetStatusRequest,
    ) -> Result<GetStatusResponse> {
        let wait = self.wait(request.wait)?;
        let id = handoff_id("handoff_id", &request.handoff_id)?;
        let (mut watch, record) = if wait.is_zero() {
            self.follow(caller, &id).await?
        } else {
            self.follow_newest(caller, &id).await?
        };
        let record = self.until_ready(caller, &mut watch, record, wait).await?;
        Ok(GetStatusResponse { handoff: Some(self.status(&record, request.view()).await?) })
    }

    pub async fn wait_for_handoffs(
        &self,
        caller: &Arc<Caller>,
        request: WaitForHandoffsRequest,
    ) -> Result<WaitForHandoffsResponse> {
        let wait = self.wait(request.wait)?;
        if !(1..=MAX_WAITED_FOR).contains(&request.handoff_ids.len()) {
            return Err(Error::invalid(
                "handoff_ids",
                format!("must have from 1 to {MAX_WAITED_FOR} entries"),
            ));
        }
        let ids: BTreeSet<_> = request
            .handoff_ids
            .iter()
            .map(|id| handoff_id("handoff_ids", id))
            .collect::<Result<_>>()?;
        let mut watches: Vec<_> = ids.iter().map(|id| self.watchers.subscribe(id)).collect();
        let stored = self.store.reader().await?.records(ids.iter().cloned().collect()).await?;
        let mut stored: HashMap<_, _> =
            stored.into_iter().map(|record| (record.id().to_owned(), record)).collect();
        let (mut records, mut redriven_as) = (Vec::new(), BTreeMap::new());
        for (id, watch) in ids.iter().zip(&mut watches) {
            let record = stored.remove(id).ok_or_else(|| Error::no_handoff(id))?;
            self.require_reading(caller, &record).await?;
            let mut record = Arc::new(record);
            if !record.handoff().redriven_as.is_empty() {
                (*watch, record) = self.follow_newest(caller, id).await?;
                redriven_as
                    .extend((record.id() != id).then(|| (id.clone(), record.id().to_owned())));
            }
            records.push(record);
        }
        if !records.iter().any(|record| record.state().is_ready()) {
            let mut waits: FuturesUnordered<_> = watches
                .iter_mut()
                .zip(&mut records)
                .map(|(watch, record)| watch.until_ready(record))
                .collect();
            self.at_most(caller, wait, waits.next()).await?;
        }
        let mut page = Page::new(u32::MAX, &self.limits);
        for record in records.iter().filter(|record| record.state().is_ready()) {
            self.require_reading(caller, record).await?;
            page.extend([self.status(record, View::Unspecified).await?]);
            if page.has_more {
                break;
            }
        }
        Ok(WaitForHandoffsResponse { handoffs: page.items, redriven_as })
    }

    pub async fn list_handoffs(
        &self,
        caller: &Arc<Caller>,
        request: ListHandoffsRequest,
    ) -> Result<ListHandoffsResponse> {
        let mut request = request;
        let mut parent = None;
        if !request.parent_id.is_empty() {
            request.parent_id = handoff_id("parent_id", &request.parent_id)?;
            parent = Some(self.visible(caller, &request.parent_id).await?);
        }
        let holds_parent = parent.as_ref().is_some_and(|parent| caller.holds(parent));
        if !holds_parent {
            caller.require_own_token()?;
        }
        let mut filter =
            self.filter(caller, &request, holds_parent || caller.has(Right::Observe))?;
        let mut page = Page::<Handoff>::new(request.page_size, &self.limits);
        while !page.has_more
            && let Some(records) = self.next_page(&mut filter).await?
        {
            for record in records {
                let is_superseded = !request.idempotency_key.is_empty()
                    && self.redrive_of(&record).await?.is_some_and(|next| {
                        next.handoff().idempotency_key == request.idempotency_key
                    });
                if !is_superseded && caller.require_sight(&record, parent.as_deref()).is_ok() {
                    page.extend(record.handoff);
                }
            }
        }
        let (handoffs, next_page_token) = page.finish(|handoff| &handoff.id);
        Ok(ListHandoffsResponse { handoffs, next_page_token })
    }

    pub(super) fn filter<'a>(
        &self,
        caller: &'a Caller,
        request: &'a ListHandoffsRequest,
        sees_others: bool,
    ) -> Result<Filter<'a>> {
        let ListHandoffsRequest {
            agent, conversation_id, idempotency_key, labels, page_token, ..
        } = request;
        let mut checks = Checks::new(&self.limits);
        checks.key("agent", agent);
        checks.key("conversation_id", conversation_id);
        checks.key("idempotency_key", idempotency_key);
        check_labels("labels", labels, &mut checks);
        let before = uuid::Uuid::try_parse(page_token).ok().map(|id| id.to_string());
        checks.require(
            page_token.is_empty() || before.is_some(),
            "page_token",
            "is not from this list",
        );
        checks.finish()?;
        let conditional = [
            (!sees_others, Tag::Viewer(&caller.name)),
            (!request.parent_id.is_empty(), Tag::Parent(&request.parent_id)),
            (!agent.is_empty(), Tag::Agent(agent)),
            (!conversation_id.is_empty(), Tag::Conversation(conversation_id)),
            (!idempotency_key.is_empty(), Tag::Key(idempotency_key)),
            (request.dead_letters, Tag::DeadLetter),
        ];
        let mut tags: BTreeSet<_> =
            labels.iter().map(|(key, value)| Tag::Label(key, value)).collect();
        tags.extend(conditional.into_iter().filter_map(|(applies, tag)| applies.then_some(tag)));
        Ok(Filter {
            namespace: &caller.namespace,
            tags,
            states: request.states.iter().copied().collect(),
            before,
        })
    }

    /// The next few records that a filter finds, if there are more. It moves the filter past them.
    pub(super) async fn next_page(&self, filter: &mut Filter<'_>) -> Result<Option<Vec<Record>>> {
        let records = self.store.reader().await?.list(filter, RECORDS_PER_READ).await?;
        let Some(last) = records.last() else { return Ok(None) };
        filter.before = Some(last.id().to_owned());
        Ok(Some(records))
    }

    /// The parent is read only where the answer may turn on who holds it.
    pub(super) async fn require_reading(&self, caller: &Caller, record: &Record) -> Result<()> {
        if caller.require_reading(record, None).is_ok() {
            return Ok(());
        }
        caller.require_reading(record, self.parent_of(record).await?.as_deref())
    }

    pub(super) async fn record(&self, id: &str) -> Result<Arc<Record>> {
        let mut records = self.store.reader().await?.records(vec![id.to_owned()]).await?;
        records.pop().map(Arc::new).ok_or_else(|| Error::no_handoff(id))
    }

    pub(super) async fn visible(&self, caller: &Caller, id: &str) -> Result<Arc<Record>> {
        let record = self.record(id).await?;
        self.require_reading(caller, &record).await.map(|()| record)
    }

    /// A lease token is a credential only while its attempt lasts.
    pub(super) async fn require_live(&self, caller: &Caller) -> Result<()> {
        match caller.lease() {
            Some(lease) => self.visible(caller, &lease.handoff_id).await.map(drop),
            None => Ok(()),
        }
    }

    /// A handoff as it is, and a watch that misses no later change.
    pub(super) async fn follow(&self, caller: &Caller, id: &str) -> Result<(Watch, Arc<Record>)> {
        let watch = self.watchers.subscribe(id);
        Ok((watch, self.visible(caller, id).await?))
    }

    /// The same, of its newest redrive.
    pub(super) async fn follow_newest(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<(Watch, Arc<Record>)> {
        let (watch, record) = self.follow(caller, id).await?;
        let newest = self.newest_for(caller, record).await?;
        if newest.id() == id { Ok((watch, newest)) } else { self.follow(caller, newest.id()).await }
    }

    /// The record once it has ended or has a question, or as it is when the wait is over.
    pub(super) async fn until_ready(
        &self,
        caller: &Caller,
        watch: &mut Watch,
        mut record: Arc<Record>,
        wait: Duration,
    ) -> Result<Arc<Record>> {
        self.at_most(caller, wait, watch.until_ready(&mut record)).await?;
        self.require_reading(caller, &record).await.map(|()| record)
    }
}

impl Watch {
    /// Keeps `record` current until it has ended or has a question.
    async fn until_ready(&mut self, record: &mut Arc<Record>) {
        while !record.state().is_ready() {
            *record = self.after(record).await;
        }
    }
}

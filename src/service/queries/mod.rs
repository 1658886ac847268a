//! Reading handoffs, and waiting for them.

mod inspecting;
mod piles;
mod relatives;
mod streaming;
mod tasks;
mod tree;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

pub use self::{
    inspecting::{Highlights, Inspection},
    piles::{Matters, Powers},
    relatives::{Members, Relatives},
};
use super::{
    admission::Admission, checker::Checker, handler::serves, log::EventLog, paging::Page,
    records::Records, registry::LiveRegistry, requests::handoff_id, views::Views, waits::Waits,
    watchers::Watchers,
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
        proto::v1::*,
    },
    domain::auth::{Caller, Keyring},
    service::paging::RECORDS_PER_READ,
    storage::Store,
};

const MAX_WAITED_FOR: usize = 1000;
/// What it takes to watch one handoff.
const WATCH_BYTES: usize = 1 << 10;

pub struct Queries {
    pub(super) admission: Arc<Admission>,
    pub(super) checker: Arc<Checker>,
    pub(super) draining: CancellationToken,
    pub(super) events: Arc<EventLog>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) trees: Watchers,
    pub(super) views: Arc<Views>,
    pub(super) waits: Arc<Waits>,
    pub(super) watchers: Watchers,
}

serves!(queries: get_status, wait_for_handoffs, list_handoffs);

impl Queries {
    pub async fn get_status(
        &self,
        caller: &Arc<Caller>,
        request: GetStatusRequest,
    ) -> Result<GetStatusResponse> {
        let (wait, _permit) = self.waits.wait(caller, request.wait)?;
        let id = handoff_id("handoff_id", &request.handoff_id)?;
        let (mut watch, record) = if wait.is_zero() {
            self.records.follow(caller, &id).await?
        } else {
            let _turn = self.admission.turn_to_read(caller).await?;
            self.records.follow_newest(caller, &id).await?
        };
        let record = self.records.until_ready(caller, &mut watch, record, wait).await?;
        Ok(GetStatusResponse { handoff: Some(self.views.status(&record, request.view()).await?) })
    }

    pub async fn wait_for_handoffs(
        &self,
        caller: &Arc<Caller>,
        request: WaitForHandoffsRequest,
    ) -> Result<WaitForHandoffsResponse> {
        let (wait, _permit) = self.waits.wait(caller, request.wait)?;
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
        let _held = self.admission.hold(caller, ids.len() * WATCH_BYTES)?;
        let (mut watches, mut ready, mut redriven_as) = (Vec::new(), Vec::new(), BTreeMap::new());
        // No record is kept during the wait, and few are in memory at a time.
        for ids in Vec::from_iter(ids).chunks(RECORDS_PER_READ) {
            let _turn = self.admission.turn_to_read(caller).await?;
            let subscribed: Vec<_> = ids.iter().map(|id| self.watchers.subscribe(id)).collect();
            let stored = self.store.reader().await?.records(ids.to_vec()).await?;
            let mut stored: HashMap<_, _> =
                stored.into_iter().map(|record| (record.id().to_owned(), record)).collect();
            for (id, mut watch) in ids.iter().zip(subscribed) {
                let mut record = Arc::new(stored.remove(id).ok_or_else(|| Error::no_handoff(id))?);
                self.records.require_reading(caller, &record).await?;
                if !record.handoff().redriven_as.is_empty() {
                    (watch, record) = self.records.follow_newest(caller, id).await?;
                    redriven_as
                        .extend((record.id() != id).then(|| (id.clone(), record.id().to_owned())));
                }
                ready.extend(record.state().is_ready().then(|| record.id().to_owned()));
                watches.push((watch, record.handoff().last_sequence));
            }
        }
        if ready.is_empty() {
            let mut waits: FuturesUnordered<_> =
                watches.iter_mut().map(|(watch, known)| watch.id_when_ready(*known)).collect();
            ready.extend(self.waits.at_most(caller, wait, waits.next()).await?.flatten());
            ready.extend(std::iter::from_fn(|| waits.next().now_or_never()?));
            ready.sort_unstable();
        }
        let mut page = Page::new(u32::MAX, &self.limits);
        for id in ready {
            let record = self.records.visible(caller, &id).await?;
            if record.state().is_ready() {
                page.extend([self.views.status(&record, View::Unspecified).await?]);
            }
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
            parent = Some(self.records.visible(caller, &request.parent_id).await?);
        }
        let holds_parent = parent.as_ref().is_some_and(|parent| caller.holds(parent));
        if !holds_parent {
            caller.require_own_token()?;
        }
        let mut filter = self
            .records
            .filter(caller, &request, holds_parent || caller.has(Right::Observe))
            .await?;
        let mut page = Page::<Handoff>::new(request.page_size, &self.limits);
        while !page.has_more
            && let Some(records) = self.records.next_page(&mut filter).await?
        {
            for record in records {
                let is_superseded = !request.idempotency_key.is_empty()
                    && self.records.redrive_of(&record).await?.is_some_and(|next| {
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
}

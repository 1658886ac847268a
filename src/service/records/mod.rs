//! Reads handoffs for a caller, and follows them.

mod listing;
mod redrives;

use std::{sync::Arc, time::Duration};

use super::{
    checker::Checker,
    engine::EngineHandle,
    requests::{caller_key, handoff_id},
    waits::Waits,
    watchers::{Watch, Watchers},
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::{Action, Command},
        stored::Record,
    },
    service::indexer::Indexer,
    storage::Store,
};

pub struct Records {
    pub(super) checker: Arc<Checker>,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) indexer: Arc<Indexer>,
    pub(super) limits: Arc<Limits>,
    pub(super) store: Arc<Store>,
    pub(super) waits: Arc<Waits>,
    pub(super) watchers: Watchers,
}

impl Records {
    /// The parent is read only where the answer may turn on who holds it.
    pub async fn require_reading(&self, caller: &Caller, record: &Record) -> Result<()> {
        // A lease on a child ends with its ancestors, also before its record says so.
        if let Some(lease) = caller
            .lease()
            .filter(|lease| lease.handoff_id == record.id() && record.parent_id().is_some())
        {
            lease.require_current(&*self.record(&lease.handoff_id).await?)?;
        }
        if caller.require_reading(record, None).is_ok() {
            return Ok(());
        }
        caller.require_reading(record, self.parent_of(record).await?.as_deref())
    }

    /// The record, after any end or narrowing that is still on its way down to it.
    pub async fn record(&self, id: &str) -> Result<Arc<Record>> {
        let mut reader = self.store.reader().await?;
        let record = reader
            .records(vec![id.to_owned()])
            .await?
            .pop()
            .ok_or_else(|| Error::no_handoff(id))?;
        if record.is_final() || record.parent_id().is_none() {
            return Ok(Arc::new(record));
        }
        // It is read again with its ancestors, since they may finish passing a change down meanwhile.
        let ids = record.family().ancestors.iter().chain([&record.handoff().id]);
        let (mut own, ancestors): (Vec<_>, Vec<_>) =
            reader.records(ids.cloned().collect()).await?.into_iter().partition(|it| it.id() == id);
        drop(reader);
        if ancestors.iter().any(|ancestor| ancestor.passing_down.is_some()) {
            let tick = Command::by_system(id.to_owned(), Action::Tick);
            return Ok(Box::pin(self.engine.carry_out(tick)).await?.record);
        }
        own.pop().map(Arc::new).ok_or_else(|| Error::no_handoff(id))
    }

    pub async fn visible(&self, caller: &Caller, id: &str) -> Result<Arc<Record>> {
        let record = self.record(id).await?;
        self.require_reading(caller, &record).await.map(|()| record)
    }

    /// A lease token is a credential only while its attempt lasts.
    pub async fn require_live(&self, caller: &Caller) -> Result<()> {
        match caller.lease() {
            Some(lease) => self.visible(caller, &lease.handoff_id).await.map(drop),
            None => Ok(()),
        }
    }

    /// A handoff as it is, and a watch that misses no later change.
    pub async fn follow(&self, caller: &Caller, id: &str) -> Result<(Watch, Arc<Record>)> {
        let watch = self.watchers.subscribe(id);
        Ok((watch, self.visible(caller, id).await?))
    }

    /// Follows the newest of a handoff's redrives, or else the handoff itself.
    pub async fn follow_newest(&self, caller: &Caller, id: &str) -> Result<(Watch, Arc<Record>)> {
        let (watch, record) = self.follow(caller, id).await?;
        let newest = self.newest_for(caller, record).await?;
        if newest.id() == id { Ok((watch, newest)) } else { self.follow(caller, newest.id()).await }
    }

    /// The record once it has ended or has a question, or as it is when the wait is over.
    pub async fn until_ready(
        &self,
        caller: &Caller,
        watch: &mut Watch,
        mut record: Arc<Record>,
        wait: Duration,
    ) -> Result<Arc<Record>> {
        // With no room for it, the caller gets the handoff as it stands: its send has been taken by now.
        if !wait.is_zero()
            && let Ok(_held) = self.waits.hold(caller, &record)
        {
            self.waits.at_most(caller, wait, watch.until_ready(&mut record)).await?;
        }
        self.require_reading(caller, &record).await.map(|()| record)
    }

    /// Carries out a caller's action on a handoff that it names.
    pub async fn change(
        &self,
        caller: &Arc<Caller>,
        call: &str,
        id: &str,
        request_id: &str,
        action: Action,
    ) -> Result<Arc<Record>> {
        self.checker.checks(request_id).finish()?;
        let handoff_id = handoff_id("handoff_id", id)?;
        let request_key = caller_key(caller, call, &handoff_id, request_id);
        let outcome = self
            .engine
            .carry_out(Command { caller: caller.clone(), handoff_id, request_key, action })
            .await?;
        // A repeat has passed no rule, and a lease token shares its name with the agent's own.
        if outcome.is_repeat {
            caller.require_sight(
                &outcome.record,
                self.parent_of(&outcome.record).await?.as_deref(),
            )?;
        }
        Ok(outcome.record)
    }

    /// The handoff that a lease is on, while it holds. Its stage cannot change under that lease.
    pub async fn held(&self, caller: &Caller, lease: &LeaseId) -> Result<Arc<Record>> {
        let record = self.record(&lease.handoff_id).await?;
        caller.require_lease(lease, &record).map(|()| record)
    }

    pub async fn task_record(&self, caller: &Caller, agent: &str, id: &str) -> Result<Arc<Record>> {
        let record = self.visible(caller, &handoff_id("id", id)?).await?;
        if record.is_for(agent) { Ok(record) } else { Err(Error::no_handoff(id)) }
    }
}

//! Handoffs as the tasks of one agent, which is how A2A sees them.

use std::{sync::Arc, time::Duration};

use super::Queries;
use crate::{
    contract::{
        error::{Error, Result},
        packet::a2a::Snapshot,
        proto::v1::*,
        text::clip,
    },
    domain::{auth::Caller, registry::DEFAULT_NAMESPACE},
    service::{pool::Permit, requests::stopping},
};

const MAX_LISTED: usize = 5000;

impl Queries {
    /// An agent as its card shows it. Without a caller, only the default namespace is seen.
    pub async fn agent_on_card(&self, caller: Option<&Caller>, name: &str) -> Result<Arc<Agent>> {
        let namespace = caller.map_or(DEFAULT_NAMESPACE, |caller| &caller.namespace);
        let known = || self.registry.current().namespaces.get(namespace)?.agents.get(name).cloned();
        if known().is_none() && caller.is_some() {
            self.registry.catch_up().await?;
        }
        known().ok_or_else(|| {
            Error::new(ErrorReason::UnknownAgent, format!("there is no agent {:?}", clip(name, 64)))
        })
    }

    /// The caller's fellow agent, if it has exactly one.
    pub fn only_fellow(&self, caller: &Caller) -> Option<String> {
        let namespace_state = self.registry.namespace(caller).ok()?;
        let mut others = namespace_state.agents.keys().filter(|name| **name != caller.name);
        others.next().filter(|_| others.next().is_none()).cloned()
    }

    pub async fn task(
        &self,
        caller: &Caller,
        agent: &str,
        id: &str,
        site: &str,
    ) -> Result<Snapshot> {
        self.views.snapshot(&*self.records.task_record(caller, agent, id).await?, site).await
    }

    /// For a send that will wait or stream. It comes first, so that a refusal leaves no task.
    pub fn begin_task_wait(&self, caller: &Caller) -> Result<Permit> {
        self.admission.begin_wait(caller)
    }

    /// The task once it has ended or has a question, however long that takes.
    pub async fn task_when_ready(&self, caller: &Caller, id: &str, site: &str) -> Result<Snapshot> {
        let (mut watch, record) = self.records.follow(caller, id).await?;
        let record = self.records.until_ready(caller, &mut watch, record, Duration::MAX).await?;
        if record.state().is_ready() {
            self.views.snapshot(&record, site).await
        } else {
            Err(stopping())
        }
    }

    /// The newest that the caller may see, without their content.
    pub async fn tasks(
        &self,
        caller: &Caller,
        agent: &str,
        context_id: String,
    ) -> Result<Vec<Handoff>> {
        caller.require_own_token()?;
        let request = ListHandoffsRequest {
            agent: agent.to_owned(),
            conversation_id: context_id,
            ..Default::default()
        };
        let mut filter = self.records.filter(caller, &request, caller.has(Right::Observe)).await?;
        let (mut tasks, mut read) = (Vec::new(), 0);
        while read < MAX_LISTED
            && let Some(records) = self.records.next_page(&mut filter).await?
        {
            read += records.len();
            let seen = records.into_iter().filter(|record| {
                record.is_for(agent) && caller.require_sight(record, None).is_ok()
            });
            tasks.extend(seen.filter_map(|record| record.handoff));
        }
        tasks.truncate(MAX_LISTED);
        Ok(tasks)
    }
}

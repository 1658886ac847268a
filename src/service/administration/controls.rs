//! What whoever is on call does to an agent: pauses, and resetting a breaker.

use std::sync::Arc;

use super::Administration;
use crate::{
    contract::{
        error::Result,
        proto::{time::timestamp, v1::*},
    },
    domain::{
        auth::Caller,
        registry::{Entry, kind},
        routing::qualified,
    },
    engine::Job,
    service::handler::serves,
};

serves!(administration: pause_agent, resume_agent, reset_breaker);

impl Administration {
    pub async fn pause_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: PauseAgentRequest,
    ) -> Result<PauseAgentResponse> {
        let PauseAgentRequest { name, note, request_id } = request;
        let mut act = self.registry.act(caller, "pause agent", &name, &request_id)?;
        let mut checks = self.checker.checks(&request_id);
        checks.key("note", &note);
        checks.finish()?;
        if !note.is_empty() {
            act.description += &format!(": {note}");
        }
        let Caller { namespace, name: actor, .. } = Caller::clone(caller);
        let pausing = self.registry.administer(caller, act, move |registry, now_ms| {
            let state = registry.namespace(&namespace)?;
            state.agent(&name, "name")?;
            let pause = Pause { actor, time: Some(timestamp(now_ms)), note };
            let entry = Entry::put(&namespace, kind::PAUSE, &name, &pause);
            Ok(Vec::from_iter((!state.pauses.contains_key(&name)).then_some(entry)))
        });
        Ok(PauseAgentResponse { changed: pausing.await? })
    }

    pub async fn resume_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: ResumeAgentRequest,
    ) -> Result<ResumeAgentResponse> {
        let act = self.registry.act(caller, "resume agent", &request.name, &request.request_id)?;
        let (namespace, name) = (caller.namespace.clone(), request.name);
        let resuming = self.registry.administer(caller, act, move |registry, _| {
            let state = registry.namespace(&namespace)?;
            state.agent(&name, "name")?;
            let entry = Entry::delete(&namespace, kind::PAUSE, &name);
            Ok(Vec::from_iter(state.pauses.contains_key(&name).then_some(entry)))
        });
        let changed = resuming.await?;
        self.engine.enqueue(Job::Poll);
        Ok(ResumeAgentResponse { changed })
    }

    pub async fn reset_breaker(
        &self,
        caller: &Arc<Caller>,
        request: ResetBreakerRequest,
    ) -> Result<ResetBreakerResponse> {
        let act = self.registry.act(caller, "reset breaker", &request.name, &request.request_id)?;
        self.registry.catch_up().await?;
        self.registry.namespace(caller)?.agent(&request.name, "name")?;
        let mut changed = true;
        if let Some(mut session) = self.registry.begin_act(&act).await? {
            changed = session.remove_breaker(qualified(&caller.namespace, &request.name)).await?;
            if changed {
                self.registry.commit_act(session, caller, &act).await?;
            }
        }
        self.engine.enqueue(Job::Poll);
        Ok(ResetBreakerResponse { changed })
    }
}

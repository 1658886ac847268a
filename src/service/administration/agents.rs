//! What agents may know of each other.

use std::{collections::BTreeSet, sync::Arc};

use prost::Message;

use super::Administration;
use crate::{
    contract::{
        error::{Error, Result},
        proto::{time::timestamp, v1::*},
        results::schema::Direction,
        text::clip,
    },
    domain::{
        auth::Caller,
        registry::{Entry, kind},
        routing::{qualified, routes_of},
    },
    engine::Restraints,
    service::{handler::serves, paging::Page, registry::Update},
};

const MAX_QUEUE_COUNTED: u32 = 10_000;

serves!(administration: describe_agent, get_agent, list_agents);

impl Administration {
    pub async fn describe_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: DescribeAgentRequest,
    ) -> Result<DescribeAgentResponse> {
        self.registry.catch_up().await?;
        caller.require_own_token()?;
        let (namespace_state, description) =
            (self.registry.namespace(caller)?, request.description.unwrap_or_default());
        let mut checks = self.checker.checks(&request.request_id);
        checks.size(
            "description",
            description.encoded_len(),
            "max_schema_bytes",
            self.limits.max_schema_bytes,
        );
        checks.note("description.summary", &description.summary);
        checks.names(
            "description.input_schemas",
            &description.input_schemas.keys().cloned().collect::<Vec<_>>(),
        );
        checks.names(
            "description.capabilities.values",
            StringList::entries(&description.capabilities),
        );
        checks.names("description.tools.values", StringList::entries(&description.tools));
        checks.names("description.required_scopes", &description.required_scopes);
        checks.finish()?;
        for (task_type, text) in &description.input_schemas {
            let path = format!("description.input_schemas[{:?}]", clip(task_type, 64));
            let schema =
                self.checker.schema(text, &path, Direction::Input, &namespace_state).await?;
            let stored = &namespace_state.agent(&caller.name, "")?.description().input_schemas;
            if stored.get(task_type) != Some(text) {
                schema.vet(&path)?;
            }
        }
        let act =
            self.registry.own_act(caller, "describe agent", &caller.name, &request.request_id)?;
        let Caller { namespace, name, .. } = Caller::clone(caller);
        let max_bytes = self.limits.max_schema_bytes;
        let updating = self.registry.update(caller, act, move |registry, _| {
            let stored = registry.namespace(&namespace)?.agent(&name, "")?;
            let update = Update::of(
                stored.description.as_ref(),
                &description,
                request.update_mask.as_ref(),
            )?;
            if update.after.encoded_len() > max_bytes {
                return Err(Error::limit("description", "max_schema_bytes", max_bytes));
            }
            let agent = Agent { description: Some(update.after.clone()), ..stored.clone() };
            Ok((
                Entry::changing(&namespace, kind::AGENT, &name, Some(stored), &agent),
                update.changes()?,
            ))
        });
        Ok(DescribeAgentResponse { changes: updating.await?.1 })
    }

    pub async fn get_agent(
        &self,
        caller: &Arc<Caller>,
        request: GetAgentRequest,
    ) -> Result<GetAgentResponse> {
        self.registry.catch_up().await?;
        self.records.require_live(caller).await?;
        let mut agent = self.registry.namespace(caller)?.agent(&request.name, "name")?.clone();
        self.add_status(&caller.namespace, std::slice::from_mut(&mut agent)).await?;
        Ok(GetAgentResponse { agent: Some(agent) })
    }

    async fn add_status(&self, namespace: &str, agents: &mut [Agent]) -> Result<()> {
        let mut reader = self.store.reader().await?;
        let names: Vec<_> = agents.iter().map(|agent| qualified(namespace, &agent.name)).collect();
        let loads = reader.loads(names.clone(), usize::MAX).await?;
        let Restraints { throttles, mut breakers } = reader.restraints(names).await?;
        let now_ms = self.clock.now_ms();
        let (registry, mut lengths) = (self.registry.current(), Vec::new());
        let routes: BTreeSet<_> =
            agents.iter().flat_map(|agent| routes_of(namespace, agent)).collect();
        for queue in reader.queues(routes.into_iter().collect(), 0).await? {
            lengths.push((
                reader.queue_length(&queue.id, MAX_QUEUE_COUNTED as usize).await?.0,
                queue.audience,
            ));
        }
        let state = registry.namespace(namespace)?;
        for agent in agents {
            let key = qualified(namespace, &agent.name);
            let own = lengths.iter().filter(|(_, audience)| audience.admits(&agent.name, state));
            let queued = own.map(|(length, _)| length).sum::<u32>().min(MAX_QUEUE_COUNTED);
            let throttle_end_ms = throttles.get(&key).map(|throttle| throttle.ends_at_ms(agent));
            let breaker =
                breakers.remove(&key).filter(|_| self.limits.has_breakers()).unwrap_or_default();
            agent.status = Some(AgentStatus {
                throttle_end_time: throttle_end_ms.filter(|at| *at > now_ms).map(timestamp),
                load: loads.get(&key).copied().unwrap_or(0),
                queued,
                waiting_receivers: self.presence.count(&key),
                breaker: breaker.state(now_ms).into(),
                probe_time: breaker.holds_for(now_ms).map(|_| timestamp(breaker.open_until_ms)),
                pause: state.pauses.get(&agent.name).map(|pause| Pause::clone(pause)),
            });
        }
        Ok(())
    }

    pub async fn list_agents(
        &self,
        caller: &Arc<Caller>,
        request: ListAgentsRequest,
    ) -> Result<ListAgentsResponse> {
        self.registry.catch_up().await?;
        self.records.require_live(caller).await?;
        let registry = self.registry.current();
        let agents = registry.namespace(&caller.namespace)?.agents.values().map(Arc::as_ref);
        let capable =
            agents.filter(|agent| request.capability.is_empty() || agent.can(&request.capability));
        let (mut agents, next_page_token) = Page::of(
            capable,
            |agent| &agent.name,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        self.add_status(&caller.namespace, &mut agents).await?;
        Ok(ListAgentsResponse { agents, next_page_token })
    }
}

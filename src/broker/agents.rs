//! What agents may know of each other.

use std::sync::Arc;

use prost::Message;

use super::{Broker, paging::Page};
use crate::{
    auth::Caller,
    directory::{Entry, kind},
    error::Result,
    proto::v1::*,
    text::clip,
};

impl Broker {
    pub async fn describe_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: DescribeAgentRequest,
    ) -> Result<DescribeAgentResponse> {
        caller.require_own_token()?;
        let (space, description) = (self.space(caller)?, request.description.unwrap_or_default());
        let mut checks = self.checks(&request.request_id);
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
        checks.finish()?;
        for (task_type, text) in &description.input_schemas {
            let path = format!("description.input_schemas[{:?}]", clip(task_type, 64));
            self.checker.schema(text, &path, &space).await?;
        }
        let act = self.own_act(caller, "describe agent", &caller.name, &request.request_id)?;
        let Caller { namespace, name, .. } = Caller::clone(caller);
        self.administer(caller, act, move |directory, _| {
            let stored = directory.space(&namespace)?.agent(&name, "")?;
            let agent = Agent { description: Some(description), ..stored.clone() };
            Ok((agent != *stored)
                .then(|| Entry::put(&namespace, kind::AGENT, &name, &agent))
                .into_iter()
                .collect())
        })
        .await?;
        Ok(DescribeAgentResponse {})
    }

    pub async fn get_agent(
        &self,
        caller: &Arc<Caller>,
        request: GetAgentRequest,
    ) -> Result<GetAgentResponse> {
        self.require_live(caller).await?;
        let agent =
            self.directory().space(&caller.namespace)?.agent(&request.name, "name")?.clone();
        Ok(GetAgentResponse { agent: Some(agent) })
    }

    pub async fn list_agents(
        &self,
        caller: &Arc<Caller>,
        request: ListAgentsRequest,
    ) -> Result<ListAgentsResponse> {
        self.require_live(caller).await?;
        let directory = self.directory();
        let agents = directory.space(&caller.namespace)?.agents.values().map(Arc::as_ref);
        let capable = agents.filter(|agent| {
            request.capability.is_empty() || agent.capabilities.contains(&request.capability)
        });
        let (agents, next_page_token) = Page::of(
            capable,
            |agent| &agent.name,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        Ok(ListAgentsResponse { agents, next_page_token })
    }
}

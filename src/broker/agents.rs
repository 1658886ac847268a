//! What agents may know of each other.

use std::sync::Arc;

use super::{Broker, paging::Page};
use crate::{auth::Caller, error::Result, proto::v1::*};

impl Broker {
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

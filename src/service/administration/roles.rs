//! Roles.

use std::{collections::BTreeMap, sync::Arc};

use super::Administration;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        registry::{DEFAULT_ROLE, Entry, kind},
    },
    service::{handler::serves, paging::Page, registry::Update},
};

serves!(administration: put_role, list_roles, delete_role);

impl Administration {
    pub async fn put_role(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: PutRoleRequest,
    ) -> Result<PutRoleResponse> {
        caller.require_administrator()?;
        let (role, namespace) = (request.role.unwrap_or_default(), caller.namespace.clone());
        let mut checks = self.checker.checks(&request.request_id);
        checks.name("role.name", &role.name);
        checks.names("role.tools.values", StringList::entries(&role.tools));
        checks.names("role.scopes", &role.scopes);
        checks.names("role.send_to.values", StringList::entries(&role.send_to));
        checks.rate("role.max_send_rate", role.max_send_rate);
        checks.require(role.rights.len() <= 16, "role.rights", "has over 16 entries");
        checks.finish()?;
        let act = self.registry.act(caller, "put role", &role.name, &request.request_id)?;
        let updating = self.registry.update(caller, act, move |registry, act| {
            let stored = registry.namespace(&namespace)?.role(&role.name, "").ok().map(Arc::as_ref);
            let update = Update::of(stored, &role, request.update_mask.as_ref())?;
            act.grant(&update.after);
            Ok((
                Entry::changing(&namespace, kind::ROLE, &role.name, stored, &update.after),
                update.changes()?,
            ))
        });
        let (changed, changes) = updating.await?;
        Ok(PutRoleResponse { changed, changes })
    }

    pub async fn list_roles(
        &self,
        caller: &Arc<Caller>,
        request: ListRolesRequest,
    ) -> Result<ListRolesResponse> {
        self.registry.catch_up().await?;
        caller.require_administrator()?;
        let namespace_state = self.registry.namespace(caller)?;
        let all = namespace_state.roles.values().chain([namespace_state.role(DEFAULT_ROLE, "")?]);
        let by_name: BTreeMap<_, _> = all.map(|role| (&role.name, role.as_ref())).collect();
        let (roles, next_page_token) = Page::of(
            by_name.into_values(),
            |role| &role.name,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        Ok(ListRolesResponse { roles, next_page_token })
    }

    pub async fn delete_role(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: DeleteRoleRequest,
    ) -> Result<DeleteRoleResponse> {
        let act = self.registry.act(caller, "delete role", &request.name, &request.request_id)?;
        let namespace = caller.namespace.clone();
        self.registry
            .administer(caller, act, move |registry, _| {
                let namespace_state = registry.namespace(&namespace)?;
                let name = &namespace_state.role(&request.name, "name")?.name;
                match namespace_state
                    .agents
                    .values()
                    .find(|agent| agent.role == *name && name != DEFAULT_ROLE)
                {
                    Some(agent) => Err(Error::at(
                        ErrorReason::WrongState,
                        "name",
                        format!("the agent {} has this role", agent.name),
                    )),
                    None => Ok(vec![Entry::delete(&namespace, kind::ROLE, name)]),
                }
            })
            .await?;
        Ok(DeleteRoleResponse {})
    }
}

//! Namespaces, agents and tokens.

mod agents;
mod controls;
mod keys;
mod roles;
mod schemas;
mod tokens;

use std::sync::Arc;

use super::{
    checker::Checker,
    clock::Clock,
    engine::EngineHandle,
    entropy::Entropy,
    handler::serves,
    outbound::Destination,
    paging::Page,
    presence::Presence,
    records::Records,
    registry::{Act, LiveRegistry, Update},
};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        limits::Limits,
        proto::{SYSTEM, v1::*},
    },
    domain::{
        auth::{Caller, Keyring, OPERATOR},
        outbox::origin_of,
        registry::{Entry, kind},
        signing,
    },
    service::{outbound, requests::check_destination},
    storage::Store,
};

pub struct Administration {
    pub(super) checker: Arc<Checker>,
    pub(super) clock: Clock,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) entropy: Arc<dyn Entropy>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) destinations: Arc<[Destination]>,
    pub(super) presence: Arc<Presence>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

serves!(administration: put_namespace, list_namespaces, create_agent, put_agent, delete_agent);

impl Administration {
    pub async fn put_namespace(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: PutNamespaceRequest,
    ) -> Result<PutNamespaceResponse> {
        caller.require_operator()?;
        let settings = request.namespace.unwrap_or_default();
        let mut checks = Checks::new(&self.limits);
        checks.name("namespace.name", &settings.name);
        for (path, issuer) in [
            ("namespace.agent_issuer", &settings.agent_issuer),
            ("namespace.user_issuer", &settings.user_issuer),
        ] {
            issuer.iter().for_each(|issuer| check_issuer(path, issuer, &mut checks));
        }
        checks.finish()?;
        if !settings.webhook_url.is_empty() {
            check_destination(&self.destinations, &settings.webhook_url, "namespace.webhook_url")?;
        }
        let act =
            self.registry.act(caller, "put namespace", &settings.name, &request.request_id)?;
        let act = Act { namespace: settings.name.clone(), ..act };
        let updating = self.registry.update(caller, act, move |registry, act| {
            let stored = registry
                .namespaces
                .get(&settings.name)
                .map(|namespace_state| &namespace_state.settings);
            let update = Update::of(stored, &settings, request.update_mask.as_ref())?;
            // The URL may hold a secret, which the log is not to keep.
            let webhook_url = origin_of(&update.after.webhook_url);
            act.grant(&Namespace { webhook_url, ..update.after.clone() });
            Ok((
                Entry::changing(&settings.name, kind::NAMESPACE, "", stored, &update.after),
                update.changes()?,
            ))
        });
        let (changed, changes) = updating.await?;
        Ok(PutNamespaceResponse { changed, changes })
    }

    pub async fn list_namespaces(
        &self,
        caller: &Arc<Caller>,
        request: ListNamespacesRequest,
    ) -> Result<ListNamespacesResponse> {
        self.registry.catch_up().await?;
        caller.require_administrator()?;
        let registry = self.registry.current();
        let namespaces =
            registry.namespaces.values().map(|namespace_state| &namespace_state.settings);
        let own = namespaces.filter(|namespace_state| {
            caller.is_operator() || namespace_state.name == caller.namespace
        });
        let (namespaces, next_page_token) = Page::of(
            own,
            |namespace_state| &namespace_state.name,
            (request.page_size, &request.page_token),
            &self.limits,
        );
        Ok(ListNamespacesResponse { namespaces, next_page_token })
    }

    pub async fn create_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: CreateAgentRequest,
    ) -> Result<CreateAgentResponse> {
        let agent = self.checked_agent(caller, request.agent)?;
        let mut act =
            self.registry.act(caller, "create agent", &agent.name, &request.request_id)?;
        act.grant(&agent);
        let minted = self.mint(&act, &agent.name);
        let (namespace, token) = (caller.namespace.clone(), minted.clone());
        self.registry
            .administer(caller, act, move |registry, now_ms| {
                registry.namespace(&namespace)?.role(&agent.role, "agent.role")?;
                if registry.namespace(&namespace)?.agents.contains_key(&agent.name) {
                    let cause = format!("there is already an agent {:?}", agent.name);
                    return Err(Error::at(ErrorReason::AlreadyExists, "agent.name", cause));
                }
                registry.namespace(&namespace)?.check_subject(&agent)?;
                let entries = [
                    Entry::put(&namespace, kind::AGENT, &agent.name, &agent),
                    token.entry(&namespace, now_ms),
                ];
                Ok(entries
                    .into_iter()
                    .chain(registry.new_generation(&namespace, &agent.name))
                    .collect())
            })
            .await?;
        Ok(CreateAgentResponse { token: Some(self.stored(&minted)), secret: minted.secret })
    }

    pub async fn put_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: PutAgentRequest,
    ) -> Result<PutAgentResponse> {
        let (agent, namespace) =
            (self.checked_agent(caller, request.agent)?, caller.namespace.clone());
        let act = self.registry.act(caller, "put agent", &agent.name, &request.request_id)?;
        let updating = self.registry.update(caller, act, move |registry, act| {
            let (namespace_state, mask) =
                (registry.namespace(&namespace)?, request.update_mask.as_ref());
            let stored = match mask {
                Some(_) => Some(namespace_state.agent(&agent.name, "agent.name")?),
                None => namespace_state.agents.get(&agent.name).map(Arc::as_ref),
            };
            let mut update = Update::of(stored, &agent, mask)?;
            namespace_state.role(&update.after.role, "agent.role")?;
            namespace_state.check_subject(&update.after)?;
            act.grant(&Agent { description: None, ..update.after.clone() });
            update.after.description = stored.and_then(|stored| stored.description.clone());
            let mut entries =
                Entry::changing(&namespace, kind::AGENT, &agent.name, stored, &update.after);
            entries.extend(registry.new_generation(&namespace, &agent.name));
            Ok((entries, update.changes()?))
        });
        let (changed, changes) = updating.await?;
        Ok(PutAgentResponse { changed, changes })
    }

    fn checked_agent(&self, caller: &Caller, agent: Option<Agent>) -> Result<Agent> {
        caller.require_administrator()?;
        let (agent, mut checks) = (agent.unwrap_or_default(), Checks::new(&self.limits));
        checks.name("agent.name", &agent.name);
        checks.require(
            ![OPERATOR, SYSTEM].contains(&agent.name.as_str()),
            "agent.name",
            "is reserved",
        );
        checks.require(
            agent.description.is_none(),
            "agent.description",
            "is the agent's own to give, with DescribeAgent",
        );
        checks.require(agent.status.is_none(), "agent.status", "is set by Baton");
        checks.key("agent.spiffe_id", &agent.spiffe_id);
        checks.key("agent.subject", &agent.subject);
        checks.require(
            agent.public_keys.len() <= signing::MAX_KEYS,
            "agent.public_keys",
            format_args!("has over {} entries", signing::MAX_KEYS),
        );
        checks.require(
            agent.public_keys.iter().all(|key| signing::is_public_key(key)),
            "agent.public_keys",
            signing::KEY_FORM,
        );
        checks.require(
            agent.spiffe_id.is_empty() || agent.spiffe_id.starts_with("spiffe://"),
            "agent.spiffe_id",
            "must start with spiffe://",
        );
        checks.names("agent.capabilities", &agent.capabilities);
        checks.rate("agent.max_rate", agent.max_rate);
        checks.finish().map(|()| agent)
    }

    pub async fn delete_agent(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: DeleteAgentRequest,
    ) -> Result<DeleteAgentResponse> {
        let act = self.registry.act(caller, "delete agent", &request.name, &request.request_id)?;
        let (namespace, name) = (caller.namespace.clone(), request.name);
        self.registry
            .administer(caller, act, move |registry, _| {
                let namespace_state = registry.namespace(&namespace)?;
                namespace_state.agent(&name, "name")?;
                let tokens = namespace_state.tokens().filter(|token| token.agent == name);
                let revoked = tokens.map(|token| Entry::delete(&namespace, kind::TOKEN, &token.id));
                let pause = namespace_state.pauses.get(&name).map(|_| kind::PAUSE);
                let own = pause.into_iter().chain([kind::AGENT]);
                Ok(revoked.chain(own.map(|kind| Entry::delete(&namespace, kind, &name))).collect())
            })
            .await?;
        Ok(DeleteAgentResponse {})
    }
}

fn check_issuer(path: &str, issuer: &Issuer, checks: &mut Checks<'_>) {
    for (field, value) in [("issuer", &issuer.issuer), ("audience", &issuer.audience)] {
        checks.require(!value.is_empty(), &format!("{path}.{field}"), "is required");
        checks.key(&format!("{path}.{field}"), value);
    }
    checks.key(&format!("{path}.subject_claim"), &issuer.subject_claim);
    let cause =
        "must be an absolute path, an https URL, or an http URL on loopback, with no password";
    checks.require(
        issuer.jwks.len() <= 2048 && outbound::is_safe_source(&issuer.jwks),
        &format!("{path}.jwks"),
        cause,
    );
}

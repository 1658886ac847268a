//! What administrators have set up: namespaces, roles, agents, tokens and schemas. Every replica holds all of it
//! in memory, and keeps it current by applying the registry's changed entries.
//!
//! Its maps are persistent, so a change copies only what it touches, and two revisions compare quickly.

mod agent_index;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use imbl::{OrdMap, OrdSet, ordmap::DiffItem};
use prost::Message;

use self::agent_index::{AgentIndex, AgentKind};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{
            Agent, Classification, ErrorReason, NamedSchema, Namespace, Pause, Right, Role,
            StringList, Token,
        },
        text::{clip, near_matches},
    },
    domain::stored::{Credential, Generation, KeyRecord},
};

pub const DEFAULT_NAMESPACE: &str = "default";
pub const DEFAULT_ROLE: &str = "default";

/// The kinds of entry, as the registry stores them.
pub mod kind {
    pub const NAMESPACE: &str = "namespace";
    pub const AGENT: &str = "agent";
    pub const GENERATION: &str = "generation";
    pub const PAUSE: &str = "pause";
    pub const ROLE: &str = "role";
    pub const TOKEN: &str = "token";
    pub const SCHEMA: &str = "schema";
    pub const KEY: &str = "key";
}

/// One row of the registry.
#[derive(Debug, Clone)]
pub struct Entry {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    /// `None` once it is deleted.
    pub body: Option<Vec<u8>>,
}

impl Entry {
    pub fn put(namespace: &str, kind: &str, name: &str, body: &impl Message) -> Self {
        Self { body: Some(body.encode_to_vec()), ..Self::delete(namespace, kind, name) }
    }

    /// The entry that stores `body`, unless that is what is stored.
    pub fn changing<M: Message + PartialEq>(
        namespace: &str,
        kind: &str,
        name: &str,
        stored: Option<&M>,
        body: &M,
    ) -> Vec<Self> {
        (stored != Some(body)).then(|| Self::put(namespace, kind, name, body)).into_iter().collect()
    }

    pub fn delete(namespace: &str, kind: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), kind: kind.into(), name: name.into(), body: None }
    }

    fn decode<M: Message + Default>(&self) -> Result<Option<M>> {
        self.body.as_deref().map(M::decode).transpose().map_err(Error::internal)
    }
}

#[derive(Debug, Clone)]
pub struct Registry {
    pub revision: i64,
    pub namespaces: OrdMap<String, Arc<NamespaceState>>,
    /// The keys that have been used with this database, by id.
    pub keys: BTreeMap<String, KeyRecord>,
    /// Each token's namespace and description, by the hash of its secret.
    tokens: OrdMap<Vec<u8>, Arc<(String, Token)>>,
}

/// One namespace and all that is in it.
#[derive(Debug, Clone, Default)]
pub struct NamespaceState {
    pub settings: Namespace,
    pub agents: OrdMap<String, Arc<Agent>>,
    /// The names of agents that were removed, and are not in use.
    removed: OrdSet<String>,
    generations: OrdMap<String, Arc<Generation>>,
    /// By agent. They are apart from the agents, so that replacing an agent ends no pause.
    pub pauses: OrdMap<String, Arc<Pause>>,
    pub roles: OrdMap<String, Arc<Role>>,
    pub schemas: OrdMap<String, Arc<NamedSchema>>,
    pub credentials: OrdMap<String, Arc<Credential>>,
    index: AgentIndex,
}

impl Default for Registry {
    fn default() -> Self {
        let mut namespace_state = NamespaceState::default();
        namespace_state.settings.name = DEFAULT_NAMESPACE.into();
        let namespaces = OrdMap::unit(DEFAULT_NAMESPACE.into(), Arc::new(namespace_state));
        Self { revision: 0, namespaces, keys: BTreeMap::new(), tokens: OrdMap::new() }
    }
}

impl Registry {
    pub fn apply(&mut self, entry: &Entry) -> Result<()> {
        if entry.kind == kind::KEY {
            self.keys.extend(entry.decode()?.map(|key| (entry.name.clone(), key)));
            return Ok(());
        }
        let namespace_state =
            Arc::make_mut(self.namespaces.entry(entry.namespace.clone()).or_default());
        match entry.kind.as_str() {
            kind::NAMESPACE => namespace_state.settings = entry.decode()?.unwrap_or_default(),
            kind::AGENT => {
                if let Some(old) = replace(&mut namespace_state.agents, entry)? {
                    namespace_state.index.remove(&old);
                }
                match namespace_state.agents.get(&entry.name) {
                    Some(new) => {
                        namespace_state.index.insert(new);
                        namespace_state.removed.remove(&entry.name)
                    }
                    None => namespace_state.removed.insert(entry.name.clone()),
                };
            }
            kind::GENERATION => _ = replace(&mut namespace_state.generations, entry)?,
            kind::PAUSE => _ = replace(&mut namespace_state.pauses, entry)?,
            kind::ROLE => _ = replace(&mut namespace_state.roles, entry)?,
            kind::SCHEMA => _ = replace(&mut namespace_state.schemas, entry)?,
            kind::TOKEN => {
                if let Some(old) = replace(&mut namespace_state.credentials, entry)? {
                    self.tokens.remove(&old.secret_hash);
                }
                if let Some(new) = namespace_state.credentials.get(&entry.name) {
                    let token = (entry.namespace.clone(), new.token.clone().unwrap_or_default());
                    self.tokens.insert(new.secret_hash.clone(), Arc::new(token));
                }
            }
            // A later release wrote it, and the database says that this one may still run.
            _ => {}
        }
        Ok(())
    }

    /// Whether the entry is a new agent or a new token, which changes no caller's standing.
    pub fn is_addition(&self, entry: &Entry) -> bool {
        self.namespaces.get(&entry.namespace).is_some_and(|state| match entry.kind.as_str() {
            kind::AGENT => !state.agents.contains_key(&entry.name),
            kind::TOKEN => !state.credentials.contains_key(&entry.name),
            _ => false,
        })
    }

    pub fn namespace(&self, namespace: &str) -> Result<&Arc<NamespaceState>> {
        self.namespaces.get(namespace).ok_or_else(|| {
            let known = self.namespaces.keys().map(String::as_str);
            unknown(ErrorReason::NotFound, "", "namespace", namespace, known)
        })
    }

    /// What must be stored with an agent that is registered now, if a removed one had its name.
    pub fn new_generation(&self, namespace: &str, name: &str) -> Option<Entry> {
        let generation = Generation { number: self.revision + 1 };
        let is_reused = self.namespaces.get(namespace)?.removed.contains(name);
        is_reused.then(|| Entry::put(namespace, kind::GENERATION, name, &generation))
    }

    pub fn token(&self, secret_hash: &[u8]) -> Option<&(String, Token)> {
        self.tokens.get(secret_hash).map(Arc::as_ref)
    }
}

impl NamespaceState {
    /// `path` is the field that named it.
    pub fn agent(&self, name: &str, path: &str) -> Result<&Agent> {
        self.agents.get(name).map(Arc::as_ref).ok_or_else(|| {
            let known = self.agents.keys().map(String::as_str);
            unknown(ErrorReason::UnknownAgent, path, "agent", name, known)
        })
    }

    pub fn kinds_with(&self, capability: &str) -> impl Iterator<Item = &AgentKind> + use<'_> {
        self.index.kinds_with(capability)
    }

    /// The agents that have this subject or SPIFFE id.
    pub fn agents_with(&self, identity: &str) -> impl Iterator<Item = &Agent> + use<'_> {
        self.index.names_with(identity).filter_map(|name| self.agents.get(name).map(Arc::as_ref))
    }

    /// The names of the agents that were added, removed, paused or changed since `old`, or whose roles were.
    pub fn changed_agents<'a>(&'a self, old: &'a Self) -> BTreeSet<&'a String> {
        let roles: BTreeSet<_> =
            changed_keys(&old.roles, &self.roles).map(String::as_str).collect();
        let mut names: BTreeSet<_> = changed_keys(&old.agents, &self.agents).collect();
        names.extend(changed_keys(&old.pauses, &self.pauses));
        if !roles.is_empty() {
            let concerned =
                self.agents.values().filter(|agent| roles.contains(role_name(&agent.role)));
            names.extend(concerned.map(|agent| &agent.name));
        }
        names
    }

    /// A subject that two agents answered to would lock both out.
    pub fn check_subject(&self, agent: &Agent) -> Result<()> {
        let names = |one: &Agent, other: &Agent| {
            !one.subject.is_empty() && [&other.subject, &other.spiffe_id].contains(&&one.subject)
        };
        let alike = self.agents_with(&agent.subject).chain(self.agents_with(&agent.spiffe_id));
        let mut others = alike.filter(|other| other.name != agent.name);
        others.find(|other| names(agent, other) || names(other, agent)).map_or(Ok(()), |other| {
            let cause = format!("the agent {:?} already answers to it", other.name);
            Err(Error::at(ErrorReason::AlreadyExists, "agent.subject", cause))
        })
    }

    /// The agent that a JWT with this subject stands for.
    pub fn agent_answering_to(&self, subject: &str) -> Result<&Agent> {
        let mut claiming = self.agents_with(subject);
        let by_name =
            || self.agents.get(subject).map(Arc::as_ref).filter(|agent| agent.subject.is_empty());
        match (claiming.next().or_else(by_name), claiming.next()) {
            (Some(agent), None) => Ok(agent),
            (None, _) => Err(Error::unauthenticated(format!(
                "the token's agent is not registered: none has the name or the subject {:?}",
                clip(subject, 256)
            ))),
            _ => Err(Error::unauthenticated("several agents answer to the token's subject")),
        }
    }

    /// Zero for the first agent to have a name.
    pub fn generation(&self, agent: &str) -> i64 {
        self.generations.get(agent).map_or(0, |generation| generation.number)
    }

    /// An empty name is the default role's.
    pub fn role(&self, name: &str, path: &str) -> Result<&Arc<Role>> {
        static BUILT_IN: LazyLock<Arc<Role>> = LazyLock::new(|| {
            Arc::new(Role {
                name: DEFAULT_ROLE.into(),
                rights: vec![Right::Start.into()],
                ..Role::default()
            })
        });
        let name = role_name(name);
        self.roles.get(name).or_else(|| (name == DEFAULT_ROLE).then(|| &*BUILT_IN)).ok_or_else(
            || {
                unknown(
                    ErrorReason::NotFound,
                    path,
                    "role",
                    name,
                    self.roles.keys().map(String::as_str),
                )
            },
        )
    }

    pub fn schema(&self, name: &str) -> Result<&NamedSchema> {
        self.schemas.get(name).map(Arc::as_ref).ok_or_else(|| {
            unknown(
                ErrorReason::NotFound,
                "",
                "named schema",
                name,
                self.schemas.keys().map(String::as_str),
            )
        })
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.credentials.values().filter_map(|credential| credential.token.as_ref())
    }
}

impl Role {
    pub(crate) fn has(&self, right: Right) -> bool {
        self.rights.contains(&right.into())
    }

    pub(crate) fn is_cleared_for(&self, classification: Classification) -> bool {
        match self.clearance() {
            Classification::Unspecified => classification <= Classification::Internal,
            clearance => classification <= clearance,
        }
    }
}

impl Agent {
    /// Whether it was granted the capability, and has not given it up.
    pub(crate) fn can(&self, capability: &str) -> bool {
        self.capabilities.iter().any(|granted| granted == capability)
            && StringList::allows(&self.description().capabilities, capability)
    }

    pub(crate) fn usable_capabilities(&self) -> BTreeSet<&String> {
        let kept = &self.description().capabilities;
        self.capabilities.iter().filter(|granted| StringList::allows(kept, granted)).collect()
    }

    /// All of it that decides which work it may take, apart from its name.
    pub(crate) fn profile(&self) -> Self {
        let mut description = self.description().clone();
        description.summary.clear();
        let (role, capabilities) = (self.role.clone(), self.capabilities.clone());
        Self { role, capabilities, description: Some(description), ..Self::default() }
    }

    pub(crate) fn may_use(&self, tool: &str, role: &Role) -> bool {
        StringList::allows(&role.tools, tool) && StringList::allows(&self.description().tools, tool)
    }
}

fn role_name(given: &str) -> &str {
    if given.is_empty() { DEFAULT_ROLE } else { given }
}

fn changed_keys<'a, V: PartialEq>(
    old: &'a OrdMap<String, V>,
    new: &'a OrdMap<String, V>,
) -> impl Iterator<Item = &'a String> {
    old.diff(new).map(|item| match item {
        DiffItem::Add(key, _)
        | DiffItem::Remove(key, _)
        | DiffItem::Update { new: (key, _), .. } => key,
    })
}

fn replace<M: Message + Default>(
    map: &mut OrdMap<String, Arc<M>>,
    entry: &Entry,
) -> Result<Option<Arc<M>>> {
    Ok(match entry.decode()? {
        Some(value) => map.insert(entry.name.clone(), Arc::new(value)),
        None => map.remove(&entry.name),
    })
}

/// Says that there is no `what` of this name, and names those that are nearly it.
pub fn unknown<'a>(
    reason: ErrorReason,
    path: &str,
    what: &str,
    name: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Error {
    let near = near_matches(name, known);
    let hint = if near.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", near.join(" or "))
    };
    let cause = format!("there is no {what} {:?}{hint}", clip(name, 64));
    Error::at(reason, path, cause).with("near_matches", near.join(","))
}

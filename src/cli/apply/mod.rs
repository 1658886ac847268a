//! `baton apply`: sets up namespaces, roles, agents and schemas from a TOML file.

mod drift;

use std::path::{Path, PathBuf};

use super::Exit;
use clap::Args;
use prost_types::FieldMask;
use std::collections::BTreeMap;

use super::{
    admin::all_pages,
    connection::Connection,
    files,
    output::{print, say},
};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        json::Json,
        packet::{self, join, members, unknown_key},
        proto::v1::*,
    },
    domain::registry::{DEFAULT_ROLE, unknown},
};

const SECTIONS: [&str; 3] = ["schemas", "roles", "agents"];
const SETTINGS: [&str; 6] = [
    "warnings_are_errors",
    "require_signatures",
    "file_quota_bytes",
    "webhook_url",
    "agent_issuer",
    "user_issuer",
];

/// Parsed, TOML takes up to a hundred times its size.
const MAX_BYTES: usize = 2 << 20;

#[derive(Args)]
pub struct Apply {
    /// A TOML file, or `-` for stdin. Each role and agent in it is replaced whole, and all else is left alone
    file: PathBuf,
    /// Print what would change, and change nothing. The exit status is 1 if anything would
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    connection: Connection,
}

/// What one namespace is to hold.
#[derive(Default)]
struct Setup {
    /// `None` for the namespace that the connection is in.
    namespace: Option<Namespace>,
    /// The settings that the file names.
    named: Vec<String>,
    schemas: Vec<NamedSchema>,
    roles: Vec<Role>,
    agents: Vec<Agent>,
    /// By agent, for those whose input schemas the file gives.
    input_schemas: BTreeMap<String, BTreeMap<String, String>>,
}

impl Apply {
    pub async fn run(self) -> Result<Exit> {
        // The whole file is read first, so that a typing mistake changes nothing.
        let mut setups = self.read().map_err(|error| error.within(files::name(&self.file)))?;
        let client = self.connection.client()?;
        let stored =
            all_pages!(client.list_namespaces(ListNamespacesRequest::default()).namespaces)
                .namespaces;
        for setup in &mut setups {
            setup
                .settle(&client, &stored)
                .await
                .map_err(|error| error.within(files::name(&self.file)))?;
        }
        let mut has_drifted = false;
        for setup in setups {
            match self.diff {
                true => has_drifted |= setup.print_drift(&client, &stored).await?,
                false => setup.apply(&client).await?,
            }
        }
        Ok(Exit::done_if(!has_drifted))
    }

    fn read(&self) -> Result<Vec<Setup>> {
        let text = files::read(&self.file)?;
        if text.len() > MAX_BYTES {
            let cause = format!(
                "it is past the limit of {MAX_BYTES} bytes for a setup: split it, or put schemas in files"
            );
            return Err(Error::invalid("", cause));
        }
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let line = text[..text.floor_char_boundary(error.span().map_or(0, |span| span.start))]
                .matches('\n')
                .count()
                + 1;
            Error::invalid("", format!("line {line}: {}", error.message()))
        })?;
        let mut top = packet::parse(&serde_json::to_string(&table).map_err(Error::internal)?)?;
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let namespaces = top.remove("namespaces").unwrap_or(Json::Object(Vec::new()));
        let mut setups = vec![Setup::read(&mut top, "", folder)?];
        if let Some(key) = top.keys().next() {
            return Err(unknown_key("", key, SECTIONS.into_iter().chain(["namespaces"])));
        }
        for (name, table) in members(&namespaces, "namespaces")? {
            let (path, mut table) = (join("namespaces", name), table.clone());
            let setup = Setup::read(&mut table, &path, folder)?;
            let named: Vec<_> = members(&table, &path)?.map(|(key, _)| key.to_owned()).collect();
            if let Some(key) = named.iter().find(|key| !SETTINGS.contains(&key.as_str())) {
                return Err(unknown_key(&path, key, SECTIONS.into_iter().chain(SETTINGS)));
            }
            // TOML has no null, so `false` is what removes an issuer.
            for key in SETTINGS
                .into_iter()
                .filter(|key| table.get(key) == Some(&Json::Bool(false)))
                .collect::<Vec<_>>()
            {
                table.remove(key);
            }
            let mut namespace =
                Namespace { name: name.to_owned(), ..packet::read_message(&table, &path)? };
            for issuer in namespace.agent_issuer.iter_mut().chain(&mut namespace.user_issuer) {
                if !issuer.jwks.is_empty() && !issuer.jwks.contains("://") {
                    issuer.jwks = std::path::absolute(folder.join(&issuer.jwks))
                        .map_err(Error::internal)?
                        .display()
                        .to_string();
                }
            }
            setups.push(Setup { namespace: Some(namespace), named, ..setup });
        }
        Ok(setups)
    }
}

impl Setup {
    /// Takes its sections out of `table`.
    fn read(table: &mut Json, path: &str, folder: &Path) -> Result<Self> {
        let mut setup = Self::default();
        for section in SECTIONS {
            let (Some(entries), path) = (table.remove(section), join(path, section)) else {
                continue;
            };
            for (name, value) in members(&entries, &path)? {
                let (path, name) = (join(&path, name), name.to_owned());
                match (section, value) {
                    ("roles", _) => {
                        setup.roles.push(Role { name, ..packet::read_message(value, &path)? })
                    }
                    ("agents", _) if value.get("role") == Some(&"".into()) => {
                        return Err(Error::invalid(&join(&path, "role"), "is empty"));
                    }
                    ("agents", _) => {
                        let mut grant = value.clone();
                        if let Some(given) = grant.remove("input_schemas") {
                            let schemas =
                                input_schemas(&given, &join(&path, "input_schemas"), folder)?;
                            setup.input_schemas.insert(name.clone(), schemas);
                        }
                        setup.agents.push(Agent { name, ..packet::read_message(&grant, &path)? })
                    }
                    (_, Json::String(file)) => setup.schemas.push(NamedSchema {
                        name,
                        schema_json: files::read_json(&folder.join(file))?.to_string(),
                    }),
                    (_, inline) => {
                        setup.schemas.push(NamedSchema { name, schema_json: inline.to_string() })
                    }
                }
            }
        }
        Ok(setup)
    }

    /// Keeps the settings that the file does not name, and checks that every role will exist.
    async fn settle(&mut self, client: &Client, stored: &[Namespace]) -> Result<()> {
        let mut client = Some(client.clone());
        if let Some(namespace) = &mut self.namespace {
            let stored = stored.iter().find(|stored| stored.name == namespace.name);
            client = client
                .filter(|_| stored.is_some())
                .map(|client| client.in_namespace(&namespace.name))
                .transpose()?;
            let kept =
                |setting: &str| stored.filter(|_| !self.named.iter().any(|named| named == setting));
            kept("warnings_are_errors")
                .inspect(|stored| namespace.warnings_are_errors = stored.warnings_are_errors);
            kept("require_signatures")
                .inspect(|stored| namespace.require_signatures = stored.require_signatures);
            kept("file_quota_bytes")
                .inspect(|stored| namespace.file_quota_bytes = stored.file_quota_bytes);
            kept("webhook_url")
                .inspect(|stored| namespace.webhook_url.clone_from(&stored.webhook_url));
            kept("agent_issuer")
                .inspect(|stored| namespace.agent_issuer.clone_from(&stored.agent_issuer));
            kept("user_issuer")
                .inspect(|stored| namespace.user_issuer.clone_from(&stored.user_issuer));
        }
        let mut roles = self.roles.clone();
        if let Some(client) = client {
            roles.extend(all_pages!(client.list_roles(ListRolesRequest::default()).roles).roles);
        }
        let names = || roles.iter().map(|role| role.name.as_str()).chain([DEFAULT_ROLE]);
        match self
            .agents
            .iter()
            .find(|agent| !agent.role.is_empty() && !names().any(|name| name == agent.role))
        {
            Some(agent) => Err(unknown(
                ErrorReason::NotFound,
                &format!("agents.{}.role", agent.name),
                "role",
                &agent.role,
                names(),
            )),
            None => Ok(()),
        }
    }

    async fn apply(self, client: &Client) -> Result<()> {
        let (mut client, mut prefix) = (client.clone(), String::new());
        if let Some(namespace) = self.namespace {
            let name = namespace.name.clone();
            let put = client.put_namespace(PutNamespaceRequest {
                namespace: Some(namespace),
                ..Default::default()
            });
            report(format!("namespace {name}"), put.await.map(|response| response.changed))?;
            (client, prefix) = (client.in_namespace(&name)?, format!("{name}/"));
        }
        for schema in self.schemas {
            let what = format!("schema {prefix}{}", schema.name);
            report(what, super::schemas::add(&client, schema).await)?;
        }
        for role in self.roles {
            let what = format!("role {prefix}{}", role.name);
            let put =
                client.put_role(PutRoleRequest { role: Some(role), ..Default::default() }).await;
            report(what, put.clone().map(|response| response.changed))?;
            warn_of_resets(&put?.changes);
        }
        for agent in self.agents {
            let (what, name) = (format!("agent {prefix}{}", agent.name), agent.name.clone());
            let put = client
                .put_agent(PutAgentRequest { agent: Some(agent), ..Default::default() })
                .await;
            report(what.clone(), put.clone().map(|response| response.changed))?;
            warn_of_resets(&put?.changes);
            if let Some(input_schemas) = self.input_schemas.get(&name).cloned() {
                let request = DescribeAgentRequest {
                    description: Some(AgentDescription { input_schemas, ..Default::default() }),
                    update_mask: Some(FieldMask { paths: vec!["input_schemas".into()] }),
                    ..Default::default()
                };
                let described = client.acting_as(&name)?.describe_agent(request).await;
                report(
                    format!("input schemas of {what}"),
                    described.map(|response| !response.changes.is_empty()),
                )?;
            }
        }
        Ok(())
    }
}

/// By task type. Each is a file, a named schema or a table.
fn input_schemas(given: &Json, path: &str, folder: &Path) -> Result<BTreeMap<String, String>> {
    let read = |(task_type, schema): (&str, &Json)| {
        let text = match schema {
            Json::String(name) => files::read_schema_in(folder, name.as_ref())?,
            inline => inline.to_string(),
        };
        Ok((task_type.to_owned(), text))
    };
    members(given, path)?.map(read).collect()
}

fn report(what: String, changed: Result<bool>) -> Result<()> {
    print(format!(
        "{what}: {}",
        if changed.map_err(|error| error.within(&what))? { "set" } else { "unchanged" }
    ))
}

/// The file says all of an entry, so what it leaves out goes back to a default that may allow more.
fn warn_of_resets(changes: &[FieldChange]) {
    for FieldChange { field, before_json, .. } in
        changes.iter().filter(|change| change.after_json.is_empty())
    {
        say(format!(
            "  {field} was {before_json}, and is back at its default, since the file does not name it"
        ));
    }
}

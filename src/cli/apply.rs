//! `baton apply`: sets up namespaces, roles, agents and schemas from a TOML file.

use std::path::{Path, PathBuf};

use clap::Args;

use super::{connection::Connection, files, output::print};
use crate::{
    client::Client,
    error::{Error, Result},
    json::Json,
    packet::{self, join, members, unknown_key},
    proto::v1::*,
};

const SECTIONS: [&str; 3] = ["schemas", "roles", "agents"];

#[derive(Args)]
pub struct Apply {
    /// A TOML file, or `-` for stdin. What it does not name is left alone
    file: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

/// What one namespace is to hold.
#[derive(Default)]
struct Setup {
    /// `None` for the namespace that the connection is in.
    namespace: Option<Namespace>,
    schemas: Vec<NamedSchema>,
    roles: Vec<Role>,
    agents: Vec<Agent>,
}

impl Apply {
    pub async fn run(self) -> Result<()> {
        // The whole file is read first, so that a typing mistake changes nothing.
        let setups = self.read().map_err(|error| error.within(files::name(&self.file)))?;
        let client = self.connection.client()?;
        for setup in setups {
            setup.apply(&client).await?;
        }
        Ok(())
    }

    fn read(&self) -> Result<Vec<Setup>> {
        let text = files::read(&self.file)?;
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
            if let Some(key) = table
                .keys()
                .find(|key| SECTIONS.iter().any(|section| strsim::jaro(key, section) > 0.8))
            {
                return Err(unknown_key(&path, key, SECTIONS));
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
            setups.push(Setup { namespace: Some(namespace), ..setup });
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
                    ("agents", _) => {
                        setup.agents.push(Agent { name, ..packet::read_message(value, &path)? })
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
            report(
                what,
                client
                    .create_schema(CreateSchemaRequest {
                        schema: Some(schema),
                        ..Default::default()
                    })
                    .await
                    .map(|r| r.changed),
            )?;
        }
        for role in self.roles {
            let what = format!("role {prefix}{}", role.name);
            report(
                what,
                client
                    .put_role(PutRoleRequest { role: Some(role), ..Default::default() })
                    .await
                    .map(|r| r.changed),
            )?;
        }
        for agent in self.agents {
            let what = format!("agent {prefix}{}", agent.name);
            report(
                what,
                client
                    .put_agent(PutAgentRequest { agent: Some(agent), ..Default::default() })
                    .await
                    .map(|r| r.changed),
            )?;
        }
        Ok(())
    }
}

fn report(what: String, changed: Result<bool>) -> Result<()> {
    print(format!(
        "{what}: {}",
        if changed.map_err(|error| error.within(&what))? { "set" } else { "unchanged" }
    ))
}

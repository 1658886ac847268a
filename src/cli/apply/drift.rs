//! `baton apply --diff`: where the server differs from a setup file.

use prost::Name;

use super::Setup;
use crate::{
    cli::{
        admin::all_pages,
        output::{print, printable},
        updating::worded,
    },
    client::Client,
    contract::{error::Result, packet, proto::v1::*},
};

impl Setup {
    /// Says whether there is any. What the file does not name is none, since applying leaves it alone.
    pub(super) async fn print_drift(
        self,
        client: &Client,
        namespaces: &[Namespace],
    ) -> Result<bool> {
        let (mut client, mut prefix, mut lines) = (Some(client.clone()), String::new(), Vec::new());
        if let Some(wanted) = &self.namespace {
            let stored = namespaces.iter().find(|stored| stored.name == wanted.name);
            lines.extend(drift(&format!("namespace {}", wanted.name), stored, wanted)?);
            client = client
                .filter(|_| stored.is_some())
                .map(|it| it.in_namespace(&wanted.name))
                .transpose()?;
            prefix = format!("{}/", wanted.name);
        }
        let (mut roles, mut agents) = (Vec::new(), Vec::new());
        if let Some(client) = &client {
            roles = all_pages!(client.list_roles(ListRolesRequest::default()).roles).roles;
            agents = all_pages!(client.list_agents(ListAgentsRequest::default()).agents).agents;
        }
        for wanted in &self.schemas {
            let what = format!("schema {prefix}{}", wanted.name);
            let meaning = |text: &str| packet::parse(text).map(|value| value.canonical());
            match stored_schema(client.as_ref(), &wanted.name).await? {
                None => lines.push(format!("{what}: missing")),
                Some(stored) if meaning(&stored) == meaning(&wanted.schema_json) => {}
                Some(_) => {
                    lines.push(format!("{what}: differs, and never changes: use a new version"))
                }
            }
        }
        for wanted in &self.roles {
            let stored = roles.iter().find(|stored| stored.name == wanted.name);
            lines.extend(drift(&format!("role {prefix}{}", wanted.name), stored, wanted)?);
        }
        for wanted in &self.agents {
            let (what, stored) = (
                format!("agent {prefix}{}", wanted.name),
                agents.iter().find(|it| it.name == wanted.name),
            );
            let grant =
                stored.map(|stored| Agent { description: None, status: None, ..stored.clone() });
            lines.extend(drift(&what, grant.as_ref(), wanted)?);
            if let Some((stored, wanted)) = stored.zip(self.input_schemas.get(&wanted.name)) {
                let [stored, wanted] =
                    [&stored.description().input_schemas, wanted].map(|schemas| AgentDescription {
                        input_schemas: schemas.clone(),
                        ..Default::default()
                    });
                lines.extend(drift(&what, Some(&stored), &wanted)?);
            }
        }
        lines.iter().try_for_each(|line| print(printable(line)))?;
        Ok(!lines.is_empty())
    }
}

fn drift<M: Name>(what: &str, stored: Option<&M>, wanted: &M) -> Result<Vec<String>> {
    let Some(stored) = stored else { return Ok(vec![format!("{what}: missing")]) };
    Ok(packet::changes(stored, wanted)?
        .iter()
        .map(|change| format!("{what}: {}", worded(change)))
        .collect())
}

async fn stored_schema(client: Option<&Client>, name: &str) -> Result<Option<String>> {
    let Some(client) = client else { return Ok(None) };
    match client.get_schema(GetSchemaRequest { name: name.to_owned() }).await {
        Err(error) if error.reason() == ErrorReason::NotFound => Ok(None),
        found => Ok(found?.schema.map(|schema| schema.schema_json)),
    }
}

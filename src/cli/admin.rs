//! `baton agent`, `baton token` and `baton namespace`.

use clap::{Args, Subcommand};

use super::{
    connection::Connection,
    files,
    output::{print, print_json, print_list, time},
};
use crate::{error::Result, proto::v1::*};

/// Calls a list RPC until its last page, and gives one response with all the `$items`.
macro_rules! all_pages {
    ($client:ident.$method:ident($request:expr).$items:ident) => {{
        let mut request = $request;
        let mut all = $client.$method(request.clone()).await?;
        while !all.next_page_token.is_empty() {
            request.page_token = all.next_page_token;
            let mut page = $client.$method(request.clone()).await?;
            all.$items.append(&mut page.$items);
            all.next_page_token = page.next_page_token;
        }
        all
    }};
}
pub(super) use all_pages;

#[derive(Args)]
pub struct Agents {
    #[command(subcommand)]
    command: AgentCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum AgentCommand {
    /// Register an agent, and print its token
    Add {
        /// Such as `agent_1` or `CodeAgent`
        name: String,
        /// Something that it can do; may be repeated
        #[arg(long = "capability", value_name = "NAME")]
        capabilities: Vec<String>,
    },
    /// As an agent: replace what it says of itself
    Describe {
        /// What it is for
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        summary: String,
        /// A file or named schema that payloads must fit, for one task type or for all; may be repeated
        #[arg(long = "input-schema", value_name = "[TYPE=]SCHEMA")]
        input_schemas: Vec<String>,
    },
    /// Print an agent and its description as ProtoJSON
    Show { name: String },
    /// List agents
    List {
        /// Only those that can do this
        #[arg(long, value_name = "NAME")]
        capability: Option<String>,
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
    /// Remove an agent, and revoke its tokens
    Remove { name: String },
}

impl Agents {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            AgentCommand::Add { name, capabilities } => {
                let request = CreateAgentRequest {
                    agent: Some(Agent { name, capabilities, ..Default::default() }),
                    ..Default::default()
                };
                print(client.create_agent(request).await?.secret)
            }
            AgentCommand::Describe { summary, input_schemas } => {
                let read = |given: &String| {
                    let (task_type, path) = given.split_once('=').unwrap_or(("*", given));
                    Ok((task_type.to_owned(), files::read_schema(path.as_ref())?))
                };
                let input_schemas = input_schemas.iter().map(read).collect::<Result<_>>()?;
                let description = Some(AgentDescription { summary, input_schemas });
                client
                    .describe_agent(DescribeAgentRequest { description, ..Default::default() })
                    .await
                    .map(drop)
            }
            AgentCommand::Show { name } => {
                print_json(&client.get_agent(GetAgentRequest { name }).await?)
            }
            AgentCommand::List { capability, json } => {
                let request = ListAgentsRequest {
                    capability: capability.unwrap_or_default(),
                    ..Default::default()
                };
                let all = all_pages!(client.list_agents(request).agents);
                let rows = all
                    .agents
                    .iter()
                    .map(|agent| [agent.name.clone(), agent.capabilities.join(", ")]);
                print_list(json, &all, ["NAME", "CAPABILITIES"], rows)
            }
            AgentCommand::Remove { name } => client
                .delete_agent(DeleteAgentRequest { name, ..Default::default() })
                .await
                .map(drop),
        }
    }
}

#[derive(Args)]
pub struct Tokens {
    #[command(subcommand)]
    command: TokenCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum TokenCommand {
    /// Make another token for an agent, and print it
    Add { agent: String },
    /// List tokens, without their secrets
    List {
        /// Only this agent's
        agent: Option<String>,
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
    /// Revoke a token
    Revoke {
        /// As `baton token list` shows it
        id: String,
    },
}

impl Tokens {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            TokenCommand::Add { agent } => print(
                client
                    .create_token(CreateTokenRequest { agent, ..Default::default() })
                    .await?
                    .secret,
            ),
            TokenCommand::List { agent, json } => {
                let request =
                    ListTokensRequest { agent: agent.unwrap_or_default(), ..Default::default() };
                let all = all_pages!(client.list_tokens(request).tokens);
                let rows = all
                    .tokens
                    .iter()
                    .map(|token| [token.id.clone(), token.agent.clone(), time(token.create_time)]);
                print_list(json, &all, ["ID", "AGENT", "MADE"], rows)
            }
            TokenCommand::Revoke { id } => {
                client.revoke_token(RevokeTokenRequest { id, ..Default::default() }).await.map(drop)
            }
        }
    }
}

#[derive(Args)]
pub struct Namespaces {
    #[command(subcommand)]
    command: NamespaceCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum NamespaceCommand {
    /// Make a namespace, or replace its settings
    #[command(visible_alias = "set")]
    Add {
        name: String,
        /// Refuse any send that would get a warning
        #[arg(long)]
        warnings_are_errors: bool,
    },
    /// List namespaces
    List {
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
}

impl Namespaces {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            NamespaceCommand::Add { name, warnings_are_errors } => {
                let request = PutNamespaceRequest {
                    namespace: Some(Namespace { name, warnings_are_errors }),
                    ..Default::default()
                };
                client.put_namespace(request).await.map(drop)
            }
            NamespaceCommand::List { json } => {
                let all =
                    all_pages!(client.list_namespaces(ListNamespacesRequest::default()).namespaces);
                print_list(
                    json,
                    &all,
                    ["NAME"],
                    all.namespaces.iter().map(|namespace| [namespace.name.clone()]),
                )
            }
        }
    }
}

//! `baton agent` and `baton role`.

use super::output::say;
use clap::{Args, Subcommand};

use super::{
    admin::all_pages,
    arguments::if_any,
    connection::Connection,
    files,
    output::{print, print_json, print_list, time},
    updating::{Replace, print_changes},
};
use crate::{
    contract::{
        arguments::word,
        error::Result,
        proto::{Word, v1::*, wording},
    },
    domain::registry::DEFAULT_ROLE,
};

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
    Add(Grant),
    /// Change the grants that are named, and print the change
    Set {
        #[command(flatten)]
        grant: Grant,
        #[command(flatten)]
        replace: Replace,
    },
    /// As an agent: change what it says of itself, and print the change
    Describe {
        #[command(flatten)]
        description: Description,
        #[command(flatten)]
        replace: Replace,
    },
    /// Print an agent, its description and its status as ProtoJSON
    Show { name: String },
    /// List agents, with their load and health
    List {
        /// Only those that can do this
        #[arg(long, value_name = "NAME")]
        capability: Option<String>,
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
    /// Give an agent no new work. Sends to it are still taken, and what it holds goes on
    Pause {
        /// The agent
        name: String,
        /// Why
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// Give a paused agent work again
    Resume { name: String },
    /// Close an agent's breaker, without waiting for a probe
    ResetBreaker { name: String },
    /// Remove an agent, and revoke its tokens
    Remove { name: String },
}

#[derive(Args)]
struct Grant {
    /// Such as `agent_1` or `CodeAgent`
    name: String,
    /// Something that it can do; may be repeated
    #[arg(long = "capability", value_name = "NAME")]
    capabilities: Vec<String>,
    /// Its role [default: default]
    #[arg(long)]
    role: Option<String>,
    /// The most handoffs that all its processes may hold at once [default: any number]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_concurrent: Option<u32>,
    /// The most handoffs that all its processes are given in a time, such as `60/m` [default: any number]
    #[arg(long, value_name = "RATE", value_parser = crate::contract::period::rate)]
    max_rate: Option<Rate>,
    /// A call with this identity and no token is the agent's
    #[arg(long, value_name = "ID")]
    spiffe_id: Option<String>,
    /// A JWT with this subject is the agent's [default: its name]
    #[arg(long)]
    subject: Option<String>,
    /// A key that verifies what it signs, as `baton signing-key` prints it; may be repeated
    #[arg(long = "public-key", value_name = "KEY")]
    public_keys: Vec<String>,
}

impl Grant {
    fn agent(self) -> Option<Agent> {
        let (role, max_concurrent) =
            (self.role.unwrap_or_default(), self.max_concurrent.unwrap_or(0));
        Some(Agent {
            name: self.name,
            capabilities: self.capabilities,
            role,
            max_concurrent,
            max_rate: self.max_rate,
            spiffe_id: self.spiffe_id.unwrap_or_default(),
            subject: self.subject.unwrap_or_default(),
            public_keys: self.public_keys,
            ..Agent::default()
        })
    }
}

#[derive(Args)]
struct Description {
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
    /// A file or named schema that payloads must fit, for one task type or for all; may be repeated
    #[arg(long = "input-schema", value_name = "[TYPE=]SCHEMA")]
    input_schemas: Vec<String>,
    /// Keep only these of its capabilities; may be repeated
    #[arg(long = "capability", value_name = "NAME")]
    capabilities: Vec<String>,
    /// Keep only these of its role's tools; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// A scope without which it takes no work; may be repeated
    #[arg(long = "required-scope", value_name = "SCOPE")]
    required_scopes: Vec<String>,
    /// The largest envelope that it takes, in tokens
    #[arg(long, value_name = "N")]
    max_context_tokens: Option<u32>,
}

impl Description {
    fn read(self) -> Result<AgentDescription> {
        let schema = |given: &String| {
            let (task_type, path) = given.split_once('=').unwrap_or(("*", given));
            Ok((task_type.to_owned(), files::read_schema(path.as_ref())?))
        };
        Ok(AgentDescription {
            summary: self.summary.unwrap_or_default(),
            input_schemas: self.input_schemas.iter().map(schema).collect::<Result<_>>()?,
            capabilities: if_any(self.capabilities),
            tools: if_any(self.tools),
            required_scopes: self.required_scopes,
            max_context_tokens: self.max_context_tokens.unwrap_or(0),
        })
    }
}

impl Agents {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            AgentCommand::Add(grant) => print(
                client
                    .create_agent(CreateAgentRequest { agent: grant.agent(), ..Default::default() })
                    .await?
                    .secret,
            ),
            AgentCommand::Set { grant, replace } => {
                let update_mask = replace.mask(&[
                    ("capabilities", !grant.capabilities.is_empty()),
                    ("role", grant.role.is_some()),
                    ("max_concurrent", grant.max_concurrent.is_some()),
                    ("max_rate", grant.max_rate.is_some()),
                    ("spiffe_id", grant.spiffe_id.is_some()),
                    ("subject", grant.subject.is_some()),
                    ("public_keys", !grant.public_keys.is_empty()),
                ]);
                let request =
                    PutAgentRequest { agent: grant.agent(), update_mask, ..Default::default() };
                print_changes(&client.put_agent(request).await?.changes)
            }
            AgentCommand::Describe { description, replace } => {
                let update_mask = replace.mask(&[
                    ("summary", description.summary.is_some()),
                    ("input_schemas", !description.input_schemas.is_empty()),
                    ("capabilities", !description.capabilities.is_empty()),
                    ("tools", !description.tools.is_empty()),
                    ("required_scopes", !description.required_scopes.is_empty()),
                    ("max_context_tokens", description.max_context_tokens.is_some()),
                ]);
                let description = Some(description.read()?);
                let request =
                    DescribeAgentRequest { description, update_mask, ..Default::default() };
                print_changes(&client.describe_agent(request).await?.changes)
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
                print_list(
                    json,
                    &all,
                    ["NAME", "ROLE", "LOAD", "QUEUED", "WAITING", "BREAKER", "CAPABILITIES"],
                    all.agents.iter().map(agent_row),
                )
            }
            AgentCommand::Pause { name, note } => {
                let request = PauseAgentRequest {
                    name,
                    note: note.unwrap_or_default(),
                    ..Default::default()
                };
                say_unless(client.pause_agent(request).await?.changed, "it was paused already")
            }
            AgentCommand::Resume { name } => {
                let request = ResumeAgentRequest { name, ..Default::default() };
                say_unless(client.resume_agent(request).await?.changed, "it was not paused")
            }
            AgentCommand::ResetBreaker { name } => {
                let request = ResetBreakerRequest { name, ..Default::default() };
                say_unless(
                    client.reset_breaker(request).await?.changed,
                    "it had no failure to forget",
                )
            }
            AgentCommand::Remove { name } => client
                .delete_agent(DeleteAgentRequest { name, ..Default::default() })
                .await
                .map(drop),
        }
    }
}

fn say_unless(changed: bool, otherwise: &str) -> Result<()> {
    (!changed).then(|| say(otherwise));
    Ok(())
}

/// The breaker, and whatever else keeps work from the agent.
fn health(status: &AgentStatus) -> String {
    let restraints = [
        status.probe_time.map(|at| format!("next probe {}", time(Some(at)))),
        status.throttle_end_time.map(|at| format!("throttled until {}", time(Some(at)))),
        status.pause.as_ref().map(|pause| format!("paused by {}", pause.actor)),
    ];
    Vec::from_iter([status.breaker().word()].into_iter().chain(restraints.into_iter().flatten()))
        .join(", ")
}

fn agent_row(agent: &Agent) -> [String; 7] {
    let status = agent.status();
    let limit =
        if agent.max_concurrent > 0 { format!("/{}", agent.max_concurrent) } else { String::new() };
    [
        agent.name.clone(),
        if agent.role.is_empty() { DEFAULT_ROLE } else { &agent.role }.to_owned(),
        format!("{}{limit}", status.load),
        status.queued.to_string(),
        status.waiting_receivers.to_string(),
        health(status),
        agent.capabilities.join(", "),
    ]
}

#[derive(Args)]
pub struct Roles {
    #[command(subcommand)]
    command: RoleCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum RoleCommand {
    /// Make a role, or change what is named and print the change. Each list may be repeated, or separated by commas
    #[command(visible_alias = "set")]
    Add {
        /// The role
        name: String,
        /// start, approve, observe or administer [default: none]
        #[arg(long = "right", value_name = "RIGHT", value_delimiter = ',', value_parser = word::<Right>)]
        rights: Vec<Right>,
        /// A tool that it may call [default: any that a policy allows]
        #[arg(long = "tool", value_name = "NAME", value_delimiter = ',')]
        tools: Vec<String>,
        /// A scope that it may give a new tree [default: none]
        #[arg(long = "scope", value_name = "SCOPE", value_delimiter = ',')]
        scopes: Vec<String>,
        /// An agent that it may send to [default: any]
        #[arg(long, value_name = "AGENT", value_delimiter = ',')]
        send_to: Vec<String>,
        /// public, internal, confidential or restricted [default: internal]
        #[arg(long, value_parser = word::<Classification>)]
        clearance: Option<Classification>,
        /// The highest priority that its sends get: low, normal, high or critical [default: any]
        #[arg(long, value_name = "PRIORITY", value_parser = word::<Priority>)]
        max_priority: Option<Priority>,
        /// The most live trees that each of its agents may have sent [default: the server's]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        max_backlog: Option<u32>,
        /// The most sends of each of its agents in a time, such as `600/m` [default: any number]
        #[arg(long, value_name = "RATE", value_parser = crate::contract::period::rate)]
        max_send_rate: Option<Rate>,
        #[command(flatten)]
        replace: Replace,
    },
    /// List roles
    List {
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a role that no agent has
    Remove { name: String },
}

impl Roles {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            RoleCommand::Add {
                name,
                rights,
                tools,
                scopes,
                send_to,
                clearance,
                max_priority,
                max_backlog,
                max_send_rate,
                replace,
            } => {
                let update_mask = replace.mask(&[
                    ("rights", !rights.is_empty()),
                    ("tools", !tools.is_empty()),
                    ("scopes", !scopes.is_empty()),
                    ("send_to", !send_to.is_empty()),
                    ("clearance", clearance.is_some()),
                    ("max_priority", max_priority.is_some()),
                    ("max_backlog", max_backlog.is_some()),
                    ("max_send_rate", max_send_rate.is_some()),
                ]);
                let rights = rights.into_iter().map(i32::from).collect();
                let role = Role {
                    name,
                    rights,
                    scopes,
                    tools: if_any(tools),
                    send_to: if_any(send_to),
                    clearance: clearance.unwrap_or_default().into(),
                    max_priority: max_priority.unwrap_or_default().into(),
                    max_backlog: max_backlog.unwrap_or(0),
                    max_send_rate,
                };
                let request =
                    PutRoleRequest { role: Some(role), update_mask, ..Default::default() };
                print_changes(&client.put_role(request).await?.changes)
            }
            RoleCommand::List { json } => {
                let all = all_pages!(client.list_roles(ListRolesRequest::default()).roles);
                print_list(
                    json,
                    &all,
                    ["NAME", "RIGHTS", "CLEARANCE", "TOOLS", "SENDS TO", "SCOPES", "BOUNDS"],
                    all.roles.iter().map(role_row),
                )
            }
            RoleCommand::Remove { name } => {
                client.delete_role(DeleteRoleRequest { name, ..Default::default() }).await.map(drop)
            }
        }
    }
}

fn role_row(role: &Role) -> [String; 7] {
    let bounds = [
        (role.max_priority > 0).then(|| format!("priority {}", role.max_priority().word())),
        (role.max_backlog > 0).then(|| format!("backlog {}", role.max_backlog)),
        role.max_send_rate
            .map(|rate| format!("{} sends in {}", rate.count, wording::elapsed(rate.period))),
    ];
    let list = |list: &Option<StringList>| {
        list.as_ref().map_or("any".to_owned(), |list| list.values.join(","))
    };
    let clearance = if role.clearance == 0 { Classification::Internal } else { role.clearance() };
    let rights: Vec<_> = role.rights().map(|right| right.word()).collect();
    [
        role.name.clone(),
        rights.join(","),
        clearance.word(),
        list(&role.tools),
        list(&role.send_to),
        role.scopes.join(","),
        Vec::from_iter(bounds.into_iter().flatten()).join(", "),
    ]
}

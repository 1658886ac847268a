//! `baton token`, `baton namespace` and `baton webhook-secret`.

use clap::{Args, Subcommand};

use super::{
    connection::Connection,
    output::{print, print_list, time},
};
use crate::contract::{
    error::Result,
    limits::millis,
    period::Period,
    proto::{time::duration, v1::*},
};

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
    /// Make a token with which a web page follows one handoff's tree, and print it
    Watch {
        /// The handoff
        id: String,
        /// How long it works [default: 15m]
        #[arg(long, value_name = "TIME")]
        lifetime: Option<Period>,
        /// Also show notes of progress, such as a command's stderr
        #[arg(long)]
        show_notes: bool,
    },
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
            TokenCommand::Watch { id, lifetime, show_notes } => {
                let lifetime = lifetime.map(|period| duration(millis(period)));
                print(
                    client
                        .create_watch_token(CreateWatchTokenRequest {
                            handoff_id: id,
                            lifetime,
                            show_notes,
                        })
                        .await?
                        .token,
                )
            }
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
    /// Make a namespace, or change its settings
    #[command(visible_alias = "set")]
    Add {
        /// The namespace
        name: String,
        /// Refuse any send that would get a warning
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        warnings_are_errors: Option<bool>,
        /// Refuse any send or result that its agent has not signed
        #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        require_signatures: Option<bool>,
        /// How many bytes its files may take in all; 0 for the server's limit
        #[arg(long, value_name = "N")]
        file_quota_bytes: Option<u64>,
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
            NamespaceCommand::Add {
                name,
                warnings_are_errors,
                require_signatures,
                file_quota_bytes,
            } => {
                let named = [
                    warnings_are_errors.map(|_| "warnings_are_errors"),
                    require_signatures.map(|_| "require_signatures"),
                    file_quota_bytes.map(|_| "file_quota_bytes"),
                ];
                let paths = named.into_iter().flatten().map(Into::into).collect();
                let request = PutNamespaceRequest {
                    namespace: Some(Namespace {
                        name,
                        warnings_are_errors: warnings_are_errors.unwrap_or_default(),
                        require_signatures: require_signatures.unwrap_or_default(),
                        file_quota_bytes: file_quota_bytes.unwrap_or_default(),
                        ..Default::default()
                    }),
                    update_mask: Some(prost_types::FieldMask { paths }),
                    ..Default::default()
                };
                super::updating::print_changes(&client.put_namespace(request).await?.changes)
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

#[derive(Args)]
pub struct WebhookSecret {
    /// As an administrator: that of the namespace's own webhook
    #[arg(long)]
    of_namespace: bool,
    #[command(flatten)]
    connection: Connection,
}

impl WebhookSecret {
    pub async fn run(self) -> Result<()> {
        let request = GetWebhookSecretRequest { of_namespace: self.of_namespace };
        print(self.connection.client()?.get_webhook_secret(request).await?.secret)
    }
}

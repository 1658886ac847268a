//! The command line. Results go to stdout and all else to stderr. The exit status is 0 for done,
//! 1 for refused or failed, and 2 for wrong usage.

mod admin;
mod agents;
mod apply;
mod approvals;
mod arguments;
mod attachments;
mod audit;
mod bench;
mod bridge;
mod changing;
mod confinement;
mod connection;
mod demo;
mod files;
mod gateway;
mod handoffs;
mod holder;
mod list;
mod observing;
mod offline;
mod once;
mod open_files;
mod output;
mod schemas;
mod send;
mod serve;
mod show;
mod signing;
mod updating;
mod upkeep;
mod usage;
mod watch;
mod work;

use std::{io::IsTerminal, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use self::output::{print, say};
use crate::contract::{
    error::{Error, Result},
    proto::v1::BulkAction,
};

/// Durable, contract-checked task handoffs between AI agents
#[derive(Parser)]
#[command(name = "baton", version, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show a supervisor and two specialists at work, on a private server
    Demo(demo::Demo),
    /// Run the server
    Serve(Box<serve::Serve>),
    /// Register, describe, list, pause and remove agents
    Agent(agents::Agents),
    /// Make, list and remove roles
    Role(agents::Roles),
    /// Set up namespaces, roles, agents and schemas from a TOML file; safe to repeat
    Apply(apply::Apply),
    /// Make, list and revoke agents' tokens, and make watch tokens
    Token(admin::Tokens),
    /// Print the secret that signs the webhooks of what the caller sends
    WebhookSecret(admin::WebhookSecret),
    /// Make and list namespaces
    Namespace(admin::Namespaces),
    /// Store, list and show named schemas, and compare two versions of a schema
    Schema(schemas::Schemas),
    /// Hand a task to an agent
    Send(send::Send),
    /// Store a file, and print the JSON that refers to it in a payload, an output or a checkpoint
    Upload(attachments::Upload),
    /// Make a program or a model a receiver
    Work(work::Work),
    /// Make a remote agent a receiver
    Bridge(bridge::Bridge),
    /// Serve Baton's tools to an MCP client, on stdio
    Mcp(connection::Connection),
    /// Under `baton work`: hold an MCP server's tools to the handoff's policy
    Gateway(gateway::Gateway),
    /// Under `baton work`: save where a later attempt can resume
    Checkpoint(holder::Checkpoint),
    /// Under `baton work`: ask the sender a question, which ends the lease
    Ask(holder::Ask),
    /// Under `baton work`: give the work back, spending no attempt
    Release(holder::Release),
    /// Under `baton work`: pass the handoff on to another agent
    Transfer(holder::Transfer),
    /// Under `baton work`: ask whether a tool may be called; the exit status is 0 only if so
    Authorize(holder::Authorize),
    /// Under `baton work`: run a command and save its output, or print what an earlier run saved
    Once(once::Once),
    /// Under `baton work`: add the tokens and money that a call consumed
    Usage(usage::Usage),
    /// List, approve and deny calls to tools
    Approvals(approvals::Approvals),
    /// Export, verify and erase the event logs
    Audit(audit::Audit),
    /// Make an agent's key for signing, or print its public key, offline
    SigningKey(signing::SigningKey),
    /// Sign a packet or a result packet, offline
    Sign(signing::Sign),
    /// Make a keyring, or rotate its keys
    Keyring(upkeep::Keyring),
    /// Bring a database to this release's format, as `serve` does at its start
    Migrate(upkeep::Migrate),
    /// Copy a SQLite database with its keyring and its files, also while a server runs on it
    Backup(upkeep::Backup),
    /// Show where a handoff stands
    Status(handoffs::Status),
    /// Wait for a handoff's result or question, and print it as `send --wait` does
    Wait(send::Wait),
    /// Follow a handoff's events until it ends
    Watch(watch::Watch),
    /// List or search handoffs, newest first
    List(list::List),
    /// Show times, failure rates, retries and spend
    Stats(observing::Stats),
    /// Print a link that logs a browser in to the console
    Console(observing::Console),
    /// Call a handoff off, or all that a filter finds
    Cancel(changing::Close),
    /// Answer a handoff's question, or take its draft
    Answer(handoffs::Answer),
    /// Take a failed or partial handoff up again, or all that a filter finds, keeping the work that is finished
    Redrive(changing::Redrive),
    /// Close a dead letter without redriving it, or all that a filter finds
    Dismiss(changing::Close),
    /// Validate a packet offline, and print it as handoff/v1
    Check(offline::Check),
    /// Render a packet as a prompt for any model, offline
    Prompt(offline::Prompt),
    /// Print the one safe reading of a model's text as JSON, offline
    Extract(offline::Extract),
    /// Measure whole round trips against a running server
    Bench(bench::Bench),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

/// How a command ended that has said all there is to say.
#[derive(Clone, Copy, PartialEq)]
enum Exit {
    Done,
    Failed,
    /// As a command that it ran.
    With(u8),
}

impl Exit {
    /// What sysexits.h calls a data error. With it, a worker's command rules out a retry.
    const NOT_RETRYABLE: u8 = 65;

    fn done_if(is_done: bool) -> Self {
        if is_done { Self::Done } else { Self::Failed }
    }
}

#[allow(missing_docs)]
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    let runs_long = matches!(
        command,
        Command::Serve(_)
            | Command::Work(_)
            | Command::Bridge(_)
            | Command::Gateway(_)
            | Command::Mcp(_)
    );
    let runtime = runs_long.then(confinement::conceal_secrets).transpose().and_then(|_| {
        tokio::runtime::Runtime::new().map_err(|error| Error::local("cannot start", error))
    });
    let ran = runtime.and_then(|runtime| {
        let ran = runtime.block_on(run(command));
        // A read of stdin cannot be interrupted, and must not hold up the exit.
        runtime.shutdown_background();
        ran
    });
    match ran {
        Ok(Exit::Done) => ExitCode::SUCCESS,
        Ok(Exit::Failed) => ExitCode::FAILURE,
        Ok(Exit::With(code)) => code.into(),
        Err(error) => {
            say(format!("baton: {error}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<Exit> {
    match command {
        Command::Send(command) => return command.run().await,
        Command::Once(command) => return command.run().await,
        Command::Wait(command) => return command.run().await,
        Command::Watch(command) => return command.run().await,
        Command::Work(command) => return command.run().await,
        Command::Bridge(command) => return command.run().await,
        Command::Gateway(command) => return command.run().await,
        Command::Mcp(connection) => {
            crate::doors::mcp::serve_stdio(connection.client_for_agent()?, stop_signal()?).await
        }
        Command::Extract(command) => return command.run(),
        Command::Prompt(command) => command.run(),
        Command::SigningKey(command) => command.run(),
        Command::Sign(command) => command.run(),
        Command::Schema(command) => return command.run().await,
        Command::Authorize(command) => return command.run().await,
        Command::Upload(command) => command.run().await,
        Command::Role(command) => command.run().await,
        Command::Apply(command) => return command.run().await,
        Command::Transfer(command) => command.run().await,
        Command::Approvals(command) => command.run().await,
        Command::Audit(command) => command.run().await,
        Command::Keyring(command) => command.run().await,
        Command::Migrate(command) => return command.run().await,
        Command::Backup(command) => command.run().await,
        Command::WebhookSecret(command) => command.run().await,
        Command::Demo(command) => command.run().await,
        Command::Stats(command) => command.run().await,
        Command::Console(command) => command.run().await,
        Command::Serve(command) => command.run().await,
        Command::Agent(command) => command.run().await,
        Command::Token(command) => command.run().await,
        Command::Namespace(command) => command.run().await,
        Command::Checkpoint(command) => command.run().await,
        Command::Ask(command) => command.run().await,
        Command::Usage(command) => command.run().await,
        Command::Release(command) => command.run().await,
        Command::Status(command) => command.run().await,
        Command::List(command) => command.run().await,
        Command::Cancel(command) => return command.run(BulkAction::Cancel).await,
        Command::Answer(command) => command.run().await,
        Command::Redrive(command) => return command.run().await,
        Command::Dismiss(command) => return command.run(BulkAction::Dismiss).await,
        Command::Check(command) => command.run(),
        Command::Bench(command) => command.run().await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "baton", &mut script);
            print(String::from_utf8_lossy(&script))
        }
    }
    .map(|()| Exit::Done)
}

/// Resolves at SIGTERM, SIGINT or a terminal's hang-up. From this call on, none ends the process by itself.
fn stop_signal() -> Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let stopped = crate::client::worker::stop_signal()?;
    // Under nohup, stderr is no terminal, and a hang-up must stay ignored.
    let mut hangup = std::io::stderr()
        .is_terminal()
        .then(|| signal(SignalKind::hangup()))
        .transpose()
        .map_err(|error| Error::local("cannot listen for signals", error))?;
    Ok(async move {
        tokio::select! {
            () = stopped => {}
            Some(()) = async { hangup.as_mut()?.recv().await } => {}
        }
    })
}

#[cfg(test)]
#[test]
fn the_arguments_are_consistent() {
    Cli::command().debug_assert();
}

//! `baton demo`: a supervisor hands two tasks to two specialists, over gRPC, on a private server.

mod office;
mod specialists;

use std::path::Path;

use clap::Args;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    output::{print, say},
    stop_signal,
    watch::narrate,
};
use crate::{
    Client, Server,
    contract::{
        error::{Error, Result},
        proto::{
            Word,
            time::duration,
            v1::{result_packet::Output, task::Due, *},
        },
    },
};

#[derive(Args)]
pub struct Demo {
    /// Stay up with a varied workload, and print a link to the console
    #[arg(long)]
    console: bool,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let folder = tempfile::tempdir()
            .map_err(|error| Error::local("cannot make a temporary folder", error))?;
        let server = Server::builder(folder.path()).start().await?;
        let admin = Client::new(&server.url(), server.admin_token())?;
        let shown = if self.console {
            stay_up(&admin, &server, folder.path()).await
        } else {
            show(&admin, &server).await
        };
        server.stop().await;
        shown
    }
}

async fn stay_up(admin: &Client, server: &Server, data: &Path) -> Result<()> {
    let stopped = stop_signal()?;
    let link = admin.create_console_link(CreateConsoleLinkRequest {}).await?;
    say("Scripted agents are at work on a private server, until Ctrl-C. This link logs in once:");
    print(server.http_url() + &link.path)?;
    say(format!("For another: baton console --addr {} --data {}", server.url(), data.display()));
    tokio::select! {
        () = stopped => Ok(()),
        failed = office::run(admin) => failed,
    }
}

async fn show(admin: &Client, server: &Server) -> Result<()> {
    print(format!(
        "A private Baton server is at {}. Three agents call it over gRPC.",
        server.url()
    ))?;
    let supervisor = register(admin, "supervisor").await?;
    let mut specialists = JoinSet::new();
    specialists.spawn(specialists::statistician(register(admin, "statistician").await?));
    specialists.spawn(specialists::calculator(register(admin, "calculator").await?));
    tokio::select! {
        shown = supervise(&supervisor) => shown?,
        Some(Ok(Err(error))) = specialists.join_next() => return Err(error),
    }
    print("\nBoth results fit their schemas. Next: `baton demo --console`, or `baton serve`.")
}

async fn register(admin: &Client, name: &str) -> Result<Client> {
    let agent = Some(Agent { name: name.into(), ..Default::default() });
    admin.with_token(
        &admin.create_agent(CreateAgentRequest { agent, ..Default::default() }).await?.secret,
    )
}

async fn supervise(supervisor: &Client) -> Result<()> {
    print(
        "\n1. The statistician's first result breaks the schema. Baton says where, and it is repaired.",
    )?;
    let latencies_ms: Vec<u32> =
        (0..400).map(|_| 20 + rand::random_range(0..40_u32).pow(2) / 4).collect();
    let payload = json!({ "latencies_ms": latencies_ms });
    let goal = "Give the median and the 95th percentile of these 400 latencies";
    hand_over(supervisor, "statistician", goal, &payload, ["median_ms", "p95_ms"]).await?;

    print(
        "\n2. The calculator crashes halfway. Its lease runs out, and the next attempt resumes from its checkpoint.",
    )?;
    let goal = "Count the primes below 2,000,000, and name the largest";
    hand_over(supervisor, "calculator", goal, &json!({ "below": 2_000_000 }), ["count", "largest"])
        .await
}

/// `integers` are the fields that the output must have.
async fn hand_over(
    supervisor: &Client,
    agent: &str,
    goal: &str,
    payload: &Value,
    integers: [&str; 2],
) -> Result<()> {
    let properties: Value =
        integers.iter().map(|name| (*name, json!({ "type": "integer" }))).collect();
    let schema = json!({ "type": "object", "properties": properties, "required": integers });
    let mut envelope = Envelope {
        route: Some(Route::to(agent)),
        payload_json: payload.to_string(),
        ..Default::default()
    };
    *envelope.task_mut() =
        Task { goal: goal.into(), due: Some(Due::Timeout(duration(60_000))), ..Default::default() };
    envelope.return_contract_mut().output_schema_json = schema.to_string();
    envelope.delivery_mut().retry_mut().initial_backoff = Some(duration(100));

    print(format!("   supervisor -> {agent}: {goal}"))?;
    let request = SendHandoffRequest { envelope: Some(envelope), ..Default::default() };
    let id = supervisor.send_handoff(request).await?.handoff.unwrap_or_default().id;
    let events = StreamProgressRequest { handoff_id: id.clone(), ..Default::default() };
    narrate(supervisor, events, |event| format!("     {:<9}", event.state().word())).await?;
    let handoff = supervisor.wait_until_ready(&id).await?;
    match handoff.result.as_ref().and_then(|result| result.output.as_ref()) {
        Some(Output::OutputJson(output)) => print(format!("   {agent} -> supervisor: {output}")),
        _ => Err(Error::local("the demo failed", super::show::outcome(&handoff))),
    }
}

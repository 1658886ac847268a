//! `baton bench`: whole round trips, and health checks as the ceiling that gRPC itself sets.

use std::time::{Duration, Instant};

use clap::Args;
use tokio::task::JoinSet;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use super::{
    connection::Connection,
    output::{print, print_table},
};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        json::Json,
        proto::{
            time::duration,
            v1::{result_packet::Output, submit_result_request::Submission, *},
        },
    },
};

const PAYLOAD_BYTES: usize = 1024;
const NEXT_WAIT_MS: i64 = 200;
const RESULT_BYTES: usize = 250;
const SCHEMA: &str = r#"{"type":"object","required":["read","answer"],"additionalProperties":false,"properties":{"read":{"type":"integer","minimum":0},"answer":{"type":"string"}}}"#;

#[derive(Args)]
pub struct Bench {
    /// How many round trips are under way at a time
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=4096))]
    senders: u16,
    /// How long to measure round trips, and then health checks
    #[arg(long, value_name = "S", default_value = "10", value_parser = seconds)]
    seconds: Duration,
    /// Leave out the health checks
    #[arg(long)]
    no_echo: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.01..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.01 to 86400")
}

impl Bench {
    pub async fn run(self) -> Result<()> {
        let admin = self.connection.client()?;
        let names =
            ["sender", "worker"].map(|role| format!("bench-{role}-{:08x}", rand::random::<u32>()));
        let (sender, worker) =
            (self.register(&admin, &names[0]).await?, self.register(&admin, &names[1]).await?);
        let measured = self.round_trips(sender, worker, &names[1]).await;
        for name in names {
            admin.delete_agent(DeleteAgentRequest { name, ..Default::default() }).await?;
        }
        let (mut latencies, rate) = measured?;
        latencies.sort_unstable();
        let percentile_ms = |rank: usize| {
            latencies
                .get(latencies.len() * rank / 100)
                .map_or(0.0, |time| time.as_secs_f64() * 1000.0)
        };
        let mut figures = vec![
            ("senders", self.senders.to_string()),
            ("round_trips", latencies.len().to_string()),
            ("round_trips_per_second", format!("{rate:.1}")),
            ("p50_ms", format!("{:.3}", percentile_ms(50))),
            ("p99_ms", format!("{:.3}", percentile_ms(99))),
        ];
        if !self.no_echo {
            let health = HealthClient::new(admin.channel());
            let (_, echo_rate) = self.measure(move || echo(health.clone())).await?;
            figures.push(("echo_calls_per_second", format!("{echo_rate:.1}")));
            figures.push(("round_trips_per_echo_call", format!("{:.4}", rate / echo_rate)));
        }
        if self.json {
            return print(Json::object(
                figures.into_iter().map(|(name, figure)| (name, Json::number(figure))),
            ));
        }
        print_table(figures.into_iter().map(|(name, figure)| [name.replace('_', " "), figure]))
    }

    /// A client with a connection and a token of its own.
    async fn register(&self, admin: &Client, name: &str) -> Result<Client> {
        let agent = Some(Agent { name: name.to_owned(), ..Default::default() });
        let token =
            admin.create_agent(CreateAgentRequest { agent, ..Default::default() }).await?.secret;
        self.connection.client()?.with_token(&token)
    }

    async fn round_trips(
        &self,
        sender: Client,
        worker: Client,
        agent: &str,
    ) -> Result<(Vec<Duration>, f64)> {
        let mut workers: JoinSet<_> = (0..self.senders).map(|_| work(worker.clone())).collect();
        let mut envelope = Envelope { route: Some(Route::to(agent)), ..Default::default() };
        envelope.payload_json = padded(r#"{"text":""#, PAYLOAD_BYTES);
        envelope.return_contract_mut().output_schema_json = SCHEMA.into();
        let measured = tokio::select! {
            measured = self.measure(move || round_trip(sender.clone(), envelope.clone())) => measured,
            Some(Ok(Err(error))) = workers.join_next() => Err(error),
        };
        workers.shutdown().await;
        measured
    }

    /// Each call's time, and the calls per second.
    async fn measure<Call>(
        &self,
        call: impl Fn() -> Call + Clone + Send + 'static,
    ) -> Result<(Vec<Duration>, f64)>
    where
        Call: Future<Output = Result<()>> + Send,
    {
        let (started, period) = (Instant::now(), self.seconds);
        let mut callers = JoinSet::new();
        for call in std::iter::repeat_n(call, self.senders.into()) {
            callers.spawn(async move {
                let mut times = Vec::new();
                while times.is_empty() || started.elapsed() < period {
                    let began = Instant::now();
                    call().await?;
                    times.push(began.elapsed());
                }
                Ok(times)
            });
        }
        let times = callers.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
        let rate = times.len() as f64 / started.elapsed().as_secs_f64();
        Ok((times, rate))
    }
}

/// An object of so many bytes, whose last member is a string that `start` opens.
fn padded(start: &str, bytes: usize) -> String {
    format!("{start:x<width$}\"}}", width = bytes - 2)
}

fn answer_to(payload_bytes: usize) -> String {
    padded(&format!(r#"{{"read":{payload_bytes},"answer":""#), RESULT_BYTES)
}

async fn round_trip(sender: Client, envelope: Envelope) -> Result<()> {
    let request = SendHandoffRequest {
        envelope: Some(envelope),
        wait: Some(duration(10_000)),
        ..Default::default()
    };
    let mut handoff = sender.send_handoff(request).await?.handoff.unwrap_or_default();
    if !handoff.is_final {
        handoff = sender.wait_until_ready(&handoff.id).await?;
    }
    match handoff.result.as_ref().and_then(|result| result.output.as_ref()) {
        Some(Output::OutputJson(output)) if *output == answer_to(PAYLOAD_BYTES) => Ok(()),
        _ => {
            Err(Error::local("a round trip gave the wrong result", super::show::outcome(&handoff)))
        }
    }
}

async fn work(worker: Client) -> Result<()> {
    let asking = |wait| ReceiveHandoffRequest { wait, accept: true, ..Default::default() };
    loop {
        let mut next = worker.waiting(|wait| worker.receive_handoff(asking(wait))).await?.delivery;
        while let Some(delivery) = next {
            let output =
                Some(Output::OutputJson(answer_to(delivery.envelope().payload_json.len())));
            let request = SubmitResultRequest {
                lease_token: delivery.lease.unwrap_or_default().token,
                submission: Some(Submission::Result(ResultPacket { output, ..Default::default() })),
                next: Some(asking(Some(duration(NEXT_WAIT_MS)))),
                ..Default::default()
            };
            next = worker.submit_result(request).await?.next;
        }
    }
}

async fn echo(mut health: HealthClient<tonic::transport::Channel>) -> Result<()> {
    let checked = health.check(HealthCheckRequest::default()).await;
    checked.map(drop).map_err(|status| Error::local("a health check failed", status.message()))
}

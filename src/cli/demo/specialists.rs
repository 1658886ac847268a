//! The demo's two receivers. Each computes its answer from the payload, and each has one flaw.

use std::time::Duration;

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    Client,
    contract::{
        error::{Error, Result},
        proto::{
            time::duration,
            v1::{submit_result_request::Submission, *},
        },
    },
};

/// Slows the work enough for a person to follow it.
const PACE: Duration = Duration::from_millis(150);

/// Writes its numbers with their unit, as a model might, until Baton objects.
pub async fn statistician(client: Client) -> Result<()> {
    #[derive(Deserialize)]
    struct Payload {
        latencies_ms: Vec<u32>,
    }
    let (delivery, lease) = take(&client, 60_000).await?;
    let Payload { mut latencies_ms } = parse(&delivery.envelope().payload_json)?;
    report(&lease, 0.3, format!("sorting {} latencies", latencies_ms.len()), String::new()).await?;
    latencies_ms.sort_unstable();
    report(&lease, 0.8, "reading off the percentiles".into(), String::new()).await?;
    let percentile =
        |rank: usize| latencies_ms.get((latencies_ms.len() * rank).div_ceil(100).saturating_sub(1));
    let (median, p95) = percentile(50)
        .zip(percentile(95))
        .ok_or_else(|| Error::invalid("latencies_ms", "is empty"))?;

    let mut output = json!({ "median_ms": median, "p95_ms": format!("{p95} ms") });
    while let Some(refusal) = submit(&lease, &output).await?.refusal {
        for violation in refusal.violations {
            report(&lease, 0.9, format!("repairing {}", violation.pointer), String::new()).await?;
            if let Some(value) = output.pointer_mut(&violation.pointer) {
                *value = parse(value.as_str().unwrap_or_default().trim_end_matches(" ms"))?;
            }
        }
    }
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    next: usize,
    count: usize,
    largest: usize,
}

/// Loses all that it knows halfway through its first attempt, and says nothing.
pub async fn calculator(client: Client) -> Result<()> {
    const SEGMENTS: usize = 8;
    #[derive(Deserialize)]
    struct Payload {
        below: usize,
    }
    loop {
        let (delivery, lease) = take(&client, 60_000).await?;
        let (Payload { below }, handoff) =
            (parse(&delivery.envelope().payload_json)?, delivery.handoff());
        let mut tally = Tally::default();
        if !handoff.checkpoint_json.is_empty() {
            tally = parse(&handoff.checkpoint_json)?;
            let note = format!("resumed from the checkpoint at {}", tally.next);
            report(&lease, tally.next as f64 / below as f64, note, String::new()).await?;
        }
        let stops_at = if handoff.attempt == 1 { below / 2 } else { below };
        while tally.next < stops_at {
            let end = below.min(tally.next + below.div_ceil(SEGMENTS));
            let primes = primes_between(tally.next, end);
            tally = Tally {
                next: end,
                count: tally.count + primes.len(),
                largest: *primes.last().unwrap_or(&tally.largest),
            };
            let note = format!("{} primes below {end}", tally.count);
            report(&lease, end as f64 / below as f64, note, json!(tally).to_string()).await?;
        }
        if tally.next == below {
            return submit(&lease, &json!({ "count": tally.count, "largest": tally.largest }))
                .await
                .map(drop);
        }
        // A short lease, so that nobody watches a minute of silence.
        let lease_period = Some(duration(2_000));
        lease.report_progress(ReportProgressRequest { lease_period, ..Default::default() }).await?;
    }
}

fn primes_between(start: usize, end: usize) -> Vec<usize> {
    let mut is_composite = vec![false; end - start];
    for factor in 2..=end.isqrt() {
        let first = (factor * factor).max(start.next_multiple_of(factor));
        (first..end).step_by(factor).for_each(|multiple| is_composite[multiple - start] = true);
    }
    (start.max(2)..end).filter(|number| !is_composite[number - start]).collect()
}

/// The next delivery, and a client that calls with its lease.
pub async fn take(client: &Client, lease_ms: i64) -> Result<(Delivery, Client)> {
    loop {
        let request = |wait| ReceiveHandoffRequest {
            wait,
            accept: true,
            lease_period: Some(duration(lease_ms)),
            ..Default::default()
        };
        if let Some(delivery) =
            client.waiting(|wait| client.receive_handoff(request(wait))).await?.delivery
        {
            return client.with_token(&delivery.lease().token).map(|lease| (delivery, lease));
        }
    }
}

async fn report(
    lease: &Client,
    fraction: f64,
    note: String,
    checkpoint_json: String,
) -> Result<()> {
    lease
        .report_progress(ReportProgressRequest {
            fraction: Some(fraction),
            note,
            checkpoint_json,
            ..Default::default()
        })
        .await?;
    tokio::time::sleep(PACE).await;
    Ok(())
}

async fn submit(lease: &Client, output: &Value) -> Result<SubmitResultResponse> {
    let submission = Some(Submission::RawText(output.to_string()));
    lease.submit_result(SubmitResultRequest { submission, ..Default::default() }).await
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(Error::internal)
}

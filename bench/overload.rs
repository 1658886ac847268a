//! A server at four times the load that it can serve: its memory, and whether those who hold work
//! still get through. Run it with `cargo bench --bench overload`, on Linux.

use std::{
    error::Error,
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use baton::{Client, v1::*};
use futures_util::future::{join_all, try_join_all};
use tokio::{process::Command, task::JoinSet, time};

const ADDRESS: &str = "127.0.0.1:17490";
const PAYLOAD_BYTES: usize = 100_000;
const PHASE: Duration = Duration::from_secs(10);
const HOLDERS: usize = 8;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn send_to(agent: &str, payload_json: String) -> SendHandoffRequest {
    let envelope = Envelope { route: Some(Route::to(agent)), payload_json, ..Default::default() };
    SendHandoffRequest { envelope: Some(envelope), ..Default::default() }
}

/// Sends a second, from senders that each wait for their answer.
async fn capacity(sender: &Client, request: &SendHandoffRequest) -> Outcome<f64> {
    let (count, started) = (AtomicU64::new(0), Instant::now());
    let sending = async || {
        while started.elapsed() < PHASE / 2 {
            sender.send_handoff(request.clone()).await?;
            count.fetch_add(1, Relaxed);
        }
        Ok::<_, baton::Error>(())
    };
    try_join_all((0..64).map(|_| sending())).await?;
    Ok(count.into_inner() as f64 / started.elapsed().as_secs_f64())
}

/// Sends at a rate, whatever the answers. Gives how many were taken, and how many shed.
async fn flood(sender: Client, request: SendHandoffRequest, rate: f64) -> (usize, usize, f64) {
    let (mut calls, started) = (JoinSet::new(), Instant::now());
    while started.elapsed() < PHASE {
        while (calls.len() as f64) < rate * started.elapsed().as_secs_f64() {
            let (sender, request) = (sender.clone(), request.clone());
            calls.spawn(async move {
                sender.send_handoff(request).await.map(drop).map_err(|error| error.reason())
            });
        }
        time::sleep(Duration::from_millis(2)).await;
    }
    let outcomes = calls.join_all().await;
    let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
    (count(Ok(())), count(Err(ErrorReason::Overloaded)), started.elapsed().as_secs_f64())
}

/// Heartbeats through the flood, and then gives a result. Gives each call's time.
async fn hold(holder: &Client, lease_token: String) -> Outcome<Vec<Duration>> {
    let (mut times, started) = (Vec::new(), Instant::now());
    while started.elapsed() < PHASE.mul_f64(0.8) {
        let asked = Instant::now();
        holder
            .report_progress(ReportProgressRequest {
                lease_token: lease_token.clone(),
                ..Default::default()
            })
            .await?;
        times.push(asked.elapsed());
        time::sleep(Duration::from_millis(100)).await;
    }
    let (asked, submission) =
        (Instant::now(), Some(submit_result_request::Submission::RawText("done".into())));
    holder
        .submit_result(SubmitResultRequest { lease_token, submission, ..Default::default() })
        .await?;
    times.push(asked.elapsed());
    Ok(times)
}

#[tokio::main]
async fn main() -> Outcome {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let mut server = Command::new(env!("CARGO_BIN_EXE_baton"));
    let server = server
        .args(["serve", "--listen", ADDRESS, "--data"])
        .arg(folder.path())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    let token = folder.path().join("admin.token");
    while !token.exists() {
        time::sleep(Duration::from_millis(20)).await;
    }
    // Nothing is repeated, so every refusal shows.
    let connect = || -> Outcome<_> {
        Ok(Client::new(ADDRESS, &std::fs::read_to_string(&token)?)?.with_patience(Duration::ZERO))
    };
    let (sender, holder) = (connect()?, connect()?.acting_as("holder")?);
    for name in ["holder", "sink"] {
        sender
            .create_agent(CreateAgentRequest {
                agent: Some(Agent { name: name.into(), ..Default::default() }),
                ..Default::default()
            })
            .await?;
    }
    let request = send_to("sink", format!("\"{}\"", "x".repeat(PAYLOAD_BYTES)));
    let rate = capacity(&sender, &request).await?;
    let mut leases = Vec::new();
    for _ in 0..HOLDERS {
        sender.send_handoff(send_to("holder", "1".into())).await?;
        let delivery = holder
            .receive_handoff(ReceiveHandoffRequest { accept: true, ..Default::default() })
            .await?
            .delivery;
        leases.push(delivery.and_then(|delivery| delivery.lease).ok_or("no work came")?.token);
    }

    let flooding = tokio::spawn(flood(sender, request, 4.0 * rate));
    let mut times = join_all(leases.into_iter().map(|lease| hold(&holder, lease)))
        .await
        .into_iter()
        .collect::<Outcome<Vec<_>>>()?
        .concat();
    let (taken, shed, seconds) = flooding.await?;
    times.sort_unstable();
    let status = std::fs::read_to_string(format!(
        "/proc/{}/status",
        server.id().ok_or("the server ended")?
    ))?;
    println!("capacity: {rate:.0} sends/s of {PAYLOAD_BYTES} bytes");
    println!("flood: {:.0} offered/s; {taken} taken and {shed} shed in {seconds:.1} s", 4.0 * rate);
    println!(
        "heartbeats and results: all {} went through; p50 {:.0?}, slowest {:.0?}",
        times.len(),
        times[times.len() / 2],
        times[times.len() - 1]
    );
    println!(
        "server's {}",
        status.lines().find(|line| line.starts_with("VmHWM")).unwrap_or_default()
    );
    Ok(())
}

//! `baton once`: runs a command unless its output is saved already.

use std::{ffi::OsString, process::Stdio, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD as BASE64};
use clap::Args;
use futures_util::FutureExt;
use tokio::{
    io::AsyncReadExt,
    process::Command,
    signal::unix::{SignalKind, signal},
};

use super::{
    Exit,
    connection::Connection,
    holder::outside_work,
    output::{print_bytes, say},
};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        json::Json,
        packet,
        proto::v1::*,
    },
};

/// With this status, which sysexits.h calls a temporary failure, a command says that it did nothing.
const DID_NOTHING: i32 = 75;
/// What a shell reports of a command that SIGTERM ended.
const STOPPED: u8 = 143;

#[derive(Args)]
pub struct Once {
    /// Names the work within this step. One run of the worker's command can use it only once
    name: String,
    /// For a side effect: once COMMAND has begun, never run it again, unless it exits with 75
    #[arg(long)]
    at_most_once: bool,
    /// The program and its arguments. If it exits with 0, its stdout is saved
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

impl Once {
    pub async fn run(self) -> Result<Exit> {
        use ErrorReason::*;
        match self.perform().await {
            Err(error)
                if matches!(
                    error.reason(),
                    MayHaveRun
                        | IdempotencyKeyReused
                        | LimitExceeded
                        | InvalidRequest
                        | BudgetSpent
                ) =>
            {
                say(format!("baton: {}", outside_work(error)));
                Ok(Exit::With(Exit::NOT_RETRYABLE))
            }
            ended => ended,
        }
    }

    async fn perform(&self) -> Result<Exit> {
        let client = self.connection.client()?;
        let request = BeginOnceRequest {
            name: self.name.clone(),
            at_most_once: self.at_most_once,
            ..Default::default()
        };
        let saved = client.begin_once(request).await?.value_json;
        if !saved.is_empty() {
            return print_bytes(&as_output(&packet::parse(&saved)?)).map(|()| Exit::Done);
        }
        // A worker that stops signals the whole group. What the command still finishes must be saved.
        let stop = |kind| signal(kind).map_err(|error| Error::local("cannot catch signals", error));
        let mut stops = [stop(SignalKind::terminate())?, stop(SignalKind::interrupt())?];
        let (code, output) = match self.run_command().await {
            Ok(ended) => ended,
            Err(error) => return self.finish(&client, None).await.and(Err(error)),
        };
        let finished = match code {
            0 => self.finish(&client, Some(as_value(&output))).await,
            _ if self.at_most_once && code != DID_NOTHING => Ok(()),
            _ => self.finish(&client, None).await,
        };
        // Also where it could not be saved, since it has been paid for.
        print_bytes(&output)?;
        let was_stopped = stops.iter_mut().any(|stop| stop.recv().now_or_never().is_some());
        finished
            .map(|()| Exit::With(if was_stopped { STOPPED } else { code.try_into().unwrap_or(1) }))
    }

    /// Fails only if the command could not start.
    async fn run_command(&self) -> Result<(i32, Vec<u8>)> {
        let (program, arguments) =
            self.command.split_first().ok_or_else(|| Error::invalid("COMMAND", "is required"))?;
        let spawned = Command::new(program).args(arguments).stdout(Stdio::piped()).spawn();
        let mut child =
            spawned.map_err(|error| Error::local(format!("cannot run {program:?}"), error))?;
        let mut output = Vec::new();
        if let Some(mut stdout) = child.stdout.take() {
            _ = stdout.read_to_end(&mut output).await;
        }
        Ok((child.wait().await.ok().and_then(|status| status.code()).unwrap_or(1), output))
    }

    /// With no value, it withdraws the name. The lease outlives an outage of the server, so this does too.
    async fn finish(&self, client: &Client, value: Option<Json>) -> Result<()> {
        let request = FinishOnceRequest {
            name: self.name.clone(),
            withdraw: value.is_none(),
            value_json: value.map(|value| value.to_string()).unwrap_or_default(),
            ..Default::default()
        };
        client.with_patience(Duration::MAX).finish_once(request).await.map(drop)
    }
}

fn as_value(output: &[u8]) -> Json {
    str::from_utf8(output).map_or_else(
        |_| Json::object([("base64", Json::String(BASE64.encode(output)))]),
        Json::from,
    )
}

fn as_output(value: &Json) -> Vec<u8> {
    let bytes = || BASE64.decode(value.get("base64")?.as_str()?).ok();
    value.as_str().map(Vec::from).or_else(bytes).unwrap_or_else(|| value.to_string().into())
}

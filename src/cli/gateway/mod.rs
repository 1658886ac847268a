//! `baton gateway`: holds any MCP server to the policy of the handoff that is being worked on.

mod message;

use std::{collections::HashMap, ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use clap::Args;
use futures_util::StreamExt;
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    process::Command,
    sync::mpsc,
    time::{Instant, timeout},
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    task::AbortOnDropHandle,
};

use self::message::{Call, Message};
use super::{Exit, confinement, connection::Connection, output::say, stop_signal};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        period::Period,
        proto::v1::*,
    },
};

const MAX_LINE_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_millis(250);

#[derive(Args)]
pub struct Gateway {
    /// How long a call may wait for its approval
    #[arg(long, env = "BATON_HOLD", value_name = "TIME", default_value = "10m")]
    hold: Period,
    /// How long Baton may be out of reach before a call is denied
    #[arg(long, env = "BATON_PATIENCE", value_name = "TIME", default_value = "5s")]
    patience: Period,
    /// Give the server the end user's token, in BATON_USER_TOKEN
    #[arg(long)]
    pass_user_token: bool,
    /// The MCP server, which speaks on stdio, and its arguments
    #[arg(last = true, required = true, value_name = "MCP_SERVER_COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    connection: Connection,
}

struct Guard {
    /// Without one, everything is denied.
    baton: Result<Client>,
    hold: Duration,
    patience: Duration,
    to_model: mpsc::Sender<String>,
}

impl Gateway {
    pub async fn run(self) -> Result<Exit> {
        let (program, arguments) = self
            .command
            .split_first()
            .ok_or_else(|| Error::invalid("MCP_SERVER_COMMAND", "is required"))?;
        confinement::mark_as_worker();
        let mut command = Command::new(program);
        let user_token = (!self.pass_user_token).then_some("BATON_USER_TOKEN");
        for name in
            confinement::SECRET_VARIABLES.into_iter().chain(["BATON_CLIENT_KEY"]).chain(user_token)
        {
            command.env_remove(name);
        }
        let mut server = command
            .args(arguments)
            .env("BATON_TOKEN", "")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .map_err(|error| Error::local(format!("cannot run {program:?}"), error))?;
        let (input, output) = server
            .stdin
            .take()
            .zip(server.stdout.take())
            .ok_or_else(|| Error::internal("no pipes"))?;
        let ((to_model, for_model), (to_server, for_server)) =
            (mpsc::channel(16), mpsc::channel(16));
        // The model reads this, and must not be pointed at the operator's token.
        let baton = match self.connection.client() {
            Err(error) if error.reason() == ErrorReason::Unauthenticated => {
                Err(Error::unauthenticated("there is no lease in BATON_TOKEN"))
            }
            client => client.map(|client| client.with_patience(*self.patience)),
        };
        let guard = Arc::new(Guard { baton, hold: *self.hold, patience: *self.patience, to_model });
        let shown = tokio::spawn(write_lines(tokio::io::stdout(), for_model));
        tokio::spawn(write_lines(input, for_server));
        let requests = async {
            guard.clone().pass_requests(to_server).await?;
            // With its stdin closed, the server has a moment to finish.
            tokio::time::sleep(Duration::from_secs(5)).await;
            Ok::<_, Error>(())
        };
        tokio::select! {
            ended = requests => ended?,
            ended = guard.pass_responses(output) => ended?,
            () = stop_signal()? => {}
        }
        drop(guard);
        _ = timeout(Duration::from_secs(1), shown).await;
        let status = timeout(Duration::from_secs(1), server.wait()).await;
        Ok(Exit::done_if(!matches!(status, Ok(Ok(status)) if !status.success())))
    }
}

fn lines<R: AsyncRead>(reader: R) -> FramedRead<R, LinesCodec> {
    FramedRead::new(reader, LinesCodec::new_with_max_length(MAX_LINE_BYTES))
}

async fn write_lines(
    mut writer: impl AsyncWrite + Unpin,
    mut lines: mpsc::Receiver<String>,
) -> std::io::Result<()> {
    while let Some(line) = lines.recv().await {
        writer.write_all((line + "\n").as_bytes()).await?;
        writer.flush().await?;
    }
    Ok(())
}

impl Guard {
    async fn pass_requests(self: Arc<Self>, to_server: mpsc::Sender<String>) -> Result<()> {
        let (mut lines, mut held) =
            (lines(tokio::io::stdin()), HashMap::<String, AbortOnDropHandle<()>>::new());
        while let Some(line) = lines.next().await {
            let line =
                line.map_err(|error| Error::local("cannot read the client's message", error))?;
            match message::read(&line) {
                _ if line.trim().is_empty() => {}
                Err(cause) => _ = self.to_model.send(message::refusal(&line, &cause)).await,
                Ok(Message::Cancel(id))
                    if held.remove(&id.to_string()).is_some_and(|call| !call.is_finished()) => {}
                Ok(Message::Cancel(_) | Message::Other) => _ = to_server.send(line).await,
                Ok(Message::Call(call)) => {
                    let call_id = uuid::Uuid::now_v7().to_string();
                    // Calls are judged in the order in which they came, so a budget goes to the first.
                    let answer = self.ask(&call, &call_id).await;
                    let (key, is_pending) = (call.id.to_string(), is_pending(&answer));
                    let settling =
                        self.clone().settle(call, call_id, answer, line, to_server.clone());
                    if is_pending {
                        held.retain(|_, call| !call.is_finished());
                        held.insert(key, AbortOnDropHandle::new(tokio::spawn(settling)));
                    } else {
                        settling.await;
                    }
                }
            }
        }
        Ok(())
    }

    async fn settle(
        self: Arc<Self>,
        call: Call,
        call_id: String,
        mut answer: Result<AuthorizeToolCallResponse>,
        line: String,
        to_server: mpsc::Sender<String>,
    ) {
        let started = Instant::now();
        while is_pending(&answer) && started.elapsed() < self.hold {
            tokio::time::sleep(POLL).await;
            answer = self.ask(&call, &call_id).await;
        }
        let cause = match answer {
            Ok(answer) if answer.decision() == ToolDecision::Allow => {
                return drop(to_server.send(line).await);
            }
            Ok(answer) => answer.message,
            Err(error) => format!("it could not be authorized: {error}"),
        };
        say(format!("denied {}: {cause}", call.tool));
        _ = self.to_model.send(message::denial(call.id, &cause)).await;
    }

    async fn ask(&self, call: &Call, call_id: &str) -> Result<AuthorizeToolCallResponse> {
        let request = AuthorizeToolCallRequest {
            tool: call.tool.clone(),
            arguments_json: call.arguments.clone(),
            call_id: call_id.to_owned(),
            ..Default::default()
        };
        self.in_time(self.baton.clone()?.authorize_tool_call(request)).await
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.patience, call)
            .await
            .unwrap_or_else(|_| Err(Error::unavailable("Baton is out of reach")))
    }

    async fn pass_responses(&self, output: impl AsyncRead + Unpin) -> Result<()> {
        let mut lines = lines(output);
        while let Some(line) = lines.next().await {
            let mut line =
                line.map_err(|error| Error::local("cannot read the server's message", error))?;
            if let Some(list) = message::tool_list(&line) {
                let asking = async {
                    self.baton
                        .clone()?
                        .list_permitted_tools(ListPermittedToolsRequest::default())
                        .await
                };
                let permitted = self
                    .in_time(asking)
                    .await
                    .inspect_err(|error| say(format!("no tool is listed: {error}")));
                line = message::keep_tools(list, &permitted.unwrap_or_default().tools);
            }
            _ = self.to_model.send(line).await;
        }
        Ok(())
    }
}

fn is_pending(answer: &Result<AuthorizeToolCallResponse>) -> bool {
    answer.as_ref().is_ok_and(|answer| answer.decision() == ToolDecision::PendingApproval)
}

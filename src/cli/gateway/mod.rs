//! `baton gateway`: holds any MCP server to the policy of the handoff that is being worked on.

mod calls;
mod guard;
mod message;

use std::{ffi::OsString, process::Stdio, sync::Arc, time::Duration};

use clap::Args;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    process::Command,
    sync::mpsc,
    time::timeout,
};

use self::guard::Guard;
use super::{Exit, confinement, connection::Connection, stop_signal};
use crate::contract::{
    error::{Error, Result},
    period::Period,
    proto::v1::ErrorReason,
};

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

impl Gateway {
    pub async fn run(self) -> Result<Exit> {
        let (program, arguments) = self
            .command
            .split_first()
            .ok_or_else(|| Error::invalid("MCP_SERVER_COMMAND", "is required"))?;
        confinement::mark_as_worker();
        let mut command = Command::new(program);
        let user_token = (!self.pass_user_token).then_some("BATON_USER_TOKEN");
        for name in confinement::SECRET_VARIABLES
            .into_iter()
            .chain(["BATON_CLIENT_KEY", "BATON_SIGNING_KEY"])
            .chain(user_token)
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
        let guard = Arc::new(Guard {
            baton,
            hold: *self.hold,
            patience: *self.patience,
            to_model,
            calls: Default::default(),
        });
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

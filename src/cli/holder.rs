//! What a command under `baton work` can call. Its `BATON_TOKEN` is the lease.

use clap::Args;

use super::{
    Exit,
    arguments::if_any,
    connection::Connection,
    files,
    output::{print, print_json, say},
};
use crate::{
    client::Client,
    contract::{
        arguments::word,
        error::{Error, Result},
        json::Json,
        limits::millis,
        packet,
        period::Period,
        proto::{
            Word,
            time::duration,
            v1::{self, result_packet::Output, submit_result_request::Submission, *},
        },
    },
};

#[derive(Args)]
pub struct Checkpoint {
    /// One JSON value, which a later attempt finds at `attempt.checkpoint` [default: stdin]
    #[arg(allow_negative_numbers = true)]
    json: Option<String>,
    /// Take the value as text, and save it as a JSON string
    #[arg(long)]
    text: bool,
    /// What is going on
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    connection: Connection,
}

impl Checkpoint {
    pub async fn run(self) -> Result<()> {
        let given = files::text_or_stdin(self.json)?;
        let checkpoint_json =
            if self.text { Json::String(given).to_string() } else { checkpoint(Some(given))? };
        let request =
            ReportProgressRequest { checkpoint_json, note: self.note, ..Default::default() };
        if self.connection.client()?.report_progress(request).await.map_err(outside_work)?.stop {
            return Err(Error::new(ErrorReason::LeaseLost, "the handoff has ended: stop the work"));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Ask {
    /// The question [default: stdin]
    question: Option<String>,
    /// An output so far, which the sender may take if it fits
    #[arg(long, value_name = "TEXT")]
    draft: Option<String>,
    /// Where the next holder can resume
    #[arg(long, value_name = "JSON")]
    checkpoint: Option<String>,
    #[command(flatten)]
    signing: super::signing::Signing,
    #[command(flatten)]
    connection: Connection,
}

impl Ask {
    pub async fn run(self) -> Result<()> {
        let result = ResultPacket {
            status: ResultStatus::NeedsInput.into(),
            question: files::text_or_stdin(self.question)?,
            output: self.draft.map(Output::OutputText),
            ..Default::default()
        };
        let client = self.connection.client()?;
        let mut request = SubmitResultRequest {
            submission: Some(Submission::Result(result)),
            checkpoint_json: checkpoint(self.checkpoint)?,
            ..Default::default()
        };
        if let Some(signer) = self.signing.signer()? {
            request = signer.submission(request, &held(&client).await?)?;
        }
        client.submit_result(request).await.map(drop).map_err(outside_work)
    }
}

/// As much of this command's delivery as says what a result must fit.
async fn held(client: &Client) -> Result<Delivery> {
    let handoff_id = std::env::var("BATON_HANDOFF_ID").unwrap_or_default();
    let request = GetStatusRequest { handoff_id, view: View::Full.into(), wait: None };
    let mut handoff = client.get_status(request).await?.handoff.unwrap_or_default();
    let schema = std::env::var_os("BATON_SCHEMA_FILE").map(|path| files::read(path.as_ref()));
    Ok(Delivery {
        envelope: handoff.envelope.take().map(|it| *it),
        handoff: Some(handoff),
        bundled_output_schema_json: schema.transpose()?.unwrap_or_default(),
        ..Default::default()
    })
}

#[derive(Args)]
pub struct Release {
    /// Keep the work from the queue until its `children` have ended, an `approval` is decided, or its sender has given an `answer` to a child's question
    #[arg(long, value_name = "WHAT", value_parser = word::<WaitFor>)]
    wait_for: Option<WaitFor>,
    /// For a provider's limit: give this agent no work for this long, such as `30s`
    #[arg(long, value_name = "TIME", conflicts_with = "wait_for")]
    after: Option<Period>,
    /// With --after: put off only this work, and let the agent go on with the rest
    #[arg(long, requires = "after")]
    only_this_work: bool,
    /// Where the next holder can resume
    #[arg(long, value_name = "JSON")]
    checkpoint: Option<String>,
    /// Why
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    connection: Connection,
}

impl Release {
    pub async fn run(self) -> Result<()> {
        let checkpoint_json = checkpoint(self.checkpoint)?;
        let request = ReleaseHandoffRequest {
            checkpoint_json,
            wait_for: self.wait_for.unwrap_or_default().into(),
            retry_after: self.after.map(|after| duration(millis(after))),
            only_this_work: self.only_this_work,
            note: self.note,
            ..Default::default()
        };
        self.connection.client()?.release_handoff(request).await.map(drop).map_err(outside_work)
    }
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("route").args(["to", "capabilities"]).required(true).multiple(true))]
pub struct Transfer {
    /// The next holder
    #[arg(long, value_name = "AGENT")]
    to: Option<String>,
    /// Something that the next holder must be able to do; may be repeated
    #[arg(long = "capability", value_name = "NAME")]
    capabilities: Vec<String>,
    /// What has been done, for the lineage
    #[arg(long, value_name = "TEXT")]
    summary: Option<String>,
    /// Why the work is passed on
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Replaces the packet's `state`
    #[arg(long, value_name = "JSON")]
    state: Option<String>,
    /// Replaces the payload
    #[arg(long, value_name = "JSON")]
    payload: Option<String>,
    /// Narrows the allowed tools to these; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// Where the next holder can resume
    #[arg(long, value_name = "JSON")]
    checkpoint: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Transfer {
    pub async fn run(self) -> Result<()> {
        let state = |text: String| {
            packet::read_message(
                &packet::parse(&text).map_err(|error| error.within("--state"))?,
                "--state",
            )
        };
        let transfer = v1::Transfer {
            summary: self.summary.unwrap_or_default(),
            reason: self.reason.unwrap_or_default(),
            state: self.state.map(state).transpose()?,
            payload_json: self.payload.unwrap_or_default(),
        };
        let allowed_tools = if_any(self.tools);
        let request = TransferHandoffRequest {
            routes: Route::if_given(self.to, self.capabilities).into_iter().collect(),
            transfer: Some(transfer),
            policy: Some(Policy { allowed_tools, ..Policy::default() }),
            checkpoint_json: checkpoint(self.checkpoint)?,
            ..Default::default()
        };
        self.connection.client()?.transfer_handoff(request).await.map(drop).map_err(outside_work)
    }
}

/// A short request about the task that this command holds is a transfer. Gives the handoff's id if so.
pub async fn transfer_if_held(
    client: &Client,
    send: &SendHandoffRequest,
) -> Result<Option<String>> {
    let Ok(handoff_id) = std::env::var("BATON_HANDOFF_ID") else { return Ok(None) };
    let held = client
        .get_status(GetStatusRequest { handoff_id, ..Default::default() })
        .await?
        .handoff
        .unwrap_or_default();
    let envelope = send.envelope();
    if held.task_id.is_empty()
        || held.task_id != envelope.task().id
        || !["", &held.agent].contains(&send.expected_sender.as_str())
    {
        return Ok(None);
    }
    client.transfer_handoff(packet::as_transfer(send)?).await.map(|_| Some(held.id))
}

#[derive(Args)]
pub struct Authorize {
    /// The tool's name
    tool: String,
    /// The call's arguments
    #[arg(value_name = "JSON", default_value = "", hide_default_value = true)]
    arguments: String,
    /// Names this one call, so that asking again counts it only once [default: a new id]
    #[arg(long, value_name = "ID", default_value = "", hide_default_value = true)]
    call_id: String,
    /// Print the response as ProtoJSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Authorize {
    pub async fn run(self) -> Result<Exit> {
        let request = AuthorizeToolCallRequest {
            tool: self.tool,
            arguments_json: self.arguments,
            call_id: self.call_id,
            ..Default::default()
        };
        let response = self.connection.client()?.authorize_tool_call(request).await?;
        if self.json { print_json(&response) } else { print(response.decision().word()) }?;
        if !response.message.is_empty() {
            say(&response.message);
        }
        Ok(Exit::done_if(response.decision() == ToolDecision::Allow))
    }
}

fn checkpoint(given: Option<String>) -> Result<String> {
    let value = given.as_deref().map(packet::parse).transpose();
    let value = value.map_err(|error| {
        error.within("the checkpoint is not JSON (for text, use `baton checkpoint --text`)")
    })?;
    Ok(value.map(|value| value.to_string()).unwrap_or_default())
}

pub fn outside_work(error: Error) -> Error {
    if error.reason() == ErrorReason::InvalidRequest
        && error.fields().any(|(path, _)| path == "lease_token")
    {
        return Error::invalid(
            "",
            "BATON_TOKEN is no lease token: this is for a command that `baton work` runs",
        );
    }
    error
}

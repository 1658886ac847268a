//! What a command under `baton work` can call. Its `BATON_TOKEN` is the lease.

use clap::Args;

use super::{connection::Connection, files};
use crate::{
    error::{Error, Result},
    json::Json,
    packet,
    proto::v1::{result_packet::Output, submit_result_request::Submission, *},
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
        let request = SubmitResultRequest {
            submission: Some(Submission::Result(result)),
            checkpoint_json: checkpoint(self.checkpoint)?,
            ..Default::default()
        };
        self.connection.client()?.submit_result(request).await.map(drop).map_err(outside_work)
    }
}

#[derive(Args)]
pub struct Release {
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
        let request =
            ReleaseHandoffRequest { checkpoint_json, note: self.note, ..Default::default() };
        self.connection.client()?.release_handoff(request).await.map(drop).map_err(outside_work)
    }
}

fn checkpoint(given: Option<String>) -> Result<String> {
    let value = given.as_deref().map(packet::parse).transpose();
    let value = value.map_err(|error| {
        error.within("the checkpoint is not JSON (for text, use `baton checkpoint --text`)")
    })?;
    Ok(value.map(|value| value.to_string()).unwrap_or_default())
}

fn outside_work(error: Error) -> Error {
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

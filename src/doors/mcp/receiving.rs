//! The tools with which an assistant does work for others.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{Arguments, Backend, digest_of, json_text, wait_of};
use crate::{
    contract::{
        error::{Error, Result},
        json::Json,
        packet::{self, a2a::exact_text, prompt},
        proto::{
            Word,
            time::duration,
            v1::{result_packet::Output, submit_result_request::Submission, *},
        },
    },
    doors::ingress::json_views,
};

/// Takes the next task that was handed to you. Gives its `work_id`, which is null if there is no work,
/// and then the task. Do it, and call `submit`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TakeWork {
    /// How long to wait for work: 10 if unset, and at most 50.
    wait_seconds: Option<u32>,
    /// How long the work stays yours without a `report`: 15 if unset.
    lease_minutes: Option<u32>,
    /// Any new word. If the reply is lost, a call with the same one gives the same work.
    key: Option<String>,
}

impl Arguments for TakeWork {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let request = ReceiveHandoffRequest {
            wait: wait_of(self.wait_seconds, 10),
            accept: true,
            request_id: self.key.unwrap_or_default(),
            lease_period: Some(duration(i64::from(self.lease_minutes.unwrap_or(15)) * 60_000)),
            ..Default::default()
        };
        let Some(delivery) = backend.receive_handoff(request).await?.delivery else {
            return Ok(vec![Json::object([("work_id", Json::Null)]).to_string()]);
        };
        let ids = [
            ("work_id", Json::String(backend.work_id(&delivery).await)),
            ("handoff_id", delivery.handoff().id.as_str().into()),
        ];
        Ok(vec![Json::object(ids).to_string(), prompt::render_delivery(&delivery, None)?])
    }
}

/// Says how far your work is, and keeps it yours. If `stop` is true, the task was called off.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {
    work_id: String,
    /// What is going on, for the sender.
    note: Option<String>,
    /// How much is done, from 0 to 1.
    fraction: Option<f64>,
    /// What someone would need to go on from here, should you be cut off.
    checkpoint: Option<Value>,
}

impl Arguments for Report {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let checkpoint_json = self
            .checkpoint
            .map(|value| exact_text(&value, "checkpoint"))
            .transpose()?
            .unwrap_or_default();
        let reporting = async {
            let (lease_token, note) =
                (backend.lease_token(&self.work_id).await?, self.note.unwrap_or_default());
            backend
                .report_progress(ReportProgressRequest {
                    lease_token,
                    note,
                    fraction: self.fraction,
                    checkpoint_json,
                    ..Default::default()
                })
                .await
        };
        let stop = match reporting.await {
            Err(error) if error.reason() == ErrorReason::LeaseLost => true,
            response => response?.stop,
        };
        Ok(vec![Json::object([("stop", Json::Bool(stop))]).to_string()])
    }
}

#[derive(Deserialize, JsonSchema, Default, PartialEq)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Status {
    #[default]
    Completed,
    Partial,
    NeedsInput,
    Failed,
}

/// Gives the result of work that you took. If it does not fit the task's contract, the error says what to
/// repair: then submit again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Submit {
    work_id: String,
    /// What the task asks for: JSON, or text.
    output: Option<Value>,
    /// How the work went.
    #[serde(default)]
    status: Status,
    /// The outcome in a few sentences. With `needs_input` it is your question, and with `failed` the cause.
    summary: Option<String>,
}

impl Arguments for Submit {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let (output, lease_token) =
            (json_text(self.output, "output")?, backend.lease_token(&self.work_id).await?);
        let status = match self.status {
            Status::Completed => ResultStatus::Completed,
            Status::Partial => ResultStatus::Partial,
            Status::NeedsInput => ResultStatus::NeedsInput,
            Status::Failed => ResultStatus::Failed,
        };
        let submission = match self.summary {
            _ if packet::signed::is_signed_result(&output) => Submission::RawText(output),
            // The prompt tells of ways to ask or decline in the text itself.
            None if self.status == Status::Completed => Submission::RawText(output),
            summary => Submission::Result(ResultPacket {
                status: status.into(),
                output: (!output.is_empty()).then_some(Output::OutputText(output)),
                summary: summary.unwrap_or_default(),
                ..Default::default()
            }),
        };
        let request = SubmitResultRequest { submission: Some(submission), ..Default::default() };
        let request =
            SubmitResultRequest { lease_token, request_id: digest_of(&request), ..request };
        let response = backend.submit_result(request).await?;
        let state = response.state();
        if state != HandoffState::Working {
            backend.note_end(&self.work_id).await;
        }
        match response.refusal {
            None => {
                let mut status = Json::object([("status", Json::String(state.word()))]);
                json_views::note_unchecked(&mut status, &response.warnings);
                Ok(vec![status.to_string()])
            }
            Some(refusal) if state == HandoffState::Working => {
                Err(Error::invalid("", refusal.repair_text))
            }
            Some(refusal) => Err(Error::new(
                ErrorReason::LeaseLost,
                format!(
                    "no repair is left, and the work is no longer yours. {}",
                    refusal.repair_text
                ),
            )),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
enum Awaited {
    Children,
    Answer,
}

/// Gives work that you took back for now, without failing it. It comes again from `take_work`, with
/// your last checkpoint, and `hand_off` with the same `key` then gives you the same tasks.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Release {
    work_id: String,
    /// Until the tasks that you handed off for it have ended (`children`), or until your own sender has
    /// answered a question of theirs that you cannot (`answer`).
    wait_for: Option<Awaited>,
    /// In place of `wait_for`: for this long, as when a service has told you to slow down.
    after_seconds: Option<u32>,
}

impl Arguments for Release {
    async fn run(self, backend: &Backend) -> Result<Vec<String>> {
        let wait_for = match self.wait_for {
            None => WaitFor::Unspecified,
            Some(Awaited::Children) => WaitFor::Children,
            Some(Awaited::Answer) => WaitFor::Answer,
        };
        let request = ReleaseHandoffRequest {
            lease_token: backend.lease_token(&self.work_id).await?,
            wait_for: wait_for.into(),
            request_id: "mcp".into(),
            retry_after: self.after_seconds.map(|seconds| duration(i64::from(seconds) * 1000)),
            ..Default::default()
        };
        let state = backend.release_handoff(request).await?.state();
        backend.note_end(&self.work_id).await;
        Ok(vec![Json::object([("status", Json::String(state.word()))]).to_string()])
    }
}

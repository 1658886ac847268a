//! `baton status` and `baton answer`.

use super::attachments;
use std::path::PathBuf;

use clap::Args;

use super::{
    connection::Connection,
    files,
    output::{print_json, print_table},
    send::UserToken,
    show,
};
use crate::contract::{
    error::Result,
    limits::millis,
    period::Period,
    proto::{time::duration, v1::*},
};

#[derive(Args)]
pub struct Status {
    /// The handoff
    id: String,
    /// Print the GetStatus response as ProtoJSON
    #[arg(long)]
    json: bool,
    /// With --json: add the envelope, and the raw text of the result
    #[arg(long, requires = "json")]
    full: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let view = if self.full { View::Full } else { View::Unspecified };
        let request = GetStatusRequest { handoff_id: self.id, view: view.into(), wait: None };
        let response = self.connection.client()?.get_status(request).await?;
        if self.json {
            print_json(&response)
        } else {
            print_table(show::facts(&response.handoff.unwrap_or_default()))
        }
    }
}

#[derive(Args)]
pub struct Answer {
    /// The handoff
    id: String,
    /// The answer [default: stdin]
    text: Option<String>,
    /// A file that is part of the answer; may be repeated
    #[arg(long = "file", value_name = "PATH", conflicts_with = "accept_draft")]
    attachments: Vec<PathBuf>,
    /// Take the draft as the result, in place of answering
    #[arg(long, conflicts_with = "text")]
    accept_draft: bool,
    /// The question that is answered [default: the open one]
    #[arg(long, value_name = "N")]
    question: Option<u32>,
    /// Move the deadline to this long from now
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    #[command(flatten)]
    user_token: UserToken,
    #[command(flatten)]
    connection: Connection,
}

impl Answer {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let status = GetStatusRequest { handoff_id: self.id.clone(), ..Default::default() };
        let open_question =
            client.get_status(status).await?.handoff.unwrap_or_default().open_question;
        let user_token = self.user_token.read()?.unwrap_or_default();
        let needs_no_text = self.accept_draft
            || (self.text.is_none() && !(user_token.is_empty() && self.attachments.is_empty()));
        let text = if needs_no_text { String::new() } else { files::text_or_stdin(self.text)? };
        let files = attachments::upload_all(&client, &self.attachments).await?;
        let request = ProvideInputRequest {
            handoff_id: self.id,
            // With no question open, the server says what state the handoff is in.
            question_number: self.question.unwrap_or(open_question.max(1)),
            parts: Some(text)
                .filter(|text| !text.trim().is_empty())
                .map(Part::text)
                .into_iter()
                .chain(files.into_iter().map(Part::from))
                .collect(),
            accept_draft: self.accept_draft,
            user_token,
            timeout: self.timeout.map(|timeout| duration(millis(timeout))),
            ..Default::default()
        };
        client.provide_input(request).await.map(drop)
    }
}

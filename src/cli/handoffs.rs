//! Commands on handoffs that exist: `status`, `list`, `cancel`, `answer`, `redrive` and `dismiss`.

use super::attachments;
use std::path::PathBuf;

use clap::Args;

use super::{
    arguments::{label, word},
    connection::Connection,
    files,
    output::{print, print_json, print_list, print_table, say, time},
    send::UserToken,
    show,
};
use crate::contract::{
    error::Result,
    limits::millis,
    period::Period,
    proto::{Word, time::duration, v1::*},
};

#[derive(Args)]
pub struct Status {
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
pub struct List {
    /// Only in this state, such as `working`; may be repeated
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = word::<HandoffState>)]
    states: Vec<HandoffState>,
    /// Only those sent by, addressed to or held by this agent
    #[arg(long)]
    agent: Option<String>,
    /// Only the children of this handoff
    #[arg(long, value_name = "ID")]
    parent: Option<String>,
    /// Only in this conversation
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
    /// Only with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Only the one with this idempotency key
    #[arg(long)]
    key: Option<String>,
    /// Only failed ones that were neither redriven nor dismissed
    #[arg(long)]
    dead_letters: bool,
    /// At most this many
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    limit: u32,
    /// Print ProtoJSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl List {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        let filter = ListHandoffsRequest {
            states: self.states.into_iter().map(i32::from).collect(),
            agent: self.agent.unwrap_or_default(),
            conversation_id: self.conversation.unwrap_or_default(),
            labels: self.labels.into_iter().collect(),
            idempotency_key: self.key.unwrap_or_default(),
            dead_letters: self.dead_letters,
            parent_id: self.parent.unwrap_or_default(),
            ..Default::default()
        };
        let mut all = ListHandoffsResponse::default();
        while let page_size @ 1.. = self.limit.saturating_sub(all.handoffs.len() as u32) {
            let request = ListHandoffsRequest {
                page_size,
                page_token: all.next_page_token,
                ..filter.clone()
            };
            let mut page = client.list_handoffs(request).await?;
            all.handoffs.append(&mut page.handoffs);
            all.next_page_token = page.next_page_token;
            if all.next_page_token.is_empty() {
                break;
            }
        }
        let row = |h: &Handoff| {
            [
                h.id.clone(),
                h.state().word(),
                h.sender.clone(),
                h.agent.clone(),
                time(h.create_time),
                h.title.clone(),
            ]
        };
        print_list(
            self.json,
            &all,
            ["ID", "STATE", "FROM", "TO", "SENT", "TASK"],
            all.handoffs.iter().map(row),
        )?;
        if !all.next_page_token.is_empty() {
            say("There are more: raise --limit.");
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Note {
    id: String,
    /// Why
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
    #[command(flatten)]
    connection: Connection,
}

impl Note {
    pub async fn cancel(self) -> Result<()> {
        let request =
            CancelHandoffRequest { handoff_id: self.id, note: self.note, ..Default::default() };
        self.connection.client()?.cancel_handoff(request).await.map(drop)
    }

    pub async fn dismiss(self) -> Result<()> {
        let request =
            DismissHandoffRequest { handoff_id: self.id, note: self.note, ..Default::default() };
        self.connection.client()?.dismiss_handoff(request).await.map(drop)
    }
}

#[derive(Args)]
pub struct Answer {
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

#[derive(Args)]
pub struct Redrive {
    id: String,
    /// Start anew, with none of the finished work
    #[arg(long)]
    fresh: bool,
    /// Another receiver
    #[arg(long, value_name = "AGENT")]
    to: Option<String>,
    /// The time allowed, such as `90s` or `2h`
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    #[command(flatten)]
    user_token: UserToken,
    #[command(flatten)]
    connection: Connection,
}

impl Redrive {
    pub async fn run(self) -> Result<()> {
        let request = RedriveHandoffRequest {
            handoff_id: self.id,
            route: self.to.map(Route::to),
            fresh: self.fresh,
            user_token: self.user_token.read()?.unwrap_or_default(),
            timeout: self.timeout.map(|timeout| duration(millis(timeout))),
            ..Default::default()
        };
        print(
            self.connection
                .client()?
                .redrive_handoff(request)
                .await?
                .handoff
                .unwrap_or_default()
                .id,
        )
    }
}

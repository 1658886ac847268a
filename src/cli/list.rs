//! `baton list`, and the filters that bulk actions share with it.

use clap::Args;
use prost_types::Timestamp;

use super::{
    arguments::past_moment,
    connection::Connection,
    output::{print_columns, print_json, say, time},
};
use crate::contract::{
    arguments::{label, word},
    error::Result,
    proto::{Word, v1::*},
};

#[derive(Args)]
pub struct Filters {
    /// Only with all these whole words and numbers in the goal, a label's value, the task id, the key or the conversation
    #[arg(long, value_name = "TEXT", value_parser = given)]
    search: Option<String>,
    /// Only in this state, such as `working`; may be repeated
    #[arg(long = "state", value_name = "STATE", value_delimiter = ',', value_parser = word::<HandoffState>)]
    states: Vec<HandoffState>,
    /// Only those sent by, addressed to or held by this agent
    #[arg(long, value_parser = given)]
    agent: Option<String>,
    /// Only the children of this handoff
    #[arg(long, value_name = "ID", value_parser = given)]
    parent: Option<String>,
    /// Only in this conversation
    #[arg(long, value_name = "ID", value_parser = given)]
    conversation: Option<String>,
    /// Only with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Only the one with this idempotency key
    #[arg(long, value_parser = given)]
    key: Option<String>,
    /// Only failed ones that were neither redriven nor dismissed
    #[arg(long)]
    dead_letters: bool,
    /// Only those sent by this agent
    #[arg(long, value_name = "AGENT", value_parser = given)]
    sender: Option<String>,
    /// Only with this task id
    #[arg(long, value_name = "ID", value_parser = given)]
    task: Option<String>,
    /// Only of this task type
    #[arg(long, value_name = "TYPE", value_parser = given)]
    task_type: Option<String>,
    /// Only those that ended with this code, such as `command_failed` or `lease_lost`
    #[arg(long, value_name = "CODE", value_parser = given)]
    failure_code: Option<String>,
    /// Only those that this build holds, or held last
    #[arg(long, value_name = "NAME", value_parser = given)]
    build: Option<String>,
    /// Only those sent since a time, such as `2027-03-01T09:00Z`, or since that long ago, such as `2h`
    #[arg(long, value_name = "TIME", value_parser = past_moment)]
    since: Option<Timestamp>,
    /// Only those sent before a time, given in the same way
    #[arg(long, value_name = "TIME", value_parser = past_moment)]
    until: Option<Timestamp>,
}

/// A shell variable that is not set must not widen a filter.
fn given(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty") } else { Ok(text.to_owned()) }
}

impl Filters {
    pub fn request(self) -> ListHandoffsRequest {
        ListHandoffsRequest {
            search: self.search.unwrap_or_default(),
            states: self.states.into_iter().map(i32::from).collect(),
            agent: self.agent.unwrap_or_default(),
            conversation_id: self.conversation.unwrap_or_default(),
            labels: self.labels.into_iter().collect(),
            idempotency_key: self.key.unwrap_or_default(),
            dead_letters: self.dead_letters,
            parent_id: self.parent.unwrap_or_default(),
            sender: self.sender.unwrap_or_default(),
            task_id: self.task.unwrap_or_default(),
            task_type: self.task_type.unwrap_or_default(),
            failure_code: self.failure_code.unwrap_or_default(),
            build: self.build.unwrap_or_default(),
            since: self.since,
            until: self.until,
            ..Default::default()
        }
    }
}

#[derive(Args)]
pub struct List {
    #[command(flatten)]
    filters: Filters,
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
        let filter = self.filters.request();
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
        if self.json {
            print_json(&all)?
        } else {
            print_handoffs(&all.handoffs)?
        }
        if !all.next_page_token.is_empty() {
            say("There are more: raise --limit.");
        }
        Ok(())
    }
}

/// The columns for builds, instances and failures are there only if a row has one.
pub fn print_handoffs(handoffs: &[Handoff]) -> Result<()> {
    type Column = (&'static str, bool, fn(&Handoff) -> String);
    let columns: [Column; 9] = [
        ("ID", true, |it| it.id.clone()),
        ("STATE", true, |it| it.state().word()),
        ("FROM", true, |it| it.sender.clone()),
        ("TO", true, |it| it.agent.clone()),
        ("SENT", true, |it| time(it.create_time)),
        ("BUILD", false, |it| it.build.clone()),
        ("INSTANCE", false, |it| it.instance.clone()),
        ("FAILURE", false, |it| it.failure_code.clone()),
        ("TASK", true, |it| it.title.clone()),
    ];
    let is_shown =
        |(_, is_fixed, cell): &Column| *is_fixed || handoffs.iter().any(|it| !cell(it).is_empty());
    let columns: Vec<_> = columns.into_iter().filter(is_shown).collect();
    let heading = columns.iter().map(|(title, ..)| (*title).to_owned()).collect();
    let rows = handoffs.iter().map(|it| columns.iter().map(|(.., cell)| cell(it)).collect());
    print_columns([heading].into_iter().chain(rows).collect())
}

//! `baton send` and `baton wait`.

use std::path::{Path, PathBuf};

use super::attachments::{self, Place};
use clap::Args;

use super::{
    Exit,
    connection::Connection,
    files, holder,
    offline::{read_packet, warn},
    output::{print, say},
    show,
    usage::millionths,
};
use crate::{
    client::Client,
    contract::{
        arguments::{label, moment, word},
        error::{Error, Result},
        files::References,
        limits::millis,
        packet::{self, Form},
        period::Period,
        proto::{
            time::duration,
            v1::{result_packet::Output, task::Due, *},
        },
    },
};

#[derive(Args)]
#[command(group = clap::ArgGroup::new("what").args(["file", "goal", "payload"]).required(true).multiple(true))]
pub struct Send {
    /// A packet, or `-` for stdin
    file: Option<PathBuf>,
    /// The receiver, in place of any that the packet names
    #[arg(long, value_name = "AGENT")]
    to: Option<String>,
    /// Send to any agent that can do this, in place of the packet's route; may be repeated
    #[arg(long = "capability", value_name = "NAME")]
    capabilities: Vec<String>,
    /// A tool that the receiver may call, in place of the packet's list; may be repeated
    #[arg(long = "tool", value_name = "NAME")]
    tools: Vec<String>,
    /// An agent that must approve the result
    #[arg(long, value_name = "AGENT")]
    reviewer: Option<String>,
    #[command(flatten)]
    user_token: UserToken,
    #[command(flatten)]
    signing: super::signing::Signing,
    /// What is to be done, in place of a packet or of its goal
    #[arg(long, value_name = "TEXT")]
    goal: Option<String>,
    /// The receiver's input
    #[arg(long, value_name = "JSON")]
    payload: Option<String>,
    /// A file to hand over with the task; may be repeated
    #[arg(long = "file", value_name = "PATH")]
    attachments: Vec<PathBuf>,
    /// A JSON Schema that the output must fit: a file, or a named schema such as `report@1`
    #[arg(long, value_name = "SCHEMA")]
    schema: Option<PathBuf>,
    /// Mend an output that misses the schema only by quotes, letter case or a key's separators
    #[arg(long)]
    align: bool,
    /// The idempotency key: a second send with it gets the first handoff
    #[arg(long)]
    key: Option<String>,
    /// Start it no sooner than this long from now, such as `1h`
    #[arg(long, value_name = "TIME")]
    delay: Option<Period>,
    /// Start it no sooner than this, such as `2027-03-01T09:00+01:00`
    #[arg(long, value_name = "TIME", value_parser = moment, conflicts_with = "delay")]
    at: Option<prost_types::Timestamp>,
    /// The time allowed from its start, such as `90s` or `2h`
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    /// The most that the work and its children may cost, in millionths: 2500000 is 2.50
    #[arg(long, value_name = "N", value_parser = millionths)]
    max_cost: Option<u64>,
    /// low, normal, high or critical
    #[arg(long, value_parser = word::<Priority>)]
    priority: Option<Priority>,
    /// Whom the work is for, such as a tenant. A sender's keys take turns
    #[arg(long, value_name = "KEY")]
    fairness_key: Option<String>,
    /// May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Wait for the end or a question, and print the result packet in place of the id
    #[arg(long)]
    wait: bool,
    /// Wait, and print only the output
    #[arg(long)]
    output: bool,
    /// Wait, and put the result's files in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl Send {
    pub async fn run(self) -> Result<Exit> {
        let read = |path: &PathBuf| read_packet(files::read_json(path)?, path);
        let (form, request) = self.file.as_ref().map(read).transpose()?.unzip();
        let (mut request, client) =
            (self.with_flags(request.unwrap_or_default())?, self.connection.client()?);
        for file in attachments::upload_all(&client, &self.attachments).await? {
            request.envelope_mut().state_mut().artifacts.push(file.into());
        }
        let in_its_terms =
            |error: Error| form.into_iter().fold(error, |error, form| form.in_its_terms(error));
        if form == Some(Form::ShortRequest)
            && let Some(id) =
                holder::transfer_if_held(&client, &request).await.map_err(in_its_terms)?
        {
            return print(id).map(|()| Exit::Done);
        }
        if let Some(signer) = self.signing.signer()? {
            request = signer.send(request)?;
        }
        let mut response = client.send_handoff(request).await.map_err(in_its_terms)?;
        response.warnings.retain(|warning| form.is_some() || warning.is_about_signature());
        warn(form.unwrap_or(Form::Baton), &response.warnings);
        let id = response.handoff.unwrap_or_default().id;
        if response.is_repeat {
            say(format!(
                "This packet was sent before, as {id}. For a new handoff, give it another packet_id or --key."
            ));
        }
        if !(self.wait || self.output || self.save.is_some()) {
            return print(id).map(|()| Exit::Done);
        }
        say(format!("waiting for {id}"));
        let handoff = client.wait_until_ready(&id).await?;
        save_files(&client, &handoff, self.save.as_deref()).await?;
        print_result(&handoff, self.output)
    }

    fn with_flags(&self, mut request: SendHandoffRequest) -> Result<SendHandoffRequest> {
        replace(&mut request.user_token, &self.user_token.read()?);
        replace(&mut request.idempotency_key, &self.key);
        let variable = |name| std::env::var(name).unwrap_or_default();
        request.inherit_trace(&variable("TRACEPARENT"), &variable("TRACESTATE"));
        let envelope = request.envelope_mut();
        replace(&mut envelope.payload_json, &self.payload);
        envelope.readdress(self.to.clone(), self.capabilities.clone());
        if !self.tools.is_empty() {
            envelope.policy_mut().allowed_tools = Some(StringList { values: self.tools.clone() });
        }
        if let Some(agent) = &self.reviewer {
            envelope.return_contract_mut().reviewer = Some(Route::to(agent));
        }
        if let Some(goal) = &self.goal {
            envelope.task_mut().goal.clone_from(goal);
        }
        if self.delay.is_some() || self.at.is_some() {
            let task = envelope.task_mut();
            (task.delay, task.earliest_start) =
                (self.delay.map(|delay| duration(millis(delay))), self.at);
        }
        if let Some(timeout) = self.timeout {
            envelope.task_mut().due = Some(Due::Timeout(duration(millis(timeout))));
        }
        if let Some(path) = &self.schema {
            envelope.return_contract_mut().output_schema_json = files::read_schema(path)?;
        }
        if self.max_cost.is_some() {
            envelope.budget_mut().max_cost = self.max_cost;
        }
        if self.align {
            envelope.return_contract_mut().align = true;
        }
        if let Some(priority) = self.priority {
            envelope.metadata_mut().set_priority(priority);
        }
        if let Some(key) = &self.fairness_key {
            envelope.metadata_mut().fairness_key.clone_from(key);
        }
        for (key, value) in &self.labels {
            envelope.metadata_mut().labels.insert(key.clone(), value.clone());
        }
        Ok(request)
    }
}

#[derive(Args)]
pub struct UserToken {
    /// A file, or `-` for stdin, with the token of the person on whose behalf the work is done
    #[arg(long, value_name = "FILE")]
    user_token_file: Option<PathBuf>,
}

impl UserToken {
    pub fn read(&self) -> Result<Option<String>> {
        let read = |path| match files::read(path)?.trim() {
            "" => Err(Error::invalid("--user-token-file", "is empty")),
            token => Ok(token.to_owned()),
        };
        self.user_token_file.as_deref().map(read).transpose()
    }
}

fn replace(field: &mut String, given: &Option<String>) {
    if let Some(given) = given {
        field.clone_from(given);
    }
}

#[derive(Args)]
pub struct Wait {
    /// With several, the first that is ready is printed
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Print only the output
    #[arg(long)]
    output: bool,
    /// Put the result's files in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

impl Wait {
    pub async fn run(self) -> Result<Exit> {
        let client = self.connection.client()?;
        loop {
            let call = |wait| {
                client.wait_for_handoffs(WaitForHandoffsRequest {
                    handoff_ids: self.ids.clone(),
                    wait,
                })
            };
            if let Some(handoff) = client.waiting(call).await?.handoffs.first() {
                save_files(&client, handoff, self.save.as_deref()).await?;
                return print_result(handoff, self.output);
            }
        }
    }
}

async fn save_files(client: &Client, handoff: &Handoff, folder: Option<&Path>) -> Result<()> {
    // A script that reads the folder must not take a draft's files for the result's.
    let has_result = matches!(handoff.state(), HandoffState::Completed | HandoffState::Partial);
    let Some((folder, result)) = folder.zip(handoff.result.as_ref()).filter(|_| has_result) else {
        return Ok(());
    };
    for file in References::default().result(result).files() {
        let path = attachments::save(client, &file, &handoff.id, folder, Place::Personal).await?;
        say(format!("saved {}", path.display()));
    }
    Ok(())
}

fn print_result(handoff: &Handoff, only_output: bool) -> Result<Exit> {
    let is_completed = handoff.state() == HandoffState::Completed;
    let result = packet::result_of(handoff);
    match &result.output {
        _ if !only_output => print(format!("{:#}", packet::write_result(&result)?))?,
        // A script that reads only the output must not take a draft for the answer.
        Some(Output::OutputJson(text) | Output::OutputText(text)) if is_completed => print(text)?,
        _ => {}
    }
    if !is_completed {
        say(show::outcome(handoff));
    }
    Ok(Exit::done_if(is_completed))
}

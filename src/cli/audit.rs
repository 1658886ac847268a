//! `baton audit`.

use std::{
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    pin::pin,
};

use clap::{Args, Subcommand};
use futures_util::TryStreamExt;
use prost::Name;
use prost_reflect::DynamicMessage;
use serde_json::Value;

use super::{
    connection::Connection,
    files,
    output::{print, print_json},
};
use crate::{
    contract::{
        arguments::label,
        error::{Error, Result},
        proto::v1::{audit_entry::Entry, *},
        reflection::{descriptor, dynamic},
    },
    domain::audit::{AgentKeys, Sealed, Verifier},
};

/// Beside a sealed event, a line has the same event in ProtoJSON, for people and for `jq`.
const READABLE: &str = "readable";

#[derive(Args)]
pub struct Audit {
    #[command(subcommand)]
    command: AuditCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum AuditCommand {
    /// Print the namespace's logs as lines of JSON
    Export {
        /// Only this handoff and its descendants
        id: Option<String>,
    },
    /// Verify an export, offline
    Verify {
        /// An export, or `-` for stdin
        #[arg(default_value = "-")]
        file: PathBuf,
        /// Trust only these keys, as `baton audit keys` printed them
        #[arg(long, value_name = "FILE", required_unless_present = "any_signer")]
        keys: Option<PathBuf>,
        /// Check only that the export is intact, whoever signed it
        #[arg(long, conflicts_with = "keys")]
        any_signer: bool,
        /// Also check agents' sends and results. Each line has an agent's name and one of its public keys
        #[arg(long, value_name = "FILE")]
        agent_keys: Option<PathBuf>,
        /// Let those agents have sends and results that they did not sign
        #[arg(long, requires = "agent_keys")]
        allow_unsigned: bool,
    },
    /// Print the server's public keys
    Keys,
    /// Erase the content of ended handoffs, with their descendants and redrives
    Erase {
        #[arg(required_unless_present = "labels", conflicts_with = "labels")]
        id: Option<String>,
        /// Those with this label; may be repeated
        #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
        labels: Vec<(String, String)>,
    },
}

impl Audit {
    pub async fn run(self) -> Result<()> {
        match self.command {
            AuditCommand::Verify { file, keys, agent_keys, allow_unsigned, .. } => {
                let read = |path: PathBuf| {
                    AgentKeys::read(&files::read(&path)?, allow_unsigned)
                        .map_err(|error| error.within(files::name(&path)))
                };
                verify(&file, keys.as_deref(), agent_keys.map(read).transpose()?)
            }
            AuditCommand::Keys => print_json(
                &self.connection.client()?.list_public_keys(ListPublicKeysRequest {}).await?,
            ),
            AuditCommand::Export { id } => {
                let request = ExportAuditRequest { handoff_id: id.unwrap_or_default() };
                let mut entries = pin!(self.connection.client()?.export_audit(request).await?);
                while let Some(entry) = entries.try_next().await? {
                    let mut line = as_json(&entry)?;
                    if let Some((members, event)) = line.as_object_mut().zip(readable(&entry)) {
                        members.insert(READABLE.into(), as_json(&event)?);
                    }
                    print(line)?;
                }
                Ok(())
            }
            AuditCommand::Erase { id, labels } => {
                let request = EraseHandoffsRequest {
                    handoff_id: id.unwrap_or_default(),
                    labels: labels.into_iter().collect(),
                };
                let EraseHandoffsResponse { erased, still_live, has_copy_left } =
                    self.connection.client()?.erase_handoffs(request).await?;
                print(format!("erased {erased}"))?;
                match still_live {
                    0 if has_copy_left => Err(Error::new(
                        ErrorReason::WrongState,
                        "a copy is left for now, since a backup is reading it or the file store is down: the \
                         server removes it when it can, and erasing again shows whether it has",
                    )),
                    0 => Ok(()),
                    _ => Err(Error::new(
                        ErrorReason::WrongState,
                        format!("{still_live} more have not ended: cancel them, and erase again"),
                    )),
                }
            }
        }
    }
}

fn as_json(message: &impl Name) -> Result<Value> {
    serde_json::to_value(dynamic(message)?).map_err(Error::internal)
}

fn from_json<M: Name + Default>(json: Value) -> Result<M> {
    let message = DynamicMessage::deserialize(descriptor::<M>()?, json)
        .map_err(|error| Error::invalid("", error))?;
    message.transcode_to().map_err(Error::internal)
}

fn readable(entry: &AuditEntry) -> Option<HandoffEvent> {
    let Some(Entry::Event(event)) = &entry.entry else { return None };
    Sealed::from(event.clone()).open().ok()
}

fn verify(path: &Path, keys: Option<&Path>, mut agents: Option<AgentKeys>) -> Result<()> {
    let read_keys = |path| {
        let json =
            serde_json::from_str(&files::read(path)?).map_err(|error| Error::invalid("", error));
        json.and_then(from_json)
            .map(|list: ListPublicKeysResponse| list.keys)
            .map_err(|error| error.within(files::name(path)))
    };
    let mut verifier = Verifier::new(keys.map(read_keys).transpose()?);
    let failure = |cause: &dyn std::fmt::Display| {
        Error::local(format!("{} does not verify", files::name(path)), cause)
    };
    for (index, line) in BufReader::new(files::open_text(path)?).lines().enumerate() {
        let taken = line
            .map_err(|error| Error::invalid("", error))
            .and_then(|line| take_line(&mut verifier, agents.as_mut(), &line));
        taken.map_err(|error| failure(&error.within(format!("line {}", index + 1))))?;
    }
    let summary = verifier.finish().map_err(|cause| failure(&cause))?;
    agents.iter().try_for_each(AgentKeys::finish).map_err(|error| failure(&error))?;
    let verdict = match keys {
        Some(_) => "verified".to_owned(),
        None => format!("intact, but the signer ({}) is unchecked:", summary.key_ids.join(", ")),
    };
    print(format!(
        "{verdict} {} events in {} logs ({} erased), with {} signatures",
        summary.events, summary.logs, summary.erased_logs, summary.signatures
    ))?;
    agents.map_or(Ok(()), |agents| {
        print(format!(
            "of the sends and results, agents signed {} and left {} unsigned",
            agents.signed, agents.unsigned
        ))
    })
}

fn take_line(verifier: &mut Verifier, agents: Option<&mut AgentKeys>, line: &str) -> Result<()> {
    if line.trim().is_empty() {
        return Ok(());
    }
    let mut json: Value = serde_json::from_str(line)
        .map_err(|error| Error::invalid("", format!("it is cut off, or no JSON: {error}")))?;
    let shown = json.as_object_mut().and_then(|members| members.remove(READABLE));
    let entry = from_json(json)?;
    verifier.take(&entry).map_err(|cause| Error::invalid("", cause))?;
    if let Some((agents, Entry::Event(sealed))) = agents.zip(entry.entry.clone()) {
        let event = Sealed::from(sealed)
            .open()
            .map_err(|_| Error::invalid("", "the event cannot be read"))?;
        agents.check(&event).map_err(|error| {
            error.within(format!("event {} of {}", event.sequence, event.handoff_id))
        })?;
    }
    match shown.map(from_json::<HandoffEvent>).transpose()? {
        Some(shown) if Some(&shown) != readable(&entry).as_ref() => {
            Err(Error::invalid(READABLE, "was changed: it differs from the sealed event"))
        }
        _ => Ok(()),
    }
}

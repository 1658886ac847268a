//! What an A2A client's message asks for.

use ::a2a as wire;
use aws_lc_rs::digest::{SHA256, digest};
use prost::Message;

use super::{exact_text, part_in};
use crate::contract::{
    error::{Error, Result},
    json::Json,
    packet::{self, Form, handoff},
    proto::v1::{part::Content, *},
    text::clip,
};

/// The artifact that holds a message's files.
pub const ATTACHMENTS: &str = "message";

/// The same for the same message id with the same content, and otherwise not.
pub fn message_key(message_id: &str, content: &impl Message) -> String {
    let hashed =
        digest(&SHA256, &[message_id.as_bytes(), b"\0", &content.encode_to_vec()].concat());
    format!("a2a/{}/{}", hex::encode(&hashed.as_ref()[..16]), clip(message_id, 200))
}

pub fn message_id_in(key: &str) -> Option<&str> {
    Some(key.strip_prefix("a2a/")?.split_once('/')?.1)
}

pub fn answer_in(message: &wire::Message) -> Result<Vec<Part>> {
    let faults = [
        (message.message_id.is_empty(), "message.messageId", "is required"),
        (message.role != wire::Role::User, "message.role", "must be ROLE_USER"),
        (message.parts.is_empty(), "message.parts", "must have at least one part"),
    ];
    if let Some((_, path, cause)) = faults.into_iter().find(|(applies, ..)| *applies) {
        return Err(Error::invalid(path, cause));
    }
    message
        .parts
        .iter()
        .enumerate()
        .map(|(index, part)| part_in(part, &format!("message.parts[{index}]")))
        .collect()
}

/// The send that a new message to `agent` stands for.
pub fn send_in(
    request: &wire::SendMessageRequest,
    sender: &str,
    agent: &str,
) -> Result<SendHandoffRequest> {
    let (mut texts, mut files, mut send, mut payload) = (Vec::new(), Vec::new(), None, None);
    for part in answer_in(&request.message)? {
        match &part.content {
            Some(Content::Text(text)) if part.file_name.is_empty() => texts.push(text.clone()),
            Some(Content::Json(text)) => match packet_in(text)? {
                Some(_) if send.is_some() => {
                    return Err(Error::invalid("message.parts", "hold two packets"));
                }
                Some(packet) => send = Some(packet),
                None if payload.is_none() && part.file_name.is_empty() => {
                    payload = Some((text.clone(), part))
                }
                None => files.push(part),
            },
            _ => files.push(part),
        }
    }
    let mut send = send.unwrap_or_default();
    let envelope = send.envelope_mut();
    match payload {
        Some((text, _)) if envelope.payload_json.is_empty() => envelope.payload_json = text,
        other => files.extend(other.map(|(_, part)| part)),
    }
    texts.insert(0, std::mem::take(&mut envelope.task_mut().goal));
    texts.retain(|text| !text.trim().is_empty());
    if texts.is_empty() && envelope.payload_json.is_empty() && !files.is_empty() {
        texts.push("Work on the attached files.".into());
    }
    envelope.task_mut().goal = texts.join("\n\n");
    if !files.is_empty() {
        envelope.state_mut().artifacts.push(Artifact {
            id: ATTACHMENTS.into(),
            parts: files,
            ..Artifact::default()
        });
    }
    address(envelope, agent)?;
    keep_metadata(envelope, request)?;
    if let Some(context_id) = request.message.context_id.clone().filter(|id| !id.is_empty()) {
        envelope.metadata_mut().conversation_id = context_id;
    }
    if send.idempotency_key.is_empty() {
        send.idempotency_key = message_key(&request.message.message_id, send.envelope());
    }
    // It follows from the message, so that a repeat has the same envelope.
    let hashed = digest(&SHA256, format!("{sender}/{}", send.idempotency_key).as_bytes());
    let conversation = &mut send.envelope_mut().metadata_mut().conversation_id;
    if conversation.is_empty() {
        *conversation =
            uuid::Uuid::from_slice(&hashed.as_ref()[..16]).map_err(Error::internal)?.to_string();
    }
    Ok(send)
}

fn packet_in(text: &str) -> Result<Option<SendHandoffRequest>> {
    let value = packet::parse(text)?;
    let is_packet = value.get("packet_schema").and_then(Json::as_str) == Some(handoff::FORM);
    is_packet.then(|| Form::of(&value)?.read(value)).transpose()
}

/// The task goes to the agent that was called. A packet's steps may only begin there.
fn address(envelope: &mut Envelope, agent: &str) -> Result<()> {
    match envelope.delivery().steps.first().and_then(|step| step.routes.first()) {
        Some(route) if route.agent == agent => {}
        Some(_) => {
            return Err(Error::invalid(
                "message.parts",
                format!("the packet's steps must begin with {agent}"),
            ));
        }
        None => {
            let pickup_timeout = envelope.route.as_ref().and_then(|route| route.pickup_timeout);
            envelope.route = Some(Route { pickup_timeout, ..Route::to(agent) });
        }
    }
    Ok(())
}

fn keep_metadata(envelope: &mut Envelope, request: &wire::SendMessageRequest) -> Result<()> {
    let message = &request.message;
    let metadata: std::collections::BTreeMap<_, _> =
        request.metadata.iter().chain(&message.metadata).flatten().collect();
    let references = message.reference_task_ids.clone().unwrap_or_default();
    if metadata.is_empty() && references.is_empty() {
        return Ok(());
    }
    let kept = serde_json::json!({ "metadata": metadata, "reference_task_ids": references });
    let text = &mut envelope.metadata_mut().extensions_json;
    let mut extensions = packet::parse(if text.is_empty() { "{}" } else { text })?;
    *extensions.entry("a2a") = packet::parse(&exact_text(&kept, "metadata")?)?;
    *text = extensions.to_string();
    Ok(())
}

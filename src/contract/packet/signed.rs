//! Where a packet holds its signature, and what of a send or a result that signature covers.

use super::{forms::Form, handoff, mapping::Key, parse, result};
use crate::contract::{
    envelope::identity_of_child,
    error::{Error, Result},
    json::Json,
    proto::v1::*,
};

pub const SIGNATURE: &str = "signature";

/// The part of a packet that holds its signature, and the key there.
fn place(packet: &mut Json) -> Option<(&mut Json, &'static str)> {
    match packet.get("packet_schema") {
        Some(_) => Some((packet, SIGNATURE)),
        None => Some((packet.get_mut("sender")?, "identity_sig")),
    }
}

/// The packet as text if it has a signature, and else nothing.
pub(super) fn text_if_signed(packet: &mut Json) -> String {
    let signature = place(packet).and_then(|(holder, key)| holder.get(key));
    let is_signed = signature.is_some_and(|it| *it != Json::Null && it.as_str() != Some(""));
    if is_signed { packet.to_string() } else { String::new() }
}

pub fn is_signed_result(text: &str) -> bool {
    text.contains(SIGNATURE)
        && parse(text).is_ok_and(|mut packet| {
            result::is_result(&packet) && !text_if_signed(&mut packet).is_empty()
        })
}

/// A signed packet's signature, and the text that it signs.
pub fn split(signed_packet: &str) -> Result<(String, String)> {
    let mut packet = parse(signed_packet)?;
    match place(&mut packet).and_then(|(holder, key)| holder.remove(key)) {
        Some(Json::String(signature)) => Ok((signature, packet.to_string())),
        _ => Err(fault("the packet's signature must be a detached JWS, as text")),
    }
}

pub fn fault(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorReason::BadSignature, cause.to_string())
}

pub fn read_send(signed_packet: &str) -> Result<SendHandoffRequest> {
    let packet = parse(signed_packet)?;
    let send = Form::of(&packet)?.read(packet)?;
    if !send.user_token.is_empty() {
        return Err(fault(
            "a signed packet is stored whole, so give the end user's token beside it",
        ));
    }
    Ok(send)
}

/// Fails unless an envelope says what its signed packet says. A call may add the receiver and the
/// conversation, where the packet names none.
pub fn covers_send(envelope: &Envelope, is_redrive: bool) -> Result<()> {
    let mut signed = read_send(&envelope.signed_packet)?.envelope.unwrap_or_default();
    if signed.route.is_none() {
        signed.route.clone_from(&envelope.route);
    }
    if signed.metadata().conversation_id.is_empty() {
        signed.metadata_mut().conversation_id.clone_from(&envelope.metadata().conversation_id);
    }
    let write = |envelope| {
        let envelope = Some(if is_redrive { identity_of_child(envelope) } else { envelope });
        handoff::write(&SendHandoffRequest { envelope, ..Default::default() })
    };
    require_same(handoff::KEYS, &write(signed)?, &write(envelope.clone())?)
}

/// Fails unless a result says what its signed packet says, apart from what Baton fills in. Gives the
/// id of the handoff that it was signed for.
pub fn covers_result(taken: &ResultPacket) -> Result<String> {
    let packet = parse(&taken.signed_packet)?;
    if !result::is_result(&packet) {
        return Err(fault("what was signed is no result packet"));
    }
    let mut signed = result::read(packet)?;
    if signed.status() == ResultStatus::Unspecified {
        signed.set_status(ResultStatus::Completed);
    }
    if let (None, Some(_), Some(result_packet::Output::OutputJson(output))) =
        (signed.confidence, taken.confidence, &signed.output)
    {
        signed.confidence =
            parse(output)?.get("confidence").and_then(|it| it.to_string().parse().ok());
    }
    let handoff_id = std::mem::take(&mut signed.in_reply_to);
    require_same(
        result::KEYS,
        &result::write(&own_words(signed))?,
        &result::write(&own_words(taken.clone()))?,
    )?;
    Ok(handoff_id)
}

fn own_words(result: ResultPacket) -> ResultPacket {
    let ResultPacket {
        status,
        output,
        summary,
        artifacts,
        findings,
        needs_attention,
        unresolved,
        question,
        question_key,
        confidence,
        approaches_tried,
        failure,
        ..
    } = result;
    ResultPacket {
        status,
        output,
        summary,
        artifacts,
        findings,
        needs_attention,
        unresolved,
        question,
        question_key,
        confidence,
        approaches_tried,
        failure,
        ..Default::default()
    }
}

fn require_same(keys: &[Key], signed: &Json, given: &Json) -> Result<()> {
    if signed == given {
        return Ok(());
    }
    let differs = |path: &&str| signed.at(path) != given.at(path);
    let path = keys.iter().map(|key| key.json).find(differs).unwrap_or("the output");
    Err(fault(format!(
        "{path} is not as it was signed, and Baton takes a signed packet only as written"
    )))
}

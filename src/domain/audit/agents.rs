//! Checks what an export says that agents said, against keys that the verifier keeps.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    contract::{
        error::{Error, Result},
        packet::signed::{self, fault},
        proto::v1::{EventReason, HandoffEvent},
    },
    domain::signing,
};

#[derive(Default)]
pub struct AgentKeys {
    keys: BTreeMap<String, Vec<String>>,
    allows_unsigned: bool,
    /// Each verified packet's digest, with the handoff in which its signer gave it.
    originals: BTreeSet<(String, Vec<u8>)>,
    /// The same for the copies that redrives begin with.
    copies: Vec<(String, Vec<u8>)>,
    /// The handoff that each redrive takes over from.
    sources: BTreeMap<String, String>,
    pub signed: u64,
    pub unsigned: u64,
}

impl AgentKeys {
    /// Each line is an agent's name and one of its keys.
    pub fn read(text: &str, allows_unsigned: bool) -> Result<Self> {
        let mut all = Self { allows_unsigned, ..Self::default() };
        for (index, line) in text.lines().enumerate() {
            match Vec::from_iter(line.split_whitespace().take_while(|word| !word.starts_with('#')))
                [..]
            {
                [] => {}
                [agent, key] if signing::is_public_key(key) => {
                    all.keys.entry(agent.into()).or_default().push(key.into())
                }
                _ => {
                    let cause =
                        format!("must be an agent's name and its key, which {}", signing::KEY_FORM);
                    return Err(Error::invalid(&format!("line {}", index + 1), cause));
                }
            }
        }
        if all.keys.is_empty() { Err(Error::invalid("", "it has no key")) } else { Ok(all) }
    }

    pub fn check(&mut self, event: &HandoffEvent) -> Result<()> {
        let content = event.content();
        let is_redrive = event.sequence == 1 && !content.redrive_of.is_empty();
        if is_redrive {
            self.sources.insert(event.handoff_id.clone(), content.redrive_of.clone());
        }
        let mut verified = Vec::new();
        if let Some(envelope) = &content.envelope {
            // A redrive is a copy, which someone other than the signer may have asked for.
            let signer = Some(&event.actor).filter(|_| !is_redrive);
            if self.is_signed(&envelope.signed_packet, signer, [&event.actor])? {
                signed::covers_send(envelope, is_redrive)?;
                verified.push(&envelope.signed_packet);
            }
        }
        if let Some(result) = &content.result
            && self.is_signed(
                &result.signed_packet,
                Some(&result.receiver),
                [&result.receiver, &event.actor],
            )?
        {
            if signed::covers_result(result)? != event.handoff_id && !is_redrive {
                return Err(fault("the result was signed for another handoff"));
            }
            if !is_redrive && event.actor != result.receiver {
                return Err(fault(format!(
                    "the result was signed by {}, and not by {}",
                    result.receiver, event.actor
                )));
            }
            if event.reason() == EventReason::QuestionAsked
                && content.turns.iter().any(|turn| Some(turn.text()) != result.question_asked())
            {
                return Err(fault("the question is not the one that was signed"));
            }
            verified.push(&result.signed_packet);
        }
        let found = verified
            .into_iter()
            .map(|packet| (event.handoff_id.clone(), super::hash(packet.as_bytes())));
        if is_redrive {
            self.copies.extend(found)
        } else {
            self.originals.extend(found)
        }
        Ok(())
    }

    /// Traces each redrive's packets back to where they were given. Logs come in any order.
    pub fn finish(&self) -> Result<()> {
        for (id, digest) in &self.copies {
            let earlier = std::iter::successors(self.sources.get(id), |id| self.sources.get(*id));
            // A forged chain may be a circle.
            if !earlier
                .take(self.sources.len())
                .any(|id| self.originals.contains(&(id.clone(), digest.clone())))
            {
                return Err(fault(format!(
                    "{id} is a redrive, and the export lacks the signed packet that it copies: export the whole namespace"
                )));
            }
        }
        Ok(())
    }

    /// `named` are the agents that a reader would take to have said it.
    fn is_signed<'a>(
        &mut self,
        packet: &str,
        signer: Option<&String>,
        named: impl IntoIterator<Item = &'a String>,
    ) -> Result<bool> {
        if packet.is_empty() {
            self.unsigned += 1;
            return match named.into_iter().find(|agent| self.keys.contains_key(*agent)) {
                Some(agent) if !self.allows_unsigned => Err(fault(format!(
                    "{agent} did not sign it; give --allow-unsigned if that agent does not sign everything"
                ))),
                _ => Ok(false),
            };
        }
        match signer {
            Some(agent) => {
                let keys = self.keys.get(agent).ok_or_else(|| {
                    fault(format!("{agent} signed it, and the file has no key for that agent"))
                })?;
                signing::verify(packet, agent, keys)?;
            }
            None => signing::verify(packet, "the file's agents", self.keys.values().flatten())?,
        }
        self.signed += 1;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};

    use super::*;
    use crate::contract::{packet, proto::v1::*};

    /// An event with a true signature, which an operator has then changed.
    fn check(forge: fn(&mut HandoffEvent)) -> Result<()> {
        let key = Ed25519KeyPair::generate().unwrap();
        let signed = |text| signing::sign(packet::parse(text).unwrap(), &key);
        let send =
            packet::Form::Baton.read(signed(r#"{"packet_schema":"handoff/v1","payload":20}"#));
        let result = signed(
            r#"{"packet_schema":"handoff-result/v1","in_reply_to":"h","status":"completed","result":{"summary":"20"}}"#,
        );
        let result =
            ResultPacket { receiver: "ana".into(), ..packet::read_result(result).unwrap() };
        let content = EventContent {
            envelope: send.unwrap().envelope.map(Box::new),
            result: Some(result.into()),
            ..Default::default()
        };
        let mut event = HandoffEvent {
            handoff_id: "h".into(),
            actor: "ana".into(),
            content: Some(content.into()),
            ..Default::default()
        };
        forge(&mut event);
        let mut keys = AgentKeys::read(&format!("ana {}", hex::encode(key.public_key())), false)?;
        keys.check(&event).and_then(|()| keys.finish())
    }

    #[test]
    fn a_true_signature_does_not_vouch_for_other_content() {
        fn result(event: &mut HandoffEvent) -> &mut ResultPacket {
            event.content_mut().result.as_mut().unwrap()
        }
        check(|_| ()).unwrap();
        let forgeries: [fn(&mut HandoffEvent); 8] = [
            |event| event.content_mut().envelope_mut().payload_json = "9000".into(),
            |event| result(event).output = Some(result_packet::Output::OutputText("9000".into())),
            |event| result(event).set_status(ResultStatus::Failed),
            |event| result(event).confidence = Some(1.0),
            |event| result(event).signed_packet.clear(),
            |event| event.handoff_id = "other".into(),
            |event| (event.sequence, event.content_mut().redrive_of) = (1, "h".into()),
            |event| {
                event.set_reason(EventReason::QuestionAsked);
                event
                    .content_mut()
                    .turns
                    .push(DialogueTurn { parts: vec![Part::text("9000?")], ..Default::default() });
            },
        ];
        for (index, forge) in forgeries.into_iter().enumerate() {
            assert_eq!(check(forge).unwrap_err().reason(), ErrorReason::BadSignature, "{index}");
        }
    }
}

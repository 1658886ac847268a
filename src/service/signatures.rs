//! Verifies what agents sign, before it is stored.

use super::checker::Checker;
use crate::{
    contract::{
        envelope::warnings::unchecked_signature,
        error::Result,
        packet::signed::{self, fault},
        proto::v1::*,
        results::Judged,
    },
    domain::{auth::Caller, registry::NamespaceState, signing},
};

/// The keys to verify with, unless nothing is to be verified.
fn keys_for(
    caller: &Caller,
    namespace: &NamespaceState,
    signed_packet: &str,
) -> Result<Option<Vec<String>>> {
    let keys = || {
        namespace
            .agents
            .get(&caller.name)
            .map(|agent| agent.public_keys.clone())
            .filter(|keys| !keys.is_empty())
    };
    let is_signed = !signed_packet.is_empty();
    match is_signed.then(keys).flatten() {
        None if namespace.settings.require_signatures => Err(fault(match is_signed {
            true => format!(
                "this namespace requires signatures, and {} has no public key registered",
                caller.name
            ),
            false => "this namespace requires signatures, and this has none".to_owned(),
        })),
        keys => Ok(keys),
    }
}

impl Checker {
    /// Leaves the send with its signed packet only if that was verified.
    pub async fn signed_send(
        &self,
        caller: &Caller,
        namespace: &NamespaceState,
        request: &mut SendHandoffRequest,
    ) -> Result<Option<SendWarning>> {
        let text = request.envelope().signed_packet.clone();
        let keys = keys_for(caller, namespace, &text)?;
        if text.is_empty() {
            return Ok(None);
        }
        let (mut send, signer) = (std::mem::take(request), caller.name.clone());
        let warning = keys.is_none().then(|| unchecked_signature(&caller.name));
        let checking = self.run(text.len(), move |_| {
            let is_alone = *send.envelope()
                == (Envelope { signed_packet: text.clone(), ..Default::default() });
            if is_alone || keys.is_some() {
                let said = signed::read_send(&text)?;
                if is_alone {
                    (send.envelope, send.trace) = (said.envelope, send.trace.or(said.trace));
                }
                for (own, said) in [
                    (&mut send.idempotency_key, said.idempotency_key),
                    (&mut send.expected_sender, said.expected_sender),
                ] {
                    match own.as_str() {
                        "" => *own = said,
                        given if said.is_empty() || given == said => {}
                        _ => {
                            return Err(fault(
                                "the packet's id or its sender is not as it was signed",
                            ));
                        }
                    }
                }
            }
            match keys {
                Some(keys) => {
                    signing::verify(&text, &signer, &keys)?;
                    signed::covers_send(send.envelope(), false)?;
                }
                None => send.envelope_mut().signed_packet.clear(),
            }
            Ok(send)
        });
        *request = checking.await?;
        Ok(warning)
    }

    /// Leaves the result with its signed packet only if that was verified.
    pub async fn signed_result(
        &self,
        caller: &Caller,
        namespace: &NamespaceState,
        handoff_id: &str,
        judged: Judged,
    ) -> Result<(Judged, Option<SendWarning>)> {
        let bytes = judged.packet().signed_packet.len();
        let Some(keys) = keys_for(caller, namespace, &judged.packet().signed_packet)? else {
            return Ok((judged.unsigned(), (bytes > 0).then(|| unchecked_signature(&caller.name))));
        };
        let (signer, handoff_id) = (caller.name.clone(), handoff_id.to_owned());
        let checking = self.run(bytes, move |_| {
            signing::verify(&judged.packet().signed_packet, &signer, &keys)?;
            if signed::covers_result(judged.packet())? != handoff_id {
                return Err(fault(format!(
                    "in a signed result, in_reply_to must be the handoff's id, {handoff_id}"
                )));
            }
            Ok((judged, None))
        });
        checking.await
    }
}

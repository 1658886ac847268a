//! Whether a send with a known key is the first one again.

use aws_lc_rs::digest::{SHA256, digest};
use prost::Message;

use crate::contract::{
    json::Parser,
    limits::Limits,
    proto::v1::{Envelope, fixed_result::Output, part::Content},
};

/// Equal for two envelopes that differ at most in their deadline, which a sender that starts
/// again will have worked out afresh.
pub fn fingerprint(envelope: &Envelope) -> Vec<u8> {
    let mut timeless = envelope.clone();
    timeless.task_mut().due = None;
    timeless.signed_packet.clear();
    digest(&SHA256, &timeless.encode_to_vec()).as_ref().to_vec()
}

/// What makes a child the same: not what a deploy of its parent's code may have changed.
pub fn identity_of_child(mut envelope: Envelope) -> Envelope {
    envelope.return_contract_mut().output_schema_json.clear();
    envelope.metadata_mut().labels.clear();
    envelope
}

/// The same, where their JSON may also be laid out in different ways.
pub fn means_the_same(first: &Envelope, second: &Envelope, limits: &Limits) -> bool {
    let [first, second] = [first, second].map(|envelope| {
        let mut envelope = envelope.clone();
        for text in json_in(&mut envelope) {
            if let Ok(value) = Parser::strict(text, limits.max_json_depth).whole() {
                *text = value.canonical();
            }
        }
        fingerprint(&envelope)
    });
    first == second
}

fn json_in(envelope: &mut Envelope) -> Vec<&mut String> {
    let Envelope { payload_json, return_contract, metadata, state, delivery, .. } = envelope;
    let mut texts = vec![payload_json];
    texts.extend(return_contract.as_mut().map(|contract| &mut contract.output_schema_json));
    texts.extend(metadata.as_mut().map(|metadata| &mut metadata.extensions_json));
    let artifacts = state.iter_mut().flat_map(|state| &mut state.artifacts);
    for part in artifacts.flat_map(|artifact| &mut artifact.parts) {
        if let Some(Content::Json(text)) = &mut part.content {
            texts.push(text);
        }
    }
    let fixed =
        delivery.as_mut().and_then(|delivery| delivery.fallback_result.as_mut()?.output.as_mut());
    if let Some(Output::OutputJson(text)) = fixed {
        texts.push(text);
    }
    texts
}

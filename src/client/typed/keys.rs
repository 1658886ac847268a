//! Names a run's sends, questions and tool calls alike in each run, so that a later run finds them.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
};

use prost::Message;

use super::values::canonical;
use crate::{client::files::measure, contract::proto::v1::Envelope};

tokio::task_local! {
    pub static SCOPE: Arc<Scope>;
}

/// A `once` whose function is running. Each counts for itself, because a later run skips it.
#[derive(Default)]
pub struct Scope {
    pub name: String,
    pub outer: Option<Arc<Scope>>,
    pub has_tool_call: AtomicBool,
    /// `authorize` has failed in it.
    pub was_held_back: AtomicBool,
    pub is_saved: AtomicBool,
}

impl Scope {
    /// From the innermost.
    pub fn all() -> Vec<Arc<Self>> {
        std::iter::successors(SCOPE.try_with(Arc::clone).ok(), |scope| scope.outer.clone())
            .collect()
    }
}

#[derive(Default)]
pub struct Keys {
    counts: Mutex<HashMap<String, u32>>,
    /// The checkpoint that the run has read, after which it may skip work and so count from another start.
    pub resumed_at: AtomicU32,
}

impl Keys {
    /// A digest of the act, and the number of equal acts before it.
    pub fn next(&self, act: &[u8]) -> String {
        let scope = SCOPE.try_with(|scope| scope.name.clone()).unwrap_or_default();
        let (_, mut digest) =
            measure(&*[scope.as_bytes(), b"\0", act].concat()).unwrap_or_default();
        digest.truncate(32);
        let mut counts = self.counts.lock().unwrap_or_else(PoisonError::into_inner);
        let count = counts.entry(digest.clone()).and_modify(|count| *count += 1).or_default();
        format!("{digest}-{count}")
    }

    /// From what the server compares when a child is sent again. Also gives the checkpoint.
    pub fn for_send(&self, envelope: &Envelope) -> (String, u32) {
        let mut compared =
            Envelope { payload_json: canonical(&envelope.payload_json), ..envelope.clone() };
        compared.task_mut().due = None;
        compared.return_contract_mut().output_schema_json.clear();
        compared.metadata_mut().labels.clear();
        (self.next(&[b"send ", &*compared.encode_to_vec()].concat()), self.resumed_at.load(Relaxed))
    }
}

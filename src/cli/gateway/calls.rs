//! What the gateway remembers of calls, so that a repeat or a further leg is not taken for a new one.

use std::collections::HashMap;

use super::message::{Call, Reply};
use crate::contract::json::Json;

#[derive(Default)]
pub struct Calls {
    /// How many equal calls have had their last answer, by digest.
    answered: HashMap<String, u32>,
    /// The digests of those that are with the server, by the request's id.
    passed_on: HashMap<String, String>,
    /// Those for which the server wants more input: each one's digest, and the state that it gave.
    unfinished: Vec<(String, Option<Json>)>,
}

impl Calls {
    /// A gateway that starts anew gives the same call the same id, and so learns that it may have been made.
    pub fn id_of(&self, call: &Call) -> String {
        format!("{}-{}", call.digest, self.answered.get(&call.digest).unwrap_or(&0))
    }

    /// Whether the server is waiting for this leg.
    pub fn awaits(&self, call: &Call) -> bool {
        self.unfinished.iter().any(|(digest, state)| *digest == call.digest && *state == call.state)
    }

    /// Its client will ignore any answer, so a repeat of it is no new call.
    pub fn note_canceled(&mut self, id: &Json) {
        self.passed_on.remove(&id.to_string());
    }

    pub fn note_passed_on(&mut self, call: &Call) {
        let leg = self.unfinished.iter().position(|(digest, state)| {
            call.is_leg() && *digest == call.digest && *state == call.state
        });
        leg.into_iter().for_each(|index| _ = self.unfinished.swap_remove(index));
        self.passed_on.insert(call.id.to_string(), call.digest.clone());
    }

    pub fn note_answered(&mut self, digest: String) {
        *self.answered.entry(digest).or_default() += 1;
    }

    pub fn note_reply(&mut self, reply: Reply) {
        match self.passed_on.remove(&reply.id.to_string()) {
            Some(digest) if reply.wants_input => self.unfinished.push((digest, reply.state)),
            Some(digest) => self.note_answered(digest),
            None => {}
        }
    }
}

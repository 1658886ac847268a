//! Work that a holder does once under a name, and whose result later runs get back.

use super::transition::{FULL, Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{ErrorReason, EventContent, EventReason, HandoffState},
    },
    domain::{auth::LeaseId, stored::Once},
};

#[derive(Debug, Clone)]
pub struct OnceCall {
    pub name: String,
    /// The name with its scope.
    pub key: String,
    pub act: OnceAct,
}

#[derive(Debug, Clone)]
pub enum OnceAct {
    Begin { at_most_once: bool, request_id: String },
    Save { value_json: String },
    Withdraw,
}

impl Transition<'_> {
    pub(super) fn once(&mut self, lease: &LeaseId, call: &OnceCall) -> Result<()> {
        self.renew(None);
        // Work starts again with each lease and each repair.
        let run = format!(
            "{}/{}",
            lease.name(),
            self.record.lease_state.as_ref().map_or(0, |lease_state| lease_state.repairs)
        );
        let known = self.working_set.onces.get(&call.key).cloned().unwrap_or_default();
        let own = Once { handoff_id: self.record.id().to_owned(), ..Once::default() };
        let mut content = EventContent { once_name: call.name.clone(), ..EventContent::default() };
        let (once, reason) = match &call.act {
            OnceAct::Begin { request_id, .. } if known.run == run => {
                let is_repeat = !request_id.is_empty() && known.request_id == *request_id;
                return if is_repeat { Ok(()) } else { Err(used_twice(&call.name)) };
            }
            OnceAct::Begin { request_id, .. } if known.sequence > 0 => {
                (Once { run, request_id: request_id.clone(), ..known }, None)
            }
            OnceAct::Begin { .. } if known.is_started => return Err(may_have_run(&call.name)),
            OnceAct::Begin { at_most_once, request_id } => {
                self.check_history(FULL)?;
                self.require_budget("no new work can begin")?;
                let begun =
                    Once { run, request_id: request_id.clone(), is_started: *at_most_once, ..own };
                (begun, at_most_once.then_some(EventReason::OnceStarted))
            }
            _ if known.run != run || known.sequence > 0 => {
                return Err(Error::at(
                    ErrorReason::WrongState,
                    "name",
                    "was not begun in this run, or has its result",
                ));
            }
            OnceAct::Save { value_json } => {
                content.saved_value_json.clone_from(value_json);
                self.record.position_mut().idle_releases = 0;
                (Once { sequence: self.next_sequence(), ..known }, Some(EventReason::ResultSaved))
            }
            OnceAct::Withdraw => (own, Some(EventReason::OnceWithdrawn)),
        };
        if let Some(reason) = reason {
            // What was allowed to begin is paid for by now, so it gets room beyond the limit.
            self.check_history(2 * FULL)?;
            self.emit(HandoffState::Working, reason, content);
        }
        self.effects.once = Some((call.key.clone(), once));
        Ok(())
    }
}

fn used_twice(name: &str) -> Error {
    let cause =
        format!("{name:?} was used already in this run: give each piece of work a name of its own");
    Error::at(ErrorReason::IdempotencyKeyReused, "name", cause)
}

fn may_have_run(name: &str) -> Error {
    let cause = format!(
        "{name:?} may have run: it began, and no result was saved, so it is not run again, \
 also by a redrive: find out whether it did, and if not, give it another name"
    );
    Error::at(ErrorReason::MayHaveRun, "name", cause)
}

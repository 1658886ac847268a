//! A parent that was deployed anew may expect another output of a child that is still live.

use super::transition::{FULL, Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{EventContent, EventReason, HandoffState},
        results::schema,
    },
    domain::{auth::LeaseId, stored::Pointer},
};

#[derive(Debug, Clone)]
pub struct NewSchema {
    /// The lease on the parent, under which the child was sent again.
    pub lease: LeaseId,
    pub schema_json: String,
    /// The child's draft at the time when it was checked against the new schema.
    pub draft: Option<Pointer>,
    pub draft_fits: bool,
}

impl Transition<'_> {
    pub(super) fn change_schema(&mut self, new: &NewSchema) -> Result<()> {
        let parent = self.guardian().ok_or_else(|| Error::no_handoff(self.record.id()))?;
        self.caller.require_lease(&new.lease, parent)?;
        // A receiver that accepts an offer goes on with the schema that it was offered.
        let is_moving = self.record.is_final() || self.record.state() == HandoffState::Offered;
        if is_moving || self.record.content().result != new.draft {
            return Err(Error::unavailable("the child is changing hands just now"));
        }
        self.check_history(FULL)?;
        let handoff = self.record.handoff_mut();
        handoff.draft_fits &= new.draft_fits;
        handoff.telemetry_mut().output_schema = schema::label(&new.schema_json);
        let content =
            EventContent { output_schema_json: new.schema_json.clone(), ..EventContent::default() };
        self.emit(self.record.state(), EventReason::SchemaChanged, content);
        Ok(())
    }
}

//! A holder gives its work back.

use std::sync::Arc;

use super::Broker;
use crate::{auth::Caller, error::Result, lifecycle::HolderAction, proto::v1::*};

impl Broker {
    pub async fn release_handoff(
        &self,
        caller: &Arc<Caller>,
        request: ReleaseHandoffRequest,
    ) -> Result<ReleaseHandoffResponse> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let wait_for = request.wait_for();
        let checkpoint = self.checkpoint(request.checkpoint_json).await?;
        let action = HolderAction::Release { note: self.note(request.note)?, checkpoint, wait_for };
        let event =
            self.event_of(self.hold(caller, &lease, &request.request_id, action).await?).await?;
        Ok(ReleaseHandoffResponse { state: event.state })
    }
}

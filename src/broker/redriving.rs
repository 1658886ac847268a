//! Redrives, and following them to the newest.

use std::sync::Arc;

use super::{
    Broker,
    requests::{handoff_id, new_id},
};
use crate::{
    auth::Caller,
    envelope::{self, Checks},
    error::{Error, Result},
    lifecycle::{Action, Inheritance, Origin},
    proto::{storage::Record, time::duration_ms, v1::*},
};

impl Broker {
    pub async fn redrive_handoff(
        &self,
        caller: &Arc<Caller>,
        request: RedriveHandoffRequest,
    ) -> Result<RedriveHandoffResponse> {
        let mut checks = Checks::new(&self.limits);
        checks.period("timeout", request.timeout);
        request.route.iter().for_each(|route| envelope::check_route("route", route, &mut checks));
        checks.finish()?;
        let from = self.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        caller.require_sender(&from, self.parent_of(&from).await?.as_deref())?;
        self.check_rate(caller)?;
        let mut _reservation = None;
        if from.parent_id().is_none() {
            caller.require(Right::Start)?;
            _reservation = Some(self.reserve_backlog(caller).await?);
        }
        if from.handoff().is_erased {
            return Err(Error::new(
                ErrorReason::WrongState,
                "the handoff was erased, so there is nothing to redrive",
            ));
        }

        let mut content = self.content(&from, true).await?;
        content.result = self.previous_result(&from).await?;
        content.approvals = self.approvals(&from, from.settled_approvals().collect()).await?;
        content.routes = request.route.iter().cloned().collect();
        let trace = from.handoff().trace.clone();
        let resend = SendHandoffRequest {
            envelope: content.envelope.take(),
            trace,
            user_token: request.user_token,
            ..Default::default()
        };
        let inheritance = Inheritance {
            from: Record::clone(&from),
            content,
            route: request.route,
            timeout_ms: request.timeout.map(duration_ms),
        };
        let new = Box::new(
            self.prepare(caller, new_id(), resend, Origin::Redrive(Box::new(inheritance))).await?,
        );
        let action = Action::Redrive(new);
        let old = self.change(caller, "redrive", from.id(), &request.request_id, action).await?;
        let new = self.visible(caller, &old.handoff().redriven_as).await?;
        Ok(RedriveHandoffResponse { handoff: new.handoff.clone() })
    }
}

//! Redrives, and following them to the newest.

use std::sync::Arc;

use super::Sending;
use crate::{
    contract::{
        envelope::{self, Checks},
        error::{Error, Result},
        proto::{time::duration_ms, v1::*},
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, Inheritance, Origin},
        stored::Record,
    },
    service::{handler::serves, requests::handoff_id},
};

serves!(sending: redrive_handoff);

impl Sending {
    pub async fn redrive_handoff(
        &self,
        caller: &Arc<Caller>,
        request: RedriveHandoffRequest,
    ) -> Result<RedriveHandoffResponse> {
        let mut checks = Checks::new(&self.limits);
        checks.period("timeout", request.timeout);
        request.route.iter().for_each(|route| envelope::check_route("route", route, &mut checks));
        checks.finish()?;
        let from =
            self.records.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        let guardian = self.records.parent_of(&from).await?;
        caller.require_sender(&from, guardian.as_deref())?;
        self.admission.check_rate(caller)?;
        let (stands_alone, mut _reservation) = (guardian.is_none_or(|root| root.is_final()), None);
        if stands_alone {
            caller.require(Right::Start)?;
            _reservation = Some(self.admission.reserve_backlog(caller).await?);
        }
        if from.handoff().is_erased {
            return Err(Error::new(
                ErrorReason::WrongState,
                "the handoff was erased, so there is nothing to redrive",
            ));
        }
        let mut inheritance = Inheritance {
            route: request.route,
            timeout_ms: request.timeout.map(duration_ms),
            parent: self.records.newest_parent(&from).await?,
            stands_alone,
            includes_dismissed: request.include_dismissed,
            ..self.inheritance(&from, request.fresh).await?
        };
        inheritance.content.routes = inheritance.route.iter().cloned().collect();
        if stands_alone && from.serves_end_user {
            inheritance.end_user =
                self.records.record(from.token_keeper_id()).await?.end_user.clone();
        }
        let resend = SendHandoffRequest {
            envelope: self.views.send_in_force(&from).await?.content().envelope.as_deref().cloned(),
            trace: from.handoff().trace.clone(),
            user_token: request.user_token,
            ..Default::default()
        };
        let new = self
            .prepare(caller, self.entropy.new_id(), resend, Origin::Redrive(Box::new(inheritance)))
            .await?;
        let action = Action::Redrive(Box::new(new));
        let old =
            self.records.change(caller, "redrive", from.id(), &request.request_id, action).await?;
        let new = self.records.visible(caller, &old.handoff().redriven_as).await?;
        Ok(RedriveHandoffResponse { handoff: new.handoff.clone() })
    }

    pub async fn inheritance(&self, from: &Record, is_fresh: bool) -> Result<Inheritance> {
        let mut content = EventContent::default();
        if !is_fresh {
            content = self.views.content(from, false).await?;
            content.result = self
                .views
                .previous_result(from)
                .await?
                .map(|result| ResultPacket { raw_text: String::new(), ..result }.into());
            content.approvals =
                self.views.approvals(from, from.settled_approvals().collect()).await?;
        }
        Ok(Inheritance { from: from.clone(), content, is_fresh, ..Inheritance::default() })
    }
}

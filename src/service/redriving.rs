//! Redrives, and following them to the newest.

use std::sync::Arc;

use super::{
    Broker,
    requests::{handoff_id, new_id},
};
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
        let guardian = self.parent_of(&from).await?;
        caller.require_sender(&from, guardian.as_deref())?;
        self.check_rate(caller)?;
        let (stands_alone, mut _reservation) = (guardian.is_none_or(|root| root.is_final()), None);
        if stands_alone {
            caller.require(Right::Start)?;
            _reservation = Some(self.reserve_backlog(caller).await?);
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
            parent: self.newest_parent(&from).await?,
            stands_alone,
            ..self.inheritance(&from, request.fresh).await?
        };
        inheritance.content.routes = inheritance.route.iter().cloned().collect();
        if stands_alone && from.serves_end_user {
            inheritance.end_user = self.record(from.token_keeper_id()).await?.end_user.clone();
        }
        let resend = SendHandoffRequest {
            envelope: self.send_in_force(&from).await?.content().envelope.clone(),
            trace: from.handoff().trace.clone(),
            user_token: request.user_token,
            ..Default::default()
        };
        let new =
            self.prepare(caller, new_id(), resend, Origin::Redrive(Box::new(inheritance))).await?;
        let action = Action::Redrive(Box::new(new));
        let old = self.change(caller, "redrive", from.id(), &request.request_id, action).await?;
        let new = self.visible(caller, &old.handoff().redriven_as).await?;
        Ok(RedriveHandoffResponse { handoff: new.handoff.clone() })
    }

    pub(super) async fn inheritance(&self, from: &Record, is_fresh: bool) -> Result<Inheritance> {
        let mut content = EventContent::default();
        if !is_fresh {
            content = self.content(from, false).await?;
            content.result = self.previous_result(from).await?;
            content.approvals = self.approvals(from, from.settled_approvals().collect()).await?;
        }
        Ok(Inheritance { from: from.clone(), content, is_fresh, ..Inheritance::default() })
    }

    /// The last of a handoff's redrives, or else itself.
    pub(super) async fn newest(&self, mut record: Arc<Record>) -> Result<Arc<Record>> {
        while let Some(next) = self.redrive_of(&record).await? {
            record = next;
        }
        Ok(record)
    }

    /// The same, unless the caller may not read that one.
    pub(super) async fn newest_for(
        &self,
        caller: &Caller,
        record: Arc<Record>,
    ) -> Result<Arc<Record>> {
        if record.handoff().redriven_as.is_empty() {
            return Ok(record);
        }
        let newest = self.newest(record.clone()).await?;
        match self.require_reading(caller, &newest).await {
            Err(error) if error.reason() == ErrorReason::NotFound => Ok(record),
            read => read.map(|()| newest),
        }
    }

    /// What stands for a handoff's parent now: the nearest ancestor that is live or has been resumed
    /// by a live redrive, and else the root. Nothing beyond a review stands for it.
    pub(super) async fn parent_of(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        let mut standing = self.newest_parent(record).await?;
        while let Some(ended) =
            standing.as_ref().filter(|it| it.is_final() && !it.handoff().is_review)
            && let Some(above) = self.newest_parent(ended).await?
        {
            standing = Some(above);
        }
        Ok(standing)
    }

    /// The parent, or the last redrive that resumes it.
    async fn newest_parent(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        let Some(id) = record.parent_id() else { return Ok(None) };
        let mut parent = self.record(id).await?;
        while let Some(next) =
            self.redrive_of(&parent).await?.filter(|next| next.work_id() == parent.work_id())
        {
            parent = next;
        }
        Ok(Some(parent))
    }

    /// Retention removes the newest first.
    pub(super) async fn redrive_of(&self, record: &Record) -> Result<Option<Arc<Record>>> {
        match record.handoff().redriven_as.as_str() {
            "" => Ok(None),
            id => Ok(self
                .store
                .reader()
                .await?
                .records(vec![id.to_owned()])
                .await?
                .pop()
                .map(Arc::new)),
        }
    }
}

//! A holder gives its work back.

use std::sync::Arc;

use super::Holding;
use crate::{
    contract::{
        envelope::Checks,
        error::Result,
        proto::{time::duration_ms, v1::*},
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::{HolderAction, Release},
    },
    service::handler::serves,
    storage::{Filter, Tag},
};

serves!(holding: release_handoff);

impl Holding {
    pub async fn release_handoff(
        &self,
        caller: &Arc<Caller>,
        request: ReleaseHandoffRequest,
    ) -> Result<ReleaseHandoffResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let (wait_for, ReleaseHandoffRequest { retry_after, only_this_work, .. }) =
            (request.wait_for(), &request);
        let (retry_after_ms, only_this_work) = (retry_after.map(duration_ms), *only_this_work);
        let mut checks = Checks::new(&self.limits);
        checks.period("retry_after", *retry_after);
        checks.require(
            retry_after.is_none() || wait_for == WaitFor::Unspecified,
            "retry_after",
            "cannot stand beside wait_for",
        );
        checks.require(
            retry_after.is_some() || !only_this_work,
            "only_this_work",
            "needs retry_after",
        );
        checks.finish()?;
        let checkpoint = self.checker.checkpoint(request.checkpoint_json).await?;
        let question = Box::pin(self.question_left_open(&lease, wait_for)).await?;
        let action = HolderAction::Release(Release {
            note: self.checker.note(request.note)?,
            checkpoint,
            wait_for,
            retry_after_ms,
            only_this_work,
            question,
        });
        let event =
            self.event_of(self.hold(caller, &lease, &request.request_id, action).await?).await?;
        Ok(ReleaseHandoffResponse { state: event.state })
    }

    /// The oldest question of a child that a release is to pass up, with that child's id.
    async fn question_left_open(
        &self,
        lease: &LeaseId,
        wait_for: WaitFor,
    ) -> Result<Option<DialogueTurn>> {
        if !matches!(wait_for, WaitFor::Children | WaitFor::Answer) {
            return Ok(None);
        }
        let parent = self.records.record(&lease.handoff_id).await?;
        // A review has nobody to ask.
        let is_unseen = wait_for == WaitFor::Children && parent.family().has_new_question;
        if is_unseen || parent.handoff().is_review {
            return Ok(None);
        }
        let mut asking = Filter {
            states: [HandoffState::NeedsInput.into()].into(),
            ..Filter::tagged(&parent.namespace, [Tag::Parent(parent.id())])
        };
        let children = self.records.next_page(&mut asking).await?.unwrap_or_default();
        // The parent asks for a fresh token itself, when it is queued.
        let Some(child) = children
            .iter()
            .rfind(|child| child.handoff().reason() != EventReason::UserTokenExpired)
        else {
            return Ok(None);
        };
        let question = self.views.content(child, false).await?.turns.pop();
        Ok(question.map(|turn| DialogueTurn { child_id: child.id().to_owned(), ..turn }))
    }
}

//! A draft goes to its reviewer, in a child handoff, and the verdict comes back.

use super::{Action, Command, NewHandoff, transition::Transition};
use crate::contract::{
    envelope::review,
    proto::v1::{EventContent, EventReason, HandoffState, ResultPacket, Review},
};

impl Transition<'_> {
    pub(super) fn request_review(&mut self, review: &NewHandoff, content: EventContent) {
        self.record.family_mut().review_id.clone_from(&review.id);
        self.emit(
            HandoffState::InReview,
            EventReason::ReviewRequested,
            EventContent { child_id: review.id.clone(), ..content },
        );
        self.effects
            .follow_ups
            .push(Command::by_system(review.id.clone(), Action::Send(Box::new(review.clone()))));
    }

    /// The judgment in a result, if this handoff is a review.
    pub(super) fn verdict_in(&self, result: &ResultPacket) -> Option<Review> {
        let handoff = Some(self.record.handoff()).filter(|handoff| handoff.is_review)?;
        Some(Review {
            handoff_id: handoff.id.clone(),
            reviewer: handoff.agent.clone(),
            ..review::verdict(result, self.env.limits)?
        })
    }

    pub(super) fn reviewed(&mut self, review_id: &str, verdict: Option<&Review>) {
        if self.record.state() != HandoffState::InReview
            || self.record.family().review_id != review_id
        {
            return;
        }
        let Some(verdict) = verdict else {
            let was_sent = self.working_set.get(review_id).is_some();
            return self.go_unreviewed(if was_sent {
                "the review ended without a verdict"
            } else {
                "no agent could be given the review"
            });
        };
        let content = EventContent { review: Some(verdict.clone()), ..EventContent::default() };
        if verdict.is_approved {
            self.complete(EventReason::ReviewApproved, content);
        } else {
            let feedback = format!("the reviewer sent the draft back: {}", verdict.feedback);
            let content = self.with_failure(content, EventReason::ReviewSentBack, "", &feedback);
            self.fail_attempt(EventReason::ReviewSentBack, None, content);
        }
    }

    /// The sender gets the draft, and is told that nobody vouches for it.
    pub(super) fn go_unreviewed(&mut self, cause: &str) {
        let content = self.with_failure(EventContent::default(), EventReason::NoVerdict, "", cause);
        self.end(HandoffState::Partial, EventReason::NoVerdict, content);
    }
}

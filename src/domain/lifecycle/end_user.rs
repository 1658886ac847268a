//! The end user's token, which the root of a tree holds for all of it.

use super::{Consequence, transition::Transition};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{ErrorReason, EventContent, EventReason, HandoffState, Policy},
    },
    domain::stored::EndUser,
};

impl Transition<'_> {
    fn user_token_expiry_ms(&self) -> Option<i64> {
        self.renewed_user
            .as_ref()
            .or(self.token_keeper().end_user.as_ref())
            .filter(|_| self.record.serves_end_user)?
            .expires_at_ms
    }

    /// The token would undo a narrowing to no scopes, since it cannot itself be narrowed.
    pub(super) fn withhold_user_token_under(&mut self, asked: &Policy) {
        self.record.serves_end_user &=
            asked.scopes.as_ref().is_none_or(|scopes| !scopes.values.is_empty());
    }

    /// Work is not handed out with a token that has expired.
    pub(super) fn require_user_token(&mut self) {
        self.record.user_token_expires_at_ms = self.user_token_expiry_ms();
        if self.record.user_token_expires_at_ms.is_some_and(|at| at <= self.env.now_ms) {
            let turns = self.open_question(
                "The end user's token has expired. The first sender can answer with a fresh one."
                    .into(),
            );
            self.record.position_mut().pickup_by_ms = None;
            self.emit(
                HandoffState::NeedsInput,
                EventReason::UserTokenExpired,
                EventContent { turns, ..EventContent::default() },
            );
        }
    }

    pub(super) fn asks_for_user_token(&self) -> bool {
        self.record.state() == HandoffState::NeedsInput
            && self.record.handoff().reason() == EventReason::UserTokenExpired
    }

    pub(super) fn renew_user(&mut self, fresh: &EndUser) -> Result<()> {
        self.caller.require_reading(&self.record, self.parent())?;
        let root = self.root();
        self.caller.require_sender(root, None).map_err(|_| {
            Error::denied("only the first sender of a tree may give the end user's token")
        })?;
        require_same_user(self.token_keeper().end_user.as_ref(), fresh)?;
        let keeper_id = self.record.token_keeper_id().to_owned();
        self.renewed_user = Some(fresh.clone());
        self.then(keeper_id, Consequence::UserRenewed(fresh.clone()));
        Ok(())
    }

    /// Goes on, if all that it waited for was a token that has now come.
    pub(super) fn resume_for_user(&mut self) {
        if self.asks_for_user_token()
            && self.user_token_expiry_ms().is_none_or(|at| at > self.env.now_ms)
        {
            self.emit(HandoffState::Queued, EventReason::UserTokenRenewed, EventContent::default());
        }
    }
}

pub fn require_same_user(known: Option<&EndUser>, fresh: &EndUser) -> Result<()> {
    match known {
        Some(known) if known.identity_digest == fresh.identity_digest => Ok(()),
        Some(_) => Err(Error::at(
            ErrorReason::PermissionDenied,
            "user_token",
            "is for another user than the first token",
        )),
        None => Err(Error::invalid("user_token", "the handoff was sent for no end user")),
    }
}

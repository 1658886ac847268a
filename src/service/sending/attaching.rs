//! A child is sent again, by a later run of its parent.

use std::sync::Arc;

use super::{Sending, reused};
use crate::{
    contract::{
        envelope::SCHEMA_PATH,
        error::{Error, Result},
        proto::v1::{result_packet::Output, *},
        results::check_payload,
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::{Action, Inheritance, NewSchema, Origin, runs_again},
        stored::Record,
    },
};

impl Sending {
    /// The stored form of a child's key. That of an erased child stays used, since its work was done.
    pub async fn child_key(&self, caller: &Caller, lease: &LeaseId, key: &str) -> Result<String> {
        let stored = format!("{}/child/{key}", self.records.held(caller, lease).await?.key_scope());
        let Some(id) = self.store.reader().await?.erased_child(&stored).await? else {
            return Ok(stored);
        };
        Err(reused(
            &*self.records.record(&id).await?,
            "was erased: to do its work again, give another `key`",
        ))
    }

    /// Gives the handoff whose newest redrive stands for the send. `first` is the one that its key was used for.
    pub async fn attach(
        &self,
        caller: &Arc<Caller>,
        lease: &LeaseId,
        first: Arc<Record>,
        request: SendHandoffRequest,
    ) -> Result<Arc<Record>> {
        if first.family().sent_at_checkpoint < request.resumed_at_checkpoint {
            return Err(reused(
                &first,
                "is an equal send from before the checkpoint that this run resumed from, \
                 and may or may not be meant: give each such send a `key` of its own",
            ));
        }
        let (child, parent) =
            (self.records.newest(first).await?, self.records.held(caller, lease).await?);
        let failure = match child.state() {
            HandoffState::Failed => {
                self.views.content(&child, false).await?.result.and_then(|it| it.failure)
            }
            _ => None,
        };
        if !runs_again(&child, &parent, failure.as_ref()) {
            return self
                .hold_to_schema(caller, lease, &child, request.envelope())
                .await
                .map(|()| child);
        }
        let inheritance = Inheritance {
            includes_dismissed: parent.includes_dismissed,
            parent: Some(parent),
            lease: Some(lease.clone()),
            ..self.inheritance(&child, false).await?
        };
        let is_retry = inheritance.is_retry();
        let new = self
            .prepare(caller, self.entropy.new_id(), request, Origin::Redrive(Box::new(inheritance)))
            .await?;
        match self.records.change(caller, "", child.id(), "", Action::Redrive(Box::new(new))).await
        {
            // A repeat of this very send may have come first.
            Err(error) if error.reason() == ErrorReason::WrongState => Ok(child),
            // Another handoff has taken its task since.
            Err(error) if error.reason() == ErrorReason::HandoffStateConflict => Ok(child),
            Err(error) if error.reason() == ErrorReason::BudgetSpent && is_retry => Ok(child),
            redriven => redriven,
        }
    }

    /// A result that is there must fit the schema in `envelope`, and one that is to come will have to.
    async fn hold_to_schema(
        &self,
        caller: &Arc<Caller>,
        lease: &LeaseId,
        child: &Record,
        envelope: &Envelope,
    ) -> Result<()> {
        let schema_json = &envelope.return_contract().output_schema_json;
        let is_moot = child.is_final() && child.state() != HandoffState::Completed;
        let sent = self.views.send_in_force(child).await?;
        if is_moot || sent.content().envelope().return_contract().output_schema_json == *schema_json
        {
            return Ok(());
        }
        let namespace_state = self.checker.namespace_for(caller, envelope).await?;
        let Some(schema) = self.checker.output_schema(envelope, &namespace_state).await? else {
            return Ok(());
        };
        schema.vet(SCHEMA_PATH)?;
        let violation =
            match self.views.content(child, false).await?.result.and_then(|result| result.output) {
                Some(Output::OutputJson(text)) => {
                    let checked = self
                        .checker
                        .apart(text.len(), move |limits| Ok(check_payload(&text, &schema, limits)));
                    let pointer =
                        |path: &str| Some(path.replacen("envelope.payload_json", "output", 1));
                    checked.await?.err().map(|error| error.renaming_fields(pointer).to_string())
                }
                _ => Some("it is no JSON".to_owned()),
            };
        if let (HandoffState::Completed | HandoffState::InReview, Some(violation)) =
            (child.state(), &violation)
        {
            let cause = format!(
                "the child {} has a result that does not fit the new schema ({violation}): \
                 allow that result, or give the send another `key` to run it again",
                child.id()
            );
            return Err(Error::at(ErrorReason::ResultDoesNotFit, SCHEMA_PATH, cause)
                .with("handoff_id", child.id()));
        }
        if child.is_final() {
            return Ok(());
        }
        let new = NewSchema {
            lease: lease.clone(),
            schema_json: schema_json.clone(),
            draft: child.content().result,
            draft_fits: violation.is_none(),
        };
        self.records
            .change(caller, "", child.id(), "", Action::ChangeSchema(Box::new(new)))
            .await
            .map(drop)
    }
}

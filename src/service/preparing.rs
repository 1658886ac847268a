//! The checks of a new handoff that need no transaction.

use std::sync::Arc;

use super::{Broker, identity::keep_out, requests::new_id};
use crate::{
    contract::{
        envelope::{self, SCHEMA_PATH, ValidSend, review},
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        lifecycle::{NewHandoff, Origin},
        registry::NamespaceState,
    },
};

impl Broker {
    pub(super) async fn prepare(
        &self,
        caller: &Caller,
        id: String,
        mut request: SendHandoffRequest,
        origin: Origin,
    ) -> Result<NewHandoff> {
        let (namespace_state, user_token) = (
            self.namespace_for(caller, request.envelope()).await?,
            std::mem::take(&mut request.user_token),
        );
        keep_out(&user_token, &request)?;
        let mut new =
            NewHandoff::new(id, self.checker.send(request, &namespace_state).await?, origin);
        let envelope = new.send.envelope();
        // What was once taken can be redriven, even if it would not be taken now.
        if new.inheritance().is_none_or(|inherited| inherited.lease.is_some()) {
            envelope.return_contract().check_return_path()?;
            let schema = self.checker.output_schema(envelope, &namespace_state).await?;
            schema.iter().try_for_each(|schema| schema.vet(SCHEMA_PATH))?;
        }
        if let Some(url) = envelope.return_contract().return_url() {
            self.check_destination(url, "envelope.return_contract.return_path")?;
        }
        let (mut steps, mut payload, mut policy) =
            (envelope::steps(envelope), &envelope.payload_json, envelope.policy());
        let mut is_covered = false;
        if let Some(inherited) = new.inheritance() {
            if !inherited.is_fresh {
                steps.clone_from(&inherited.from.plan().steps);
                policy = inherited.from.handoff().policy();
            }
            steps.push(Step { routes: inherited.route.iter().cloned().collect() });
            payload = inherited
                .content
                .transfer
                .iter()
                .map(|transfer| &transfer.payload_json)
                .find(|text| !text.is_empty())
                .unwrap_or(payload);
            // No work begins before a fresh token comes, and that is checked then.
            is_covered = user_token.is_empty()
                && (inherited.end_user.is_some() || inherited.parent.is_some());
        }
        let routes: Vec<_> = steps.into_iter().flat_map(|step| step.routes).collect();
        let input_violations = self
            .checker
            .input_violations(&routes, &envelope.task().r#type, payload, &namespace_state)
            .await;
        let stands_alone = new.inheritance().is_some_and(|inherited| inherited.stands_alone);
        let end_user = match new.parent_id().filter(|_| !stands_alone) {
            Some(_) if !user_token.is_empty() => {
                return Err(Error::invalid(
                    "user_token",
                    "a child works for its parent's end user",
                ));
            }
            None if !is_covered => self.end_user(caller, &user_token, policy).await?,
            _ => None,
        };
        (new.input_violations, new.end_user) = (input_violations, end_user);
        Ok(new)
    }

    /// The caller's namespace, with any named schema that another replica has only just stored.
    pub(super) async fn namespace_for(
        &self,
        caller: &Caller,
        envelope: &Envelope,
    ) -> Result<Arc<NamespaceState>> {
        let namespace_state = self.namespace(caller)?;
        let may_be_behind = self.store.shared().is_some()
            && envelope.return_contract().output_schema_json.contains('@');
        if may_be_behind && self.checker.output_schema(envelope, &namespace_state).await.is_err() {
            self.catch_up().await?;
            return self.namespace(caller);
        }
        Ok(namespace_state)
    }

    /// The review of a draft, if the handoff's contract names a reviewer. `sent` is its first event.
    pub(super) async fn review_of(
        &self,
        sent: Arc<HandoffEvent>,
        draft: &ResultPacket,
    ) -> Result<Option<Box<NewHandoff>>> {
        if sent.content().envelope().return_contract().reviewer.is_none() {
            return Ok(None);
        }
        let draft = draft.clone();
        let prepared = self.checker.run(prost::Message::encoded_len(&draft), move |limits| {
            let origin = Origin::Review { parent_id: sent.handoff_id.clone() };
            let envelope = review::envelope(sent.content().envelope(), &draft, limits);
            Ok(envelope.map(|envelope| {
                Box::new(NewHandoff::new(new_id(), ValidSend::trusted(envelope), origin))
            }))
        });
        prepared.await
    }
}

//! The checks of a new handoff that need no transaction.

use super::Sending;
use crate::{
    contract::{
        envelope::{self, SCHEMA_PATH},
        error::{Error, Result},
        files::References,
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        lifecycle::{NewHandoff, Origin},
    },
    service::{identity::keep_out, requests::check_destination},
};

impl Sending {
    pub async fn prepare(
        &self,
        caller: &Caller,
        id: String,
        mut request: SendHandoffRequest,
        origin: Origin,
    ) -> Result<NewHandoff> {
        let (namespace_state, user_token) = (
            self.checker.namespace_for(caller, request.envelope()).await?,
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
            check_destination(&self.destinations, url, "envelope.return_contract.return_path")?;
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
            None if !is_covered => self.identity.end_user(caller, &user_token, policy).await?,
            _ => None,
        };
        let references = References::default().envelope(envelope);
        new.files = match new.inheritance() {
            // The handoff that it takes over from refers to all of these.
            Some(inherited) => references.content(&inherited.content).digests(),
            None => self.files.vouch(caller, new.origin.lease(), references).await?,
        };
        (new.input_violations, new.end_user) = (input_violations, end_user);
        Ok(new)
    }
}

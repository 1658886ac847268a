//! A holder passes its handoff on.

use std::sync::Arc;

use prost::Message;

use super::Holding;
use crate::{
    contract::{
        envelope::{self, Checks},
        error::{Error, Result},
        packet,
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        lifecycle::{HolderAction, NewRoutes, Outcome},
        routing::qualified,
    },
    service::{handler::serves, requests::caller_key},
};

serves!(holding: transfer_handoff);

impl Holding {
    pub async fn transfer_handoff(
        &self,
        caller: &Arc<Caller>,
        request: TransferHandoffRequest,
    ) -> Result<TransferHandoffResponse> {
        self.transfer(caller, request, None).await.map(|()| TransferHandoffResponse {})
    }

    /// A send from the agent that is at work on its task passes that handoff on. Gives its id if so.
    pub async fn transfer_task(
        &self,
        caller: &Arc<Caller>,
        send: &SendHandoffRequest,
    ) -> Result<Option<String>> {
        let task_id = &send.envelope().task().id;
        // The key outlives the lease, since a repeat comes when the caller has none.
        let key = caller_key(caller, "transfer", "", &send.idempotency_key)
            .filter(|key| !key.contains(char::is_control));
        let known = self.store.reader().await?.requests(key.iter().cloned().collect()).await?;
        if let Some((id, _)) = known.into_values().next()
            && self.records.record(&id).await?.handoff().task_id == *task_id
        {
            return Ok(Some(id));
        }
        let Some((id, current)) = self.lease_on_task(caller, task_id).await? else {
            return Ok(None);
        };
        let lease_token =
            if send.lease_token.is_empty() { current } else { send.lease_token.clone() };
        let request = TransferHandoffRequest { lease_token, ..packet::as_transfer(send)? };
        self.transfer(caller, request, key).await.map(|()| Some(id))
    }

    async fn transfer(
        &self,
        caller: &Arc<Caller>,
        request: TransferHandoffRequest,
        key: Option<String>,
    ) -> Result<()> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let bytes = request.encoded_len();
        let new = NewRoutes {
            routes: request.routes,
            transfer: request.transfer.unwrap_or_default(),
            policy: request.policy.unwrap_or_default(),
            checkpoint: request.checkpoint_json,
            input_violations: Default::default(),
        };
        let mut new = self
            .checker
            .run(bytes, move |limits| check_transfer(&new, Checks::new(limits)).map(|()| new))
            .await?;

        // What this transfer leaves unsaid stays as an earlier one had it.
        let record = self.records.record(&lease.handoff_id).await?;
        let content = self.views.content(&record, true).await?;
        let earlier = content.transfer.clone().unwrap_or_default();
        new.transfer.state = new.transfer.state.or(earlier.state);
        if new.transfer.payload_json.is_empty() {
            new.transfer.payload_json = earlier.payload_json;
        }
        let payload = Some(&new.transfer.payload_json)
            .filter(|text| !text.is_empty())
            .unwrap_or(&content.envelope().payload_json);
        let later = record
            .plan()
            .steps
            .iter()
            .skip(record.position().step as usize + 1)
            .flat_map(|step| &step.routes);
        let routes: Vec<_> = new.routes.iter().chain(later).cloned().collect();
        new.input_violations = self
            .checker
            .input_violations(
                &routes,
                &record.handoff().task_type,
                payload,
                &self.registry.namespace(caller)?,
            )
            .await;
        let mut command = self
            .command(caller, &lease, &request.request_id, HolderAction::Transfer(Box::new(new)))
            .await?;
        command.request_key = key.or(command.request_key);
        let Outcome { record, .. } = self.engine.carry_out(command).await?;
        if record.id() == lease.handoff_id {
            return Ok(());
        }
        let cause = format!("was used to transfer the handoff {}", record.id());
        Err(Error::at(ErrorReason::IdempotencyKeyReused, "idempotency_key", cause))
    }

    /// The handoff in which the caller is at work on a task, and its lease token.
    async fn lease_on_task(
        &self,
        caller: &Caller,
        task_id: &str,
    ) -> Result<Option<(String, String)>> {
        let id = match caller.lease() {
            Some(lease) => Some(lease.handoff_id.clone()),
            None if task_id.contains(char::is_control) => None,
            None => self
                .store
                .reader()
                .await?
                .task_claims(vec![qualified(&caller.namespace, task_id)])
                .await?
                .pop()
                .map(|(_, claim)| claim.handoff_id),
        };
        let Some(id) = id.filter(|_| !task_id.is_empty()) else { return Ok(None) };
        let record = self.records.record(&id).await?;
        Ok(self
            .views
            .lease(&record)
            .filter(|_| caller.holds(&record) && record.handoff().task_id == task_id)
            .map(|lease| (id, lease.token)))
    }
}

fn check_transfer(new: &NewRoutes, mut checks: Checks<'_>) -> Result<()> {
    envelope::check_routes("routes", &new.routes, &mut checks);
    envelope::check_policy("policy", &new.policy, &mut checks);
    checks.checkpoint(&new.checkpoint);
    if checks.size(
        "transfer",
        new.transfer.encoded_len(),
        "max_envelope_bytes",
        checks.limits.max_envelope_bytes,
    ) {
        checks.json("transfer.payload_json", &new.transfer.payload_json);
        new.transfer
            .state
            .iter()
            .for_each(|state| checks.artifacts("transfer.state.artifacts", &state.artifacts));
    }
    checks.finish()
}

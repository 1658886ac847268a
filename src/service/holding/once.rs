//! Saved results.

use std::sync::Arc;

use super::Holding;
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        auth::{Caller, LeaseId},
        lifecycle::{HolderAction, OnceAct, OnceCall},
    },
    service::handler::serves,
};

serves!(holding: begin_once, finish_once);

impl Holding {
    pub async fn begin_once(
        &self,
        caller: &Arc<Caller>,
        request: BeginOnceRequest,
    ) -> Result<BeginOnceResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let act =
            OnceAct::Begin { at_most_once: request.at_most_once, request_id: request.request_id };
        let call = self.once_call(caller, &lease, request.name, act).await?;
        let key = call.key.clone();
        self.hold(caller, &lease, "", HolderAction::Once(call)).await?;
        let once = self.store.reader().await?.onces(vec![key]).await?.into_values().next();
        let Some(saved) = once.filter(|once| once.sequence > 0) else {
            return Ok(BeginOnceResponse::default());
        };
        let event = self.events.event_at(&saved.handoff_id, saved.sequence).await?;
        Ok(BeginOnceResponse { value_json: event.content().saved_value_json.clone() })
    }

    pub async fn finish_once(
        &self,
        caller: &Arc<Caller>,
        request: FinishOnceRequest,
    ) -> Result<FinishOnceResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let FinishOnceRequest { name, value_json, withdraw, request_id, .. } = request;
        if value_json.contains(&lease.token(&self.keyring)) {
            return Err(Error::invalid("value_json", "holds the lease token, which is a secret"));
        }
        let act = self.checker.run(value_json.len(), move |limits| {
            let mut checks = Checks::new(limits);
            checks.require(
                value_json.is_empty() == withdraw,
                "value_json",
                "give either a value or withdraw",
            );
            if checks.size(
                "value_json",
                value_json.len(),
                "max_result_bytes",
                limits.max_result_bytes,
            ) {
                checks.json("value_json", &value_json);
            }
            checks
                .finish()
                .map(|()| if withdraw { OnceAct::Withdraw } else { OnceAct::Save { value_json } })
        });
        let call = self.once_call(caller, &lease, name, act.await?).await?;
        self.hold(caller, &lease, &request_id, HolderAction::Once(call))
            .await
            .map(|_| FinishOnceResponse {})
    }

    async fn once_call(
        &self,
        caller: &Caller,
        lease: &LeaseId,
        name: String,
        act: OnceAct,
    ) -> Result<OnceCall> {
        let mut checks = Checks::new(&self.limits);
        checks.require(!name.is_empty(), "name", "is required");
        checks.key("name", &name);
        checks.finish()?;
        let key = format!("{}/{name}", self.records.held(caller, lease).await?.key_scope());
        Ok(OnceCall { name, key, act })
    }
}

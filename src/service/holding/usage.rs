//! A holder says what its work has consumed.

use std::sync::Arc;

use super::Holding;
use crate::{
    contract::{envelope::Checks, error::Result, proto::v1::*},
    domain::{auth::Caller, lifecycle::HolderAction},
    service::handler::serves,
};

serves!(holding: add_usage);

impl Holding {
    pub async fn add_usage(
        &self,
        caller: &Arc<Caller>,
        request: AddUsageRequest,
    ) -> Result<AddUsageResponse> {
        let lease = self.identity.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.identity.screen(&lease, &request).await?;
        let AddUsageRequest { model, usage, key, request_id, .. } = request;
        let mut checks = Checks::new(&self.limits);
        checks.key("model", &model);
        checks.key("key", &key);
        checks.require(usage.is_some(), "usage", "is required");
        checks.finish()?;
        let action = HolderAction::AddUsage(ModelUsage { model, usage });
        let mut command = self.command(caller, &lease, &request_id, action).await?;
        if !key.is_empty() {
            command.request_key = Some(format!(
                "{}/usage/{key}",
                self.records.held(caller, &lease).await?.key_scope()
            ));
        }
        self.engine.carry_out(command).await.map(|_| AddUsageResponse {})
    }
}

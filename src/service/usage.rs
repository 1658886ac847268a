//! A holder says what its work has consumed.

use std::sync::Arc;

use super::{Broker, holding::held_command};
use crate::{
    contract::{envelope::Checks, error::Result, proto::v1::*},
    domain::{auth::Caller, lifecycle::HolderAction},
};

impl Broker {
    pub async fn add_usage(
        &self,
        caller: &Arc<Caller>,
        request: AddUsageRequest,
    ) -> Result<AddUsageResponse> {
        let lease = self.lease_in(caller, &request.lease_token, &request.request_id)?;
        self.screen(&lease, &request).await?;
        let AddUsageRequest { model, usage, key, request_id, .. } = request;
        let mut checks = Checks::new(&self.limits);
        checks.key("model", &model);
        checks.key("key", &key);
        checks.require(usage.is_some(), "usage", "is required");
        checks.finish()?;
        let action = HolderAction::AddUsage(ModelUsage { model, usage });
        let mut command = held_command(caller, &lease, &request_id, action);
        if !key.is_empty() {
            command.request_key =
                Some(format!("{}/usage/{key}", self.held(caller, &lease).await?.key_scope()));
        }
        self.carry_out(command).await.map(|_| AddUsageResponse {})
    }
}

//! Which lease a call is about.

use super::Identity;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::auth::{Caller, LeaseId},
    service::requests::handoff_id,
};

impl Identity {
    /// A name for a lease that is no secret, for a door that keeps tokens from its clients.
    pub fn lease_name(&self, token: &str) -> String {
        LeaseId::verify(token, &self.keyring).map(|lease| lease.name()).unwrap_or_default()
    }

    /// The token of the lease with that name, if the caller holds it. For one that has ended, a token
    /// that is good only for repeating its calls.
    pub async fn lease_named(&self, caller: &Caller, name: &str) -> Result<String> {
        let (id, _) = name
            .split_once('.')
            .ok_or_else(|| Error::invalid("work_id", "is not from take_work"))?;
        let record = self.records.visible(caller, &handoff_id("work_id", id)?).await?;
        let lease = match LeaseId::of(&record).filter(|lease| lease.name() == name) {
            Some(current) => Some(current).filter(|_| caller.holds(&record)),
            None => LeaseId::named(name, &caller.namespace, &caller.name).filter(|ended| {
                !ended.is_current(&record)
                    && record.holders.contains(&caller.name)
                    && caller.is_meant_in(&record)
            }),
        };
        let lost = || Error::new(ErrorReason::LeaseLost, "this work is no longer yours: stop it");
        lease.map(|lease| lease.token(&self.keyring)).ok_or_else(lost)
    }

    /// The handoff that a lease of the caller's is on.
    pub fn handoff_under(&self, caller: &Caller, lease_token: &str) -> Result<String> {
        self.lease_in(caller, lease_token, "").map(|lease| lease.handoff_id)
    }

    /// The lease that a call is about: the one that it names, or the one that is its credential.
    pub fn lease_in(&self, caller: &Caller, token: &str, request_id: &str) -> Result<LeaseId> {
        self.checker.checks(request_id).finish()?;
        if token.is_empty() {
            return caller
                .lease()
                .cloned()
                .ok_or_else(|| Error::invalid("lease_token", "is required"));
        }
        let lease = LeaseId::verify(token, &self.keyring);
        let lease =
            lease.ok_or_else(|| Error::invalid("lease_token", "was not issued by this server"))?;
        let is_callers = (&lease.namespace, &lease.agent) == (&caller.namespace, &caller.name);
        if !is_callers || caller.lease().is_some_and(|credential| *credential != lease) {
            return Err(Error::at(
                ErrorReason::PermissionDenied,
                "lease_token",
                "is not the caller's",
            ));
        }
        Ok(lease)
    }
}

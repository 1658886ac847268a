//! Retiring a key of the keyring.

use std::sync::Arc;

use super::Administration;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::*,
    },
    domain::{
        auth::Caller,
        registry::{DEFAULT_NAMESPACE, Entry, kind, unknown},
        stored::{KeyRecord, Record},
    },
    service::{handler::serves, registry::Act},
    storage::Filter,
};

serves!(administration: retire_key);

impl Administration {
    pub async fn retire_key(
        &self,
        caller: &Arc<Caller>,
        request: RetireKeyRequest,
    ) -> Result<RetireKeyResponse> {
        caller.require_operator()?;
        self.registry.catch_up().await?;
        let act = self.registry.act(caller, "retire key", &request.id, &request.request_id)?;
        let (registry, id) = (self.registry.current(), request.id);
        let known = registry.keys.keys().map(String::as_str);
        let stored = registry
            .keys
            .get(&id)
            .ok_or_else(|| unknown(ErrorReason::NotFound, "id", "key", &id, known))?;
        let in_use = |cause: String| Err(Error::at(ErrorReason::WrongState, "id", cause));
        if stored.is_retired {
            return Ok(RetireKeyResponse {});
        }
        if self.keyring.active().id == id {
            return in_use(
                "this server signs with it: rotate, and restart every server first".into(),
            );
        }
        if let Some(record) = self.dependent_of(&id).await? {
            return in_use(format!(
                "the handoff {} in {} depends on it, until it ends",
                record.id(),
                record.namespace
            ));
        }
        let entry =
            Entry::put("", kind::KEY, &id, &KeyRecord { is_retired: true, ..stored.clone() });
        let act = Act { namespace: DEFAULT_NAMESPACE.into(), ..act };
        self.registry
            .administer(caller, act, |_, _| Ok(vec![entry]))
            .await
            .map(|_| RetireKeyResponse {})
    }

    /// A handoff that is live, or has a notification still to be sent, and needs the key.
    async fn dependent_of(&self, key_id: &str) -> Result<Option<Record>> {
        let is_live =
            |state: &i32| HandoffState::try_from(*state).is_ok_and(|state| !state.is_final());
        for namespace in self.registry.current().namespaces.keys() {
            let mut live = Filter {
                states: (1..32).filter(is_live).collect(),
                ..Filter::tagged(namespace, [])
            };
            while let Some(page) = self.records.next_page(&mut live).await? {
                if let Some(record) = page.into_iter().find(|record| record.depends_on_key(key_id))
                {
                    return Ok(Some(record));
                }
            }
        }
        let mut after = String::new();
        loop {
            let mut reader = self.store.reader().await?;
            let pushes = reader.pushes_after(&after).await?;
            let Some((last, _)) = pushes.last() else { return Ok(None) };
            after.clone_from(last);
            let records = reader.records(pushes.into_iter().map(|(_, id)| id).collect()).await?;
            if let Some(record) = records.into_iter().find(|record| record.depends_on_key(key_id)) {
                return Ok(Some(record));
            }
        }
    }
}

//! Where A2A clients want to be told of their tasks, and what they are told.

use std::sync::Arc;

use a2a::{AuthenticationInfo, StreamResponse, TaskPushNotificationConfig as Config};

use super::{Composed, Outbox};
use crate::{
    contract::{
        envelope::Checks,
        error::{Error, Result},
        packet::a2a::v03,
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, check_push_targets},
        outbox::{OutboxMessage, push_kind, short_hash},
        stored::{PushTarget, Record},
    },
    service::requests::check_destination,
};

const MAX_TEXT_BYTES: usize = 4096;

impl Outbox {
    pub fn can_push(&self) -> bool {
        !self.destinations.is_empty()
    }

    /// Checks a configuration, and encrypts its secrets.
    pub fn push_target(&self, config: &Config, site: &str) -> Result<PushTarget> {
        check_destination(&self.destinations, &config.url, "url")?;
        let authentication = config.authentication.as_ref();
        let secrets = [
            config.token.as_deref(),
            authentication.map(|given| given.scheme.as_str()),
            authentication.and_then(|given| given.credentials.as_deref()),
        ]
        .map(Option::unwrap_or_default);
        let id = config
            .id
            .clone()
            .filter(|id| !id.is_empty())
            .unwrap_or_else(|| short_hash(&config.url));
        let mut checks = Checks::new(&self.limits);
        checks.key("id", &id);
        checks.require(
            secrets[2].is_empty() || !secrets[1].is_empty(),
            "authentication.scheme",
            "is required with credentials",
        );
        checks.require(config.url.len() <= MAX_TEXT_BYTES, "url", "is over 4 KiB");
        for (path, text) in ["token", "authentication.scheme", "authentication.credentials"]
            .into_iter()
            .zip(secrets)
        {
            let is_header = text.len() <= MAX_TEXT_BYTES
                && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
            checks.require(is_header, path, "must be at most 4 KiB of printable ASCII");
        }
        checks.finish()?;
        let key = self.keyring.active();
        let encrypted_secrets = key.encrypt(&secrets.join("\n"), rand::random())?;
        Ok(PushTarget {
            id,
            url: config.url.clone(),
            key_id: key.id.clone(),
            encrypted_secrets,
            site: site.to_owned(),
            is_v03: false,
        })
    }

    /// Sets a task's target or, with `None`, removes it.
    pub async fn set_push_target(
        &self,
        caller: &Arc<Caller>,
        agent: &str,
        task_id: &str,
        id: &str,
        target: Option<PushTarget>,
    ) -> Result<()> {
        let record = self.records.task_record(caller, agent, task_id).await?;
        self.records
            .change(caller, "push", record.id(), "", Action::Push(id.to_owned(), target))
            .await
            .map(drop)
    }

    /// Fails if a task could not take this target.
    pub async fn check_push_limit(
        &self,
        caller: &Caller,
        agent: &str,
        task_id: &str,
        target: &PushTarget,
    ) -> Result<()> {
        let record = self.records.task_record(caller, agent, task_id).await?;
        check_push_targets(
            record.push_targets.iter().filter(|known| known.id != target.id).count() + 1,
        )
    }

    /// A task's push configurations, in the order of their ids and without their credentials.
    pub async fn push_configs(
        &self,
        caller: &Caller,
        agent: &str,
        task_id: &str,
    ) -> Result<Vec<Config>> {
        let record = self.records.task_record(caller, agent, task_id).await?;
        caller.require_sender(&record, self.records.parent_of(&record).await?.as_deref())?;
        let shown = |target: &PushTarget| {
            let [token, scheme, _] = self.secrets_of(target);
            Config {
                url: target.url.clone(),
                id: Some(target.id.clone()),
                task_id: record.id().to_owned(),
                token,
                authentication: scheme
                    .map(|scheme| AuthenticationInfo { scheme, credentials: None }),
                tenant: None,
            }
        };
        let mut configs: Vec<_> = record.push_targets.iter().map(shown).collect();
        configs.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(configs)
    }

    fn secrets_of(&self, target: &PushTarget) -> [Option<String>; 3] {
        let text = self
            .keyring
            .key(&target.key_id)
            .and_then(|key| key.decrypt(&target.encrypted_secrets))
            .unwrap_or_default();
        let mut lines = text.split('\n');
        [(); 3].map(|()| lines.next().filter(|line| !line.is_empty()).map(str::to_owned))
    }

    pub async fn compose_push(
        &self,
        message: &OutboxMessage,
        record: &Record,
    ) -> Result<Option<Composed>> {
        let target = record
            .push_targets
            .iter()
            .find(|target| push_kind(target) == message.kind && target.url == message.url);
        let Some([token, scheme, credentials]) = target.map(|target| self.secrets_of(target))
        else {
            return Ok(None);
        };
        let task = StreamResponse::Task(
            self.views
                .snapshot(record, target.map_or("", |target| &target.site))
                .await?
                .task(None)?,
        );
        let task = a2a_pb::protojson_conv::to_value(&task).map_err(Error::internal)?;
        let (kind, task) = match target.is_some_and(|target| target.is_v03) {
            true => ("application/json", v03::unkeyed(task)),
            false => ("application/a2a+json", task),
        };
        let headers = [
            ("content-type", Some(kind.into())),
            ("x-a2a-notification-token", token),
            (
                "authorization",
                scheme
                    .zip(credentials)
                    .map(|(scheme, credentials)| format!("{scheme} {credentials}")),
            ),
        ];
        Ok(Some(Composed {
            signer: record.handoff().sender.clone(),
            headers: headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            body: task.to_string(),
        }))
    }
}

//! Statistics and metrics, and what a commit tells monitoring systems.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{
    clock::Clock, engine::EngineHandle, handler::serves, health::Health, registry::LiveRegistry,
    telemetry::Metrics,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            time::{duration, duration_ms, timestamp},
            v1::*,
        },
    },
    domain::{
        auth::Caller,
        rollup::by_name,
        routing::qualified,
        stored::{Counts, Rollup},
    },
    service::telemetry::Standing,
    storage::{PERIODS, Store, start_of},
};

const DEFAULT_WINDOW_MS: i64 = 24 * 3_600_000;

pub struct Monitoring {
    pub(super) clock: Clock,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) health: Arc<Health>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
}

serves!(monitoring: get_statistics);

impl Monitoring {
    pub async fn get_statistics(
        &self,
        caller: &Arc<Caller>,
        request: GetStatisticsRequest,
    ) -> Result<GetStatisticsResponse> {
        caller.require(Right::Observe)?;
        let window_ms = request.window.map_or(DEFAULT_WINDOW_MS, duration_ms);
        let period =
            PERIODS.into_iter().find(|(_, longest_ms)| (1..=*longest_ms).contains(&window_ms));
        let (period_ms, _) = period.ok_or_else(|| {
            Error::invalid("window", "must be more than zero, and at most 366 days")
        })?;
        let mut reader = self.store.reader().await?;
        let now_ms = self.clock.adjust(reader.moment().await?.database_ms);
        let start_ms = start_of(now_ms - window_ms, period_ms);
        let rollups = reader.rollups(&caller.namespace, period_ms, start_ms).await?;
        drop(reader);

        let starts = (start_ms..=now_ms).step_by(period_ms as usize);
        let mut trend: BTreeMap<_, _> =
            starts.map(|start_ms| (start_ms, Counts::default())).collect();
        let mut whole = Rollup::default();
        for (start_ms, rollup) in rollups {
            let rollup = rollup
                .seen_with(|level| caller.is_administrator() || caller.role.is_cleared_for(level));
            whole.add(&rollup);
            rollup.total.iter().for_each(|total| trend.entry(start_ms).or_default().add(total));
        }
        let point = |(start_ms, counts): (i64, Counts)| Statistics {
            start_time: Some(timestamp(start_ms)),
            ..counts.statistics()
        };
        Ok(GetStatisticsResponse {
            start_time: Some(timestamp(start_ms)),
            period: Some(duration(period_ms)),
            total: Some(whole.total.unwrap_or_default().statistics()),
            agents: by_name(whole.agents, false),
            schemas: by_name(whole.schemas, true),
            task_types: by_name(whole.task_types, false),
            models: by_name(whole.models, false),
            trend: trend.into_iter().map(point).collect(),
        })
    }

    /// The operator sees every namespace, and an observer its own.
    pub async fn scrape(&self, caller: &Caller) -> Result<String> {
        caller.require(Right::Observe)?;
        let only = Some(caller.namespace.as_str()).filter(|_| !caller.is_operator());
        let is_ready = *self.health.readiness().borrow();
        // The counters are wanted most when the database is down.
        let agents = if is_ready { self.standings(only).await } else { Ok(Vec::new()) };
        let agents = agents
            .inspect_err(|error| tracing::warn!(%error, "the metrics lack the queues"))
            .unwrap_or_default();
        self.metrics.encode(only, is_ready, &agents)
    }

    async fn standings(&self, only: Option<&str>) -> Result<Vec<Standing>> {
        let (registry, breakers, now_ms) =
            (self.registry.current(), self.engine.breakers(), self.clock.now_ms());
        let namespaces =
            registry.namespaces.iter().filter(|(name, _)| only.is_none_or(|only| only == *name));
        let agents: Vec<_> = namespaces
            .flat_map(|(namespace, namespace_state)| {
                namespace_state.agents.keys().map(move |agent| (namespace, agent))
            })
            .collect();
        let mut reader = self.store.reader().await?;
        let loads = reader
            .loads(agents.iter().map(|(namespace, agent)| qualified(namespace, agent)).collect())
            .await?;
        let queues = reader.queues().await?.into_iter();
        let queues: HashMap<_, _> =
            queues.map(|(agent, length, oldest)| (agent, (length, sent_at_ms(&oldest)))).collect();
        let standing = |(namespace, agent): (&String, &String)| {
            let key = qualified(namespace, agent);
            let (queued, sent_at_ms) = queues.get(&key).copied().unwrap_or_default();
            Standing {
                namespace: namespace.clone(),
                agent: agent.clone(),
                queued,
                oldest_ms: sent_at_ms.map_or(0, |at| now_ms - at),
                load: loads.get(&key).copied().unwrap_or(0),
                breaker: breakers.state(namespace, agent, now_ms),
            }
        };
        Ok(agents.into_iter().map(standing).collect())
    }
}

/// An id starts with the time of its send.
fn sent_at_ms(id: &str) -> Option<i64> {
    (uuid::Uuid::try_parse(id).ok()?.as_u128() >> 80).try_into().ok()
}

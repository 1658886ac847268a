//! Statistics and metrics, and what a commit tells monitoring systems.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    clock::Clock, handler::serves, health::Health, registry::LiveRegistry, telemetry::Metrics,
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
        proto::{
            time::{duration, duration_ms, timestamp},
            v1::*,
        },
    },
    domain::{
        auth::Caller,
        rollup::by_name,
        routing::{qualified, routes_of},
        stored::{Counts, Rollup},
    },
    engine::Queue,
    service::telemetry::{RouteDepth, Standing},
    storage::{PERIODS, Store, start_of},
};

const DEFAULT_WINDOW_MS: i64 = 24 * 3_600_000;

pub struct Monitoring {
    pub(super) clock: Clock,
    pub(super) health: Arc<Health>,
    pub(super) limits: Arc<Limits>,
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
            senders: by_name(whole.senders, false),
            builds: by_name(whole.builds, false),
            trend: trend.into_iter().map(point).collect(),
        })
    }

    /// The operator sees every namespace, and an observer its own.
    pub async fn scrape(&self, caller: &Caller) -> Result<String> {
        caller.require(Right::Observe)?;
        let only = Some(caller.namespace.as_str()).filter(|_| !caller.is_operator());
        let is_ready = *self.health.readiness().borrow();
        // The counters are wanted most when the database is down.
        let standings = if is_ready { self.standings(only).await } else { Ok(Default::default()) };
        let (agents, routes) = standings
            .inspect_err(|error| tracing::warn!(%error, "the metrics lack the queues"))
            .unwrap_or_default();
        self.metrics.encode(only, is_ready, &agents, &routes)
    }

    async fn standings(&self, only: Option<&str>) -> Result<(Vec<Standing>, Vec<RouteDepth>)> {
        let (registry, now_ms) = (self.registry.current(), self.clock.now_ms());
        let (mut reader, mut standings, mut depths) =
            (self.store.reader().await?, Vec::new(), Vec::new());
        for (namespace, state) in
            registry.namespaces.iter().filter(|(name, _)| only.is_none_or(|only| only == *name))
        {
            let (routes, mut queues) =
                (reader.routes_in(namespace).await?, BTreeMap::<_, Vec<_>>::new());
            for Queue { id, audience, .. } in reader.queues(routes, 0).await? {
                let (length, oldest) = reader.queue_length(&id, usize::MAX).await?;
                let oldest = reader.records(Vec::from_iter(oldest)).await?.pop();
                let age_ms = oldest.map_or(0, |record| now_ms - record.handoff().due_from_ms());
                let route = match audience.agent.as_str() {
                    "" => format!("capability:{}", audience.capabilities.join("+")),
                    agent => format!("agent:{agent}"),
                };
                depths.push(RouteDepth { namespace: namespace.clone(), route, length });
                queues.entry(id.route).or_default().push((audience, length, age_ms));
            }
            let names: Vec<_> =
                state.agents.keys().map(|name| qualified(namespace, name)).collect();
            let loads = reader.loads(names.clone(), usize::MAX).await?;
            let mut breakers = reader.restraints(names).await?.breakers;
            breakers.retain(|_, _| self.limits.has_breakers());
            for (name, agent) in &state.agents {
                let on_routes =
                    routes_of(namespace, agent).into_iter().filter_map(|route| queues.get(&route));
                let own: Vec<_> = on_routes
                    .flatten()
                    .filter(|(audience, ..)| audience.admits(name, state))
                    .collect();
                standings.push(Standing {
                    namespace: namespace.clone(),
                    agent: name.clone(),
                    queued: own.iter().map(|(_, length, _)| length).sum(),
                    oldest_ms: own.iter().map(|(.., age_ms)| *age_ms).max().unwrap_or(0),
                    load: loads.get(&qualified(namespace, name)).copied().unwrap_or(0),
                    breaker: breakers
                        .remove(&qualified(namespace, name))
                        .unwrap_or_default()
                        .state(now_ms),
                    is_paused: state.pauses.contains_key(name),
                });
            }
        }
        Ok((standings, depths))
    }
}

//! Prometheus metrics. Counters are this replica's own; queues and loads are the database's.

use std::{
    collections::HashSet,
    sync::{Mutex, PoisonError, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            Word,
            time::{duration_ms, timestamp_ms},
            v1::{BreakerState, HandoffEvent},
        },
    },
    domain::{routing::qualified, stored::Record},
};

/// Agents and models come and go, and a series stays. Those past this many share one label.
const MAX_AGENTS: usize = 200;
const OTHER: &str = "(other)";

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

pub struct Metrics {
    registry: Registry,
    agents: Mutex<HashSet<String>>,
    models: Mutex<HashSet<String>>,
    calls: Family<Labels<3>, Counter>,
    call_times: Histograms<2>,
    sent: Family<Labels<1>, Counter>,
    ended: Family<Labels<4>, Counter>,
    retries: Family<Labels<3>, Counter>,
    refusals: Family<Labels<3>, Counter>,
    tokens: Family<Labels<3>, Counter>,
    cost: Family<Labels<2>, Counter>,
    model_cost: Family<Labels<2>, Counter>,
    run_costs: Histograms<2>,
    tool_calls: Family<Labels<3>, Counter>,
    handoff_times: Histograms<2>,
    queued_times: Histograms<2>,
    working_times: Histograms<2>,
    webhooks: Family<Labels<1>, Counter>,
    batch_sizes: Histogram,
    commit_times: Histogram,
}

/// An agent as it stands at a scrape.
pub struct Standing {
    pub namespace: String,
    pub agent: String,
    pub queued: u32,
    pub oldest_ms: i64,
    pub load: u32,
    pub breaker: BreakerState,
    pub is_paused: bool,
}

/// The length of one of a route's queues.
pub struct RouteDepth {
    pub namespace: String,
    pub route: String,
    pub length: u32,
}

fn bounded(
    known: &Mutex<HashSet<String>>,
    namespace: &str,
    label: &'static str,
    name: &str,
) -> Labels<2> {
    let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
    let key = qualified(namespace, name);
    let has_label = known.contains(&key) || (known.len() < MAX_AGENTS && known.insert(key));
    let name = if has_label { name } else { OTHER }.to_owned();
    [("namespace", namespace.to_owned()), (label, name)]
}

fn registered<M: prometheus_client::registry::Metric + Clone>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    metric: M,
) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("baton");
        let short: fn() -> Histogram = || Histogram::new(exponential_buckets(0.00025, 4.0, 10));
        let long: fn() -> Histogram = || Histogram::new(exponential_buckets(0.01, 3.0, 13));
        let costs: fn() -> Histogram = || Histogram::new(exponential_buckets(100.0, 4.0, 12));
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Family::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {
                registered(&mut registry, $name, $help, $metric)
            };
        }
        Self {
            calls: metric!("calls", "Calls that were answered"),
            call_times: metric!(
                "call_duration_seconds",
                "Time until a response began, waits included",
                Family::new_with_constructor(short)
            ),
            sent: metric!("handoffs_sent", "Handoffs that were taken"),
            ended: metric!("handoffs_ended", "Handoffs that ended"),
            retries: metric!("retries", "Failed attempts that were followed by another"),
            refusals: metric!("results_refused", "Results that did not fit their contracts"),
            tokens: metric!("tokens", "Tokens that receivers reported"),
            cost: metric!("cost_micros", "Money that receivers reported, in millionths"),
            model_cost: metric!("model_cost_micros", "The same, where they named a model"),
            run_costs: metric!(
                "run_cost_micros",
                "The cost of a whole run, when its first handoff ends",
                Family::new_with_constructor(costs)
            ),
            tool_calls: metric!("tool_calls", "Answers to requests to call a tool"),
            handoff_times: metric!(
                "handoff_duration_seconds",
                "Time from send to end",
                Family::new_with_constructor(long)
            ),
            queued_times: metric!(
                "handoff_queued_seconds",
                "Time that an ended handoff was queued",
                Family::new_with_constructor(long)
            ),
            working_times: metric!(
                "handoff_working_seconds",
                "Time that an ended handoff was worked on",
                Family::new_with_constructor(long)
            ),
            webhooks: metric!("webhook_attempts", "Attempts to deliver a webhook"),
            batch_sizes: metric!(
                "batch_size",
                "Commands in a transaction",
                Histogram::new(exponential_buckets(1.0, 2.0, 9))
            ),
            commit_times: metric!(
                "commit_duration_seconds",
                "Time for a transaction, from its start until it is on disk",
                short()
            ),
            agents: Mutex::default(),
            models: Mutex::default(),
            registry,
        }
    }
}

impl Metrics {
    /// `method` and `code` are from fixed sets, and never a caller's own text.
    pub fn call(&self, door: &str, method: &str, code: String, elapsed: Duration) {
        let [door, method] = [("door", door.to_owned()), ("method", method.to_owned())];
        self.call_times
            .get_or_create(&[door.clone(), method.clone()])
            .observe(elapsed.as_secs_f64());
        self.calls.get_or_create(&[door, method, ("code", code)]).inc();
    }

    pub fn batch(&self, commands: usize, elapsed: Duration) {
        self.batch_sizes.observe(commands as f64);
        self.commit_times.observe(elapsed.as_secs_f64());
    }

    pub fn webhook(&self, outcome: &str) {
        self.webhooks.get_or_create(&[("outcome", outcome.to_owned())]).inc();
    }

    fn agent(&self, namespace: &str, agent: &str) -> Labels<2> {
        bounded(&self.agents, namespace, "agent", agent)
    }

    fn agent_and(&self, namespace: &str, agent: &str, label: (&'static str, String)) -> Labels<3> {
        let [namespace, agent] = self.agent(namespace, agent);
        [namespace, agent, label]
    }

    pub fn event(&self, namespace: &str, event: &HandoffEvent) {
        if let Some(refusal) = &event.content().refusal {
            self.refusals
                .get_or_create(&self.agent_and(
                    namespace,
                    &event.agent,
                    ("kind", refusal.kind().word()),
                ))
                .inc();
        }
        if let Some(added) =
            event.content().added_usage.as_ref().filter(|added| !added.model.is_empty())
        {
            let labels = bounded(&self.models, namespace, "model", &added.model);
            self.model_cost.get_or_create(&labels).inc_by(added.usage().cost_micros);
        }
        if let Some(call) = &event.content().tool_call {
            self.tool_calls
                .get_or_create(&self.agent_and(
                    namespace,
                    &event.agent,
                    ("decision", call.decision().word()),
                ))
                .inc();
        }
    }

    pub fn change(&self, before: Option<&Record>, record: &Record) {
        let (namespace, handoff) = (record.namespace.as_str(), record.handoff());
        let (telemetry, earlier) =
            (handoff.telemetry(), before.map(|before| before.handoff().telemetry()));
        if before.is_none() {
            self.sent.get_or_create(&[("namespace", namespace.to_owned())]).inc();
        }
        for (reason, count) in &telemetry.retries {
            let fresh = count.saturating_sub(
                *earlier.and_then(|earlier| earlier.retries.get(reason)).unwrap_or(&0),
            );
            if let Some(failed) = before.filter(|_| fresh > 0) {
                self.retries
                    .get_or_create(&self.agent_and(
                        namespace,
                        &failed.handoff().agent,
                        ("reason", reason.clone()),
                    ))
                    .inc_by(fresh.into());
            }
        }
        for (agent, usage) in &telemetry.usage_by_agent {
            let counted = earlier
                .and_then(|earlier| earlier.usage_by_agent.get(agent))
                .copied()
                .unwrap_or_default();
            self.cost
                .get_or_create(&self.agent(namespace, agent))
                .inc_by(usage.beyond(counted).cost_micros);
            for (direction, total, counted) in [
                ("input", usage.input_tokens, counted.input_tokens),
                ("output", usage.output_tokens, counted.output_tokens),
            ] {
                self.tokens
                    .get_or_create(&self.agent_and(
                        namespace,
                        agent,
                        ("direction", direction.into()),
                    ))
                    .inc_by(total.saturating_sub(counted));
            }
        }
        if !record.is_final() || before.is_some_and(Record::is_final) {
            return;
        }
        let agent = self.agent(namespace, &handoff.agent);
        let took_ms =
            handoff.end_time.map_or(0, timestamp_ms) - handoff.create_time.map_or(0, timestamp_ms);
        let times = [
            (&self.handoff_times, took_ms),
            (&self.queued_times, telemetry.time_queued.map_or(0, duration_ms)),
            (&self.working_times, telemetry.time_working.map_or(0, duration_ms)),
        ];
        for (family, ms) in times {
            family.get_or_create(&agent).observe(ms as f64 / 1000.0);
        }
        if let (cost @ 1.., None) = (handoff.run_usage().total().cost_micros, record.parent_id()) {
            self.run_costs.get_or_create(&agent).observe(cost as f64);
        }
        let [namespace, agent] = agent;
        self.ended
            .get_or_create(&[
                namespace,
                agent,
                ("state", record.state().word()),
                ("disposition", handoff.disposition().word()),
            ])
            .inc();
    }

    /// In the OpenMetrics text format. `namespace` leaves the series of the others out.
    pub fn encode(
        &self,
        namespace: Option<&str>,
        is_ready: bool,
        agents: &[Standing],
        routes: &[RouteDepth],
    ) -> Result<String> {
        let mut now = Registry::with_prefix("baton");
        registered(
            &mut now,
            "ready",
            "Whether this replica should be sent calls",
            Gauge::<i64>::default(),
        )
        .set(is_ready.into());
        registered(
            &mut now,
            "build_info",
            "Baton's version, as a label",
            Family::<Labels<1>, Gauge>::default(),
        )
        .get_or_create(&[("version", env!("CARGO_PKG_VERSION").to_owned())])
        .set(1);
        let [route_depths, depths, ages, loads, breakers, pauses] = [
            ("route_queue_depth", "Handoffs that wait for a receiver, each counted once"),
            ("queue_depth", "Handoffs that an agent may take now"),
            (
                "queue_age_seconds",
                "Time since the oldest of them was sent, or since its earliest start",
            ),
            ("leases", "Leases that an agent holds"),
            ("breaker_open", "Whether an agent's breaker is open or probing"),
            ("agent_paused", "Whether an agent is paused"),
        ]
        .map(|(name, help)| {
            registered(&mut now, name, help, Family::<Labels<2>, Gauge<f64, AtomicU64>>::default())
        });
        for standing in agents {
            let labels = self.agent(&standing.namespace, &standing.agent);
            depths.get_or_create(&labels).inc_by(standing.queued.into());
            loads.get_or_create(&labels).inc_by(standing.load.into());
            breakers
                .get_or_create(&labels)
                .inc_by(u8::from(standing.breaker != BreakerState::Closed).into());
            pauses.get_or_create(&labels).inc_by(u8::from(standing.is_paused).into());
            let age = ages.get_or_create_owned(&labels);
            age.set(age.get().max(standing.oldest_ms as f64 / 1000.0));
        }
        for RouteDepth { namespace, route, length } in routes {
            // A capability can hold any text, and a label's value is written as it is.
            let route = route.replace(['"', '\\'], "_");
            route_depths
                .get_or_create(&[("namespace", namespace.clone()), ("route", route)])
                .inc_by((*length).into());
        }
        let mut text = String::new();
        encode_registry(&mut text, &self.registry)
            .and_then(|()| encode_registry(&mut text, &now))
            .and_then(|()| encode_eof(&mut text))
            .map_err(Error::internal)?;
        let Some(own) = namespace.map(|namespace| format!("namespace=\"{namespace}\"")) else {
            return Ok(text);
        };
        Ok(text
            .split_inclusive('\n')
            .filter(|line| !line.contains("namespace=\"") || line.contains(&own))
            .collect())
    }
}

#[cfg(test)]
#[test]
fn agents_past_the_bound_share_a_label() {
    let standing = |number| Standing {
        is_paused: false,
        namespace: "default".into(),
        agent: format!("agent{number}"),
        queued: 1,
        oldest_ms: 0,
        load: 0,
        breaker: BreakerState::Closed,
    };
    let agents: Vec<_> = (0..MAX_AGENTS + 50).map(standing).collect();
    let text = Metrics::default().encode(None, true, &agents, &[]).unwrap();
    assert_eq!(text.matches("baton_queue_depth{").count(), MAX_AGENTS + 1);
    assert!(
        text.contains(r#"baton_queue_depth{namespace="default",agent="(other)"} 50"#),
        "{text}"
    );
}

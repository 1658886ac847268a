//! Adds ended handoffs up into statistics. Sums and counts of times merge exactly, so a rollup
//! of any period is the same in whatever order its handoffs came.

use std::collections::BTreeMap;

use crate::proto::{
    storage::{Counts, Record, Rollup},
    time::{duration, timestamp_ms},
    v1::{HandoffState, Statistics, Usage},
};

/// Senders choose task types and schemas, and could otherwise grow a rollup without bound.
const MAX_GROUPS: usize = 200;
const OTHER: &str = "(other)";

type Groups = BTreeMap<String, Counts>;

impl Rollup {
    pub fn count(&mut self, record: &Record) {
        let (handoff, telemetry) = (record.handoff(), record.handoff().telemetry());
        let ended_as = |state| u64::from(record.state() == state);
        let took_ms = handoff
            .end_time
            .zip(handoff.create_time)
            .map(|(end, start)| timestamp_ms(end) - timestamp_ms(start));
        let took_ms = took_ms
            .filter(|_| record.state() != HandoffState::Canceled)
            .map(|ms| rounded(ms.max(0).unsigned_abs()));
        let outcome = Statistics {
            completed: ended_as(HandoffState::Completed),
            partial: ended_as(HandoffState::Partial),
            failed: ended_as(HandoffState::Failed),
            canceled: ended_as(HandoffState::Canceled),
            retries: telemetry.retry_count().into(),
            results_checked: telemetry.results_checked.into(),
            results_refused: telemetry.results_refused.into(),
            ..Statistics::default()
        };
        let add = |counts: &mut Counts, has_outcome: bool, fell_back: bool, usage: Usage| {
            counts.add_sums(&Statistics {
                handoffs: 1,
                fallbacks: fell_back.into(),
                input_tokens: usage.input_tokens,
                output_tokens: usage.output_tokens,
                tool_calls: usage.tool_calls.into(),
                ..if has_outcome { outcome.clone() } else { Statistics::default() }
            });
            took_ms
                .into_iter()
                .filter(|_| has_outcome)
                .for_each(|ms| *counts.times.entry(ms).or_default() += 1);
        };
        let add_whole =
            |counts: &mut Counts| add(counts, true, record.fell_back, telemetry.usage());
        add_whole(self.total.get_or_insert_default());
        add_whole(group(&mut self.task_types, &handoff.task_type));
        if !telemetry.output_schema.is_empty() {
            add_whole(group(
                &mut self.schemas,
                &format!("{} {}", telemetry.output_schema, telemetry.protocol_version),
            ));
        }
        let mut agents: Vec<_> = telemetry
            .usage_by_agent
            .keys()
            .chain(&telemetry.fell_back_from)
            .chain([&handoff.agent])
            .collect();
        agents.sort_unstable();
        agents.dedup();
        for agent in agents.into_iter().filter(|agent| !agent.is_empty()) {
            let usage = telemetry.usage_by_agent.get(agent).copied().unwrap_or_default();
            add(
                group(&mut self.agents, agent),
                *agent == handoff.agent,
                telemetry.fell_back_from.contains(agent),
                usage,
            );
        }
    }

    pub fn add(&mut self, more: &Self) {
        more.total.iter().for_each(|counts| self.total.get_or_insert_default().add(counts));
        let kinds = [
            (&mut self.agents, &more.agents),
            (&mut self.schemas, &more.schemas),
            (&mut self.task_types, &more.task_types),
        ];
        for (groups, more) in kinds {
            more.iter().for_each(|(name, counts)| group(groups, name).add(counts));
        }
    }
}

impl Counts {
    pub fn add(&mut self, more: &Self) {
        more.sums.iter().for_each(|sums| self.add_sums(sums));
        more.times.iter().for_each(|(ms, count)| *self.times.entry(*ms).or_default() += count);
    }

    fn add_sums(&mut self, more: &Statistics) {
        let sums = self.sums.get_or_insert_default();
        macro_rules! add {
            ($($field:ident),*) => { $(sums.$field = sums.$field.saturating_add(more.$field);)* };
        }
        add!(handoffs, completed, partial, failed, canceled, fallbacks, retries);
        add!(results_checked, results_refused, input_tokens, output_tokens, tool_calls);
    }

    pub fn statistics(&self) -> Statistics {
        let sums = self.sums.clone().unwrap_or_default();
        let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
        let percentile = |percent: u64| {
            let (rank, mut seen) = ((self.times.values().sum::<u64>() * percent).div_ceil(100), 0);
            let (ms, _) = self.times.iter().find(|(_, count)| {
                seen += **count;
                seen >= rank
            })?;
            Some(duration(i64::try_from(*ms).ok()?))
        };
        Statistics {
            p50: percentile(50),
            p95: percentile(95),
            schema_failure_rate: share(sums.results_refused, sums.results_checked),
            fallback_rate: share(sums.fallbacks, sums.handoffs),
            mean_retries: share(sums.retries, sums.handoffs),
            ..sums
        }
    }
}

/// The statistics of each group. The key of a schema has its version after a space.
pub fn by_name(groups: &Groups, has_versions: bool) -> Vec<Statistics> {
    let named = |(key, counts): (&String, &Counts)| {
        let (name, version) = key.split_once(' ').filter(|_| has_versions).unwrap_or((key, ""));
        Statistics { name: name.into(), protocol_version: version.into(), ..counts.statistics() }
    };
    groups.iter().map(named).collect()
}

fn group<'a>(groups: &'a mut Groups, name: &str) -> &'a mut Counts {
    let has_room = groups.len() < MAX_GROUPS || groups.contains_key(name);
    groups.entry(if has_room { name } else { OTHER }.to_owned()).or_default()
}

/// To two significant digits.
fn rounded(ms: u64) -> u64 {
    let unit = 10_u64.pow(ms.max(10).ilog10() - 1);
    (ms + unit / 2) / unit * unit
}

#[cfg(test)]
#[test]
fn percentiles_are_by_rank_and_groups_are_bounded() {
    use crate::proto::time::timestamp;
    let mut whole = Rollup::default();
    for number in 1..=300 {
        let mut record = Record::default();
        let handoff = record.handoff_mut();
        handoff.set_state(HandoffState::Completed);
        handoff.task_type = format!("type{number}");
        (handoff.create_time, handoff.end_time) =
            (Some(timestamp(0)), Some(timestamp(number * 10)));
        let mut one = Rollup::default();
        one.count(&record);
        whole.add(&one);
    }
    let total = whole.total.unwrap().statistics();
    assert_eq!((total.p50, total.p95), (Some(duration(1500)), Some(duration(2900))));
    assert_eq!(whole.task_types.len(), MAX_GROUPS + 1);
    assert_eq!(whole.task_types[OTHER].statistics().handoffs, 100);
    assert_eq!([0, 7, 99, 104, 105, 995].map(rounded), [0, 7, 99, 100, 110, 1000]);
}

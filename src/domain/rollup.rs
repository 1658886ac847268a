//! Adds ended handoffs up into statistics. Sums and counts of times merge exactly, so a rollup
//! of any period is the same in whatever order its handoffs came.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    contract::proto::{
        time::{duration, timestamp_ms},
        v1::{Classification, HandoffState, Statistics, Usage},
    },
    domain::stored::{Counts, Record, Rollup},
};

/// Senders choose task types and schemas, and could otherwise grow a rollup without bound.
const MAX_GROUPS_KEPT: usize = 1000;
const MAX_GROUPS_SHOWN: usize = 200;
const OTHER: &str = "(other)";

type Groups = BTreeMap<String, Counts>;

impl Rollup {
    /// For one transaction's handoffs, which are few.
    pub fn count(&mut self, record: &Record) {
        let classification = record.handoff().policy().classification;
        self.by_classification.entry(classification).or_default().count_here(record);
    }

    fn count_here(&mut self, record: &Record) {
        let (handoff, telemetry) = (record.handoff(), record.handoff().telemetry());
        let ended_as = |state| u64::from(record.state() == state);
        let took_ms = handoff.end_time.map(|end| timestamp_ms(end) - handoff.due_from_ms());
        let took_ms = took_ms
            .filter(|_| record.state() != HandoffState::Canceled)
            .map(|ms| rounded(ms.max(0).unsigned_abs()));
        let run_cost =
            handoff.run_usage().total().cost_micros.saturating_sub(record.earlier_cost_micros);
        // A root has the whole run's cost, and so has a redrive under a root that was counted already.
        let outcome = Statistics {
            run_cost_micros: if record.token_keeper_id() == record.id() { run_cost } else { 0 },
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
                cost_micros: usage.cost_micros,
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
        add_whole(group(&mut self.senders, &handoff.sender));
        if !telemetry.output_schema.is_empty() {
            add_whole(group(
                &mut self.schemas,
                &format!("{} {}", telemetry.output_schema, telemetry.protocol_version),
            ));
        }
        for model in &telemetry.models {
            add(group(&mut self.models, &model.model), false, false, *model.usage());
        }
        for (name, build) in &telemetry.builds {
            let mut own = Counts::default();
            add(
                &mut own,
                record.build_name().as_ref() == Some(name),
                false,
                build.usage.unwrap_or_default(),
            );
            own.sums = own.sums.map(|sums| Statistics {
                deliveries: build.deliveries.into(),
                failed_attempts: build.failed_attempts.into(),
                results_checked: build.results_checked.into(),
                results_refused: build.results_refused.into(),
                ..sums
            });
            group(&mut self.builds, name).add(&own);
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
            (&mut self.models, &more.models),
            (&mut self.senders, &more.senders),
            (&mut self.builds, &more.builds),
        ];
        kinds.into_iter().for_each(|(groups, more)| merge(groups, more));
        for (classification, more) in &more.by_classification {
            self.by_classification.entry(*classification).or_default().add(more);
        }
    }

    /// All that a reader may see, as one.
    pub fn seen_with(mut self, is_cleared_for: impl Fn(Classification) -> bool) -> Self {
        let parts = std::mem::take(&mut self.by_classification);
        // Names from format 1 may be of any classification.
        if !is_cleared_for(Classification::Restricted) {
            self = Self { total: self.total, ..Self::default() };
        }
        for (classification, part) in parts {
            if Classification::try_from(classification).is_ok_and(&is_cleared_for) {
                self.add(&part);
            }
        }
        self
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
        add!(cost_micros, run_cost_micros, deliveries, failed_attempts);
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
pub fn by_name(mut groups: Groups, has_versions: bool) -> Vec<Statistics> {
    keep_largest(&mut groups, MAX_GROUPS_SHOWN);
    let named = |(key, counts): (&String, &Counts)| {
        let (name, version) = key.split_once(' ').filter(|_| has_versions).unwrap_or((key, ""));
        Statistics { name: name.into(), protocol_version: version.into(), ..counts.statistics() }
    };
    groups.iter().map(named).collect()
}

fn group<'a>(groups: &'a mut Groups, name: &str) -> &'a mut Counts {
    // No name may pass for the group of the rest.
    groups.entry(if name == OTHER { format!("{name:?}") } else { name.to_owned() }).or_default()
}

/// A name that one side lacks may be among that side's rest. It then joins the rest, so that no
/// named group is ever short.
fn merge(groups: &mut Groups, more: &Groups) {
    let (has_rest, more_has_rest) = (groups.contains_key(OTHER), more.contains_key(OTHER));
    if more_has_rest {
        move_to_rest(groups, |name| !more.contains_key(name));
    }
    for (name, counts) in more {
        let is_whole = !has_rest || groups.contains_key(name);
        groups.entry(if is_whole { name } else { OTHER }.to_owned()).or_default().add(counts);
    }
    keep_largest(groups, MAX_GROUPS_KEPT);
}

fn keep_largest(groups: &mut Groups, count: usize) {
    if groups.len() - usize::from(groups.contains_key(OTHER)) <= count {
        return;
    }
    let size = |counts: &Counts| counts.sums.as_ref().map_or(0, |sums| sums.handoffs);
    let mut names: Vec<_> = groups.keys().filter(|name| *name != OTHER).cloned().collect();
    names.sort_by_key(|name| Reverse(groups.get(name).map(size)));
    let kept: BTreeSet<_> = names.into_iter().take(count).collect();
    move_to_rest(groups, |name| !kept.contains(name));
}

fn move_to_rest(groups: &mut Groups, is_moved: impl Fn(&String) -> bool) {
    let moved: Vec<_> = groups.extract_if(.., |name, _| name != OTHER && is_moved(name)).collect();
    moved.iter().for_each(|(_, counts)| groups.entry(OTHER.to_owned()).or_default().add(counts));
}

/// To two significant digits.
fn rounded(ms: u64) -> u64 {
    let unit = 10_u64.pow(ms.max(10).ilog10() - 1);
    (ms + unit / 2) / unit * unit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contract::proto::time::timestamp;

    /// One handoff of each task type, which took ten times its number in milliseconds.
    fn rollup_of(numbers: impl Iterator<Item = i64>) -> Rollup {
        let mut whole = Rollup::default();
        for number in numbers {
            let (mut record, mut one) = (Record::default(), Rollup::default());
            let handoff = record.handoff_mut();
            handoff.set_state(HandoffState::Completed);
            handoff.task_type = format!("type{number}");
            (handoff.create_time, handoff.end_time) =
                (Some(timestamp(0)), Some(timestamp(number * 10)));
            one.count(&record);
            whole.add(&one);
        }
        whole
    }

    #[test]
    fn percentiles_are_by_rank() {
        let total = rollup_of(1..=300).seen_with(|_| true).total.unwrap().statistics();
        assert_eq!((total.p50, total.p95), (Some(duration(1500)), Some(duration(2900))));
        assert_eq!([0, 7, 99, 104, 105, 995].map(rounded), [0, 7, 99, 100, 110, 1000]);
    }

    #[test]
    fn past_the_limits_on_groups_no_named_row_is_short() {
        for count in [300, 1100] {
            let mut whole = rollup_of(1..=count);
            whole.add(&rollup_of((1..=count).rev()));
            let groups = whole.seen_with(|_| true).task_types;
            assert!(groups.len() <= MAX_GROUPS_KEPT + 1);
            let (rest, named): (Vec<_>, Vec<_>) =
                by_name(groups, false).into_iter().partition(|row| row.name == OTHER);
            assert_eq!(
                named.iter().map(|row| row.handoffs).collect::<Vec<_>>(),
                [2; MAX_GROUPS_SHOWN]
            );
            assert_eq!(rest[0].handoffs, 2 * (count as u64 - 200));
        }
    }
}

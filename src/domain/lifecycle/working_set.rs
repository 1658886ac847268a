//! The handoffs that one transaction works on, and what it has changed.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::Digests;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    Action, Command, Consequence, Env, Obstacle, Terms, deadline,
    transition::{Change, Effects, Transition},
    usage,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::{
            time::timestamp_ms,
            v1::{Budget, HandoffEvent, HandoffState, Spend},
        },
    },
    domain::{
        audit::{self, Sealed},
        auth::Caller,
        policy::budget,
        routing::{Throttle, qualified},
        stored::{Audience, Breaker, Cursor, Once, Record},
    },
};

const AFTER_ALL_IDS: &str = "~";

/// Which handoff last took a task id. It holds the task for as long as it is live.
#[derive(Debug, Clone, PartialEq)]
pub struct TaskClaim {
    pub handoff_id: String,
    pub revision: u32,
}

#[derive(Debug, Clone)]
pub struct Appended {
    pub event: Arc<HandoffEvent>,
    pub sealed: Sealed,
    pub request_key: Option<String>,
    /// For a descendant's event: its root, and how many events that had by then.
    pub root: Option<(String, u32)>,
}

/// What a command led to.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub record: Arc<Record>,
    /// The command's event, if it made one.
    pub sequence: Option<u32>,
    /// The command had been carried out before, and nothing was done now.
    pub is_repeat: bool,
    /// What is left of its own and its ancestors' budgets.
    pub remaining: Budget,
}

impl Outcome {
    /// Whether the command was a receive, whose lease is still the current one.
    pub fn holds_its_lease(&self) -> bool {
        self.record
            .lease_state
            .as_ref()
            .is_some_and(|lease_state| Some(lease_state.number) == self.sequence)
    }
}

pub struct WorkingSet {
    pub(super) records: BTreeMap<String, Arc<Record>>,
    /// Each changed record as it was loaded. `None` for a new one.
    before: BTreeMap<String, Option<Arc<Record>>>,
    tasks: BTreeMap<String, TaskClaim>,
    pub claimed: BTreeMap<String, TaskClaim>,
    pub appended: Vec<Appended>,
    /// The saved results that were loaded, by their scope and name.
    pub onces: BTreeMap<String, Once>,
    pub changed_onces: BTreeMap<String, Once>,
    /// Those of the commands' files that are stored, each with its namespace.
    pub stored_files: BTreeSet<String>,
    /// The files that each handoff has come to refer to.
    pub file_links: BTreeMap<String, Digests>,
    /// The leases that agents held when the transaction began, where that was looked up.
    pub stored_loads: BTreeMap<String, u32>,
    /// The throttles, as stored, of the agents that may be given work.
    pub stored_throttles: BTreeMap<String, Throttle>,
    /// What the transaction has added to each agent's throttle.
    pub throttled: BTreeMap<String, Throttle>,
    /// The breakers, as stored, of the agents that may be given work or whose attempts have ended.
    pub stored_breakers: BTreeMap<String, Breaker>,
    /// The agents whose throttles and breakers were looked up.
    pub restraints_read: BTreeSet<String>,
    /// `None` for one that has closed.
    pub changed_breakers: BTreeMap<String, Option<Breaker>>,
    /// What the transaction has added to each agent's leases.
    load_changes: BTreeMap<String, i64>,
    pub(super) follow_ups: VecDeque<Command>,
    /// Handoffs whose live children have yet to hear of a change.
    pub changed_parents: VecDeque<String>,
    random: StdRng,
}

impl WorkingSet {
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            records: BTreeMap::new(),
            before: BTreeMap::new(),
            tasks: BTreeMap::new(),
            claimed: BTreeMap::new(),
            appended: Vec::new(),
            onces: BTreeMap::new(),
            changed_onces: BTreeMap::new(),
            stored_files: BTreeSet::new(),
            file_links: BTreeMap::new(),
            stored_loads: BTreeMap::new(),
            stored_throttles: BTreeMap::new(),
            throttled: BTreeMap::new(),
            stored_breakers: BTreeMap::new(),
            restraints_read: BTreeSet::new(),
            changed_breakers: BTreeMap::new(),
            load_changes: BTreeMap::new(),
            follow_ups: VecDeque::new(),
            changed_parents: VecDeque::new(),
            random: StdRng::from_seed(seed),
        }
    }

    /// Adds stored records. One that is already here may have changed, and stays.
    pub fn load(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.records.entry(record.id().to_owned()).or_insert_with(|| Arc::new(record));
        }
    }

    pub fn load_tasks(&mut self, claims: impl IntoIterator<Item = (String, TaskClaim)>) {
        self.tasks.extend(claims);
    }

    pub fn get(&self, id: &str) -> Option<&Arc<Record>> {
        self.records.get(id)
    }

    pub fn parent(&self, record: &Record) -> Option<&Record> {
        self.get(record.parent_id()?).map(Arc::as_ref)
    }

    /// The handoff itself or its nearest ancestor that is live, and else the root.
    pub(super) fn live_or_root<'a>(&'a self, record: &'a Record) -> &'a Record {
        let live = self.ancestors(record).chain([record]).rfind(|member| !member.is_final());
        live.or_else(|| self.ancestors(record).next()).unwrap_or(record)
    }

    pub(super) fn ancestors<'a>(
        &'a self,
        record: &'a Record,
    ) -> impl DoubleEndedIterator<Item = &'a Record> {
        record.family().ancestors.iter().filter_map(|id| self.get(id).map(Arc::as_ref))
    }

    /// The leases that an agent holds now. Its stored load must have been given.
    pub fn load_of(&self, agent: &str) -> i64 {
        i64::from(self.stored_loads.get(agent).copied().unwrap_or(0))
            + self.load_changes.get(agent).unwrap_or(&0)
    }

    pub(super) fn throttle_of(&self, agent: &str) -> Throttle {
        let mut throttle = self.stored_throttles.get(agent).copied().unwrap_or_default();
        self.throttled.get(agent).into_iter().for_each(|more| throttle.extend(*more));
        throttle
    }

    /// How long an agent must wait for work, if it must. Its stored throttle must have been given.
    pub fn throttled_for(&self, env: Env<'_>, agent: &str) -> Option<Duration> {
        let (namespace, name) = agent.split_once('/')?;
        let left_ms = self.throttle_of(agent).ends_at_ms(env.agent(namespace, name)?) - env.now_ms;
        (left_ms > 0).then(|| Duration::from_millis(left_ms.unsigned_abs()))
    }

    /// The agents that lost a lease in this transaction.
    pub fn relieved(&self) -> impl Iterator<Item = String> {
        let gave_up = |(before, record): (Option<&Record>, &Arc<Record>)| {
            before?
                .holder()
                .filter(|holder| record.holder() != Some(holder))
                .map(|holder| qualified(&record.namespace, holder))
        };
        self.changes().filter_map(gave_up)
    }

    pub fn remaining_budget(&self, record: &Record) -> Budget {
        let payers = record.payers().filter_map(|id| self.get(id).map(Arc::as_ref));
        let left = |payer: &Record| budget::left(payer.handoff().budget(), payer.handoff().spend());
        payers.map(left).fold(left(record), budget::least)
    }

    pub fn outcome(&self, id: &str, sequence: Option<u32>) -> Result<Outcome> {
        let record = self.get(id).ok_or_else(|| Error::no_handoff(id))?.clone();
        Ok(Outcome {
            remaining: self.remaining_budget(&record),
            record,
            sequence,
            is_repeat: false,
        })
    }

    pub(super) fn task(&self, key: &str) -> Option<&TaskClaim> {
        self.claimed.get(key).or_else(|| self.tasks.get(key))
    }

    /// Each changed record, as it was and as it is.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Arc<Record>)> {
        self.before
            .iter()
            .filter_map(|(id, before)| Some((before.as_deref(), self.records.get(id)?)))
    }

    /// Carries a command out, whole or not at all, with all that follows for its ancestors.
    pub fn apply(&mut self, env: Env<'_>, command: &Command) -> Result<Outcome> {
        for id in command.handoffs_needed() {
            self.catch_up(env, id);
        }
        if let Some(claim) = command.task_needed().and_then(|key| self.task(&key).cloned()) {
            self.catch_up(env, &claim.handoff_id);
        }
        if let Some(file) = command.files_needed().find(|file| !self.stored_files.contains(file)) {
            return Err(Error::invalid(
                "",
                format!("the file {file} has just been removed: upload it again"),
            ));
        }
        let sequence = self.carry_out(env, command)?;
        self.follow_up(env);
        self.outcome(&command.handoff_id, sequence)
    }

    /// Gives a handoff to a receiver that waits.
    pub fn deliver(
        &mut self,
        env: Env<'_>,
        caller: &Arc<Caller>,
        id: &str,
        terms: &Terms,
        request_key: Option<String>,
    ) -> Result<Outcome, Obstacle> {
        self.catch_up(env, id);
        let (seed, record) = (self.random.random(), self.get(id).ok_or(Obstacle::NotQueued)?);
        let mut transition = Transition::new(env, self, caller, Record::clone(record), seed);
        transition.receive(terms)?;
        let change = transition.finish();
        let sequence = change.events.first().map(|event| event.sequence);
        self.commit(change, env.now_ms, request_key);
        self.follow_up(env);
        self.outcome(id, sequence).map_err(|_| Obstacle::NotQueued)
    }

    /// The records that have joined a queue in this transaction, and are still in it.
    pub fn newly_queued(&self) -> impl Iterator<Item = (&Arc<Record>, &Audience)> {
        self.changes().filter_map(|(before, record)| {
            let is_new = before.is_none_or(|before| before.audience != record.audience);
            Some((record, record.audience.as_ref().filter(|_| is_new)?))
        })
    }

    pub(super) fn follow_up(&mut self, env: Env<'_>) {
        while let Some(follow_up) = self.follow_ups.pop_front() {
            // Only a review can be refused here, as when nobody is left who may do it.
            if let (Err(_), Action::Send(review)) =
                (self.carry_out(env, &follow_up), &follow_up.action)
            {
                let unreviewed =
                    Consequence::Reviewed { review_id: review.id.clone(), verdict: None };
                self.follow_ups.extend(
                    review
                        .parent_id()
                        .map(|id| Command::by_system(id.to_owned(), Action::Follow(unreviewed))),
                );
            }
        }
    }

    /// Gives the sequence number of the command's own event, if it made one.
    fn carry_out(&mut self, env: Env<'_>, command: &Command) -> Result<Option<u32>> {
        let seed = self.random.random();
        let (own, other) = self.decide(env, command, seed)?;
        let sequence =
            own.events.first().map(|event| event.sequence).filter(|_| !own.effects.is_provisional);
        if sequence.is_some() && command.files().next().is_some() {
            let referring = other.as_ref().unwrap_or(&own).record.id().to_owned();
            self.file_links.entry(referring).or_default().extend(command.files().cloned());
        }
        self.commit(own, env.now_ms, command.request_key.clone().filter(|_| sequence.is_some()));
        other.into_iter().for_each(|change| self.commit(change, env.now_ms, None));
        Ok(sequence)
    }

    /// The change to the command's own handoff, and the new handoff that a redrive makes.
    fn decide(
        &self,
        env: Env<'_>,
        command: &Command,
        seed: u64,
    ) -> Result<(Change, Option<Change>)> {
        let begin = |record| Transition::new(env, self, &command.caller, record, seed);
        match &command.action {
            Action::Send(new) => return Ok((begin(Record::default()).send(new)?, None)),
            Action::Refuse(error) => return Err(error.clone()),
            _ => {}
        }
        let record =
            self.get(&command.handoff_id).ok_or_else(|| Error::no_handoff(&command.handoff_id))?;
        let (mut transition, mut other) = (begin(Record::clone(record)), None);
        match &command.action {
            Action::Send(_) | Action::Refuse(_) => {}
            Action::ProvideInput(answer) => transition.provide_input(answer)?,
            Action::RelayedInput(answer) => transition.take_answer(answer)?,
            Action::Cancel { note } => transition.cancel(note)?,
            Action::Redrive(new) => {
                transition.mark_redriven(new)?;
                other = Some(begin(Record::default()).send(new)?);
            }
            Action::Dismiss { note } => transition.dismiss(note)?,
            Action::Decide { approval, approve, note } => {
                transition.decide_approval(*approval, *approve, note)?
            }
            Action::Erase => transition.erase()?,
            Action::ChangeSchema(new) => transition.change_schema(new)?,
            Action::Push(id, target) => transition.set_push_target(id, target.as_ref())?,
            Action::Receive(terms) => transition.receive_named(terms)?,
            Action::Held(lease, action, _) => transition.held(lease, action)?,
            Action::Undelivered { lease } => transition.take_back(*lease),
            Action::Redelivered { lease } => transition.mark_redelivered(*lease),
            Action::Tick => transition.tick(),
            Action::Follow(consequence) => transition.follow(consequence),
        }
        Ok((transition.finish(), other))
    }

    fn commit(&mut self, change: Change, now_ms: i64, mut request_key: Option<String>) {
        let Change {
            mut record,
            events,
            effects:
                Effects {
                    claim, throttle, breaker, once, spent, consumed, follow_ups, passes_down, ..
                },
        } = change;
        let root = record.family().ancestors.first().and_then(|id| self.get(id));
        let root = root.map(|root| (root.id().to_owned(), root.handoff().last_sequence));
        for mut event in events {
            let sealed = audit::seal(&mut event, &mut record.chain_head, self.random.random());
            record.event_bytes += sealed.len() as u64;
            self.appended.push(Appended {
                event: Arc::new(event),
                sealed,
                request_key: request_key.take(),
                root: root.clone(),
            });
        }
        self.claimed.extend(claim);
        if let Some((agent, throttle)) = throttle {
            self.throttled.entry(agent).or_default().extend(throttle);
        }
        self.changed_breakers.extend(breaker.map(|(agent, breaker)| (agent, Some(breaker))));
        self.onces.extend(once.clone());
        self.changed_onces.extend(once);
        self.follow_ups.extend(follow_ups);
        if passes_down && record.handoff().live_children > 0 {
            record.passing_down =
                Some(Cursor { before_id: AFTER_ALL_IDS.into(), moved_at_ms: now_ms });
            self.changed_parents.push_back(record.id().to_owned());
        }
        let was = self.get(record.id()).cloned();
        for consumed in &consumed {
            for id in &record.family().ancestors {
                self.edit(id, |ancestor| usage::add_to_run(ancestor, consumed));
            }
        }
        self.tell_ancestors(was.as_deref(), &record, spent);
        self.settle_deadlines(was.as_deref(), &mut record, now_ms);
        self.put(Arc::new(record));
    }

    fn settle_deadlines(&mut self, was: Option<&Record>, record: &mut Record, now_ms: i64) {
        deadline::settle(record, now_ms);
        let change =
            i32::from(record.awaits_person()) - i32::from(was.is_some_and(Record::awaits_person));
        for id in record.family().ancestors.iter().filter(|_| change != 0) {
            self.edit(id, |ancestor| {
                let count = &mut ancestor.family_mut().descendants_awaiting;
                *count = count.saturating_add_signed(change);
                deadline::settle(ancestor, now_ms);
            });
        }
    }

    /// Keeps the ancestors' counts of their children, of what was spent and of who worked.
    fn tell_ancestors(&mut self, was: Option<&Record>, record: &Record, spent: Spend) {
        let Some(parent_id) = record.guardian_id() else { return };
        let new_worker = record
            .workers
            .last()
            .filter(|_| was.is_some_and(|was| was.workers.len() < record.workers.len()));
        for id in record.payers().filter(|_| spent != Spend::default()) {
            self.edit(id, |payer| budget::add(payer.handoff_mut().spend_mut(), spent));
        }
        for id in record.inner_payers().filter(|_| new_worker.is_some()) {
            self.edit(id, |ancestor| {
                ancestor.workers.extend(
                    new_worker.filter(|worker| !ancestor.workers.contains(worker)).cloned(),
                );
            });
        }
        let change_in = |holds: fn(&Record) -> bool| {
            i32::from(holds(record)) - i32::from(was.is_some_and(holds))
        };
        let (live, asking) =
            (change_in(|r| !r.is_final()), change_in(|r| r.state() == HandoffState::NeedsInput));
        if (live, asking) == (0, 0) {
            return;
        }
        let shift = |count: &mut u32, by| *count = count.saturating_add_signed(by);
        self.edit(record.root_id(), |root| shift(&mut root.family_mut().live_descendants, live));
        for id in record.family().ancestors.iter().filter(|_| record.family().outlives_parent) {
            self.edit(id, |ancestor| {
                shift(&mut ancestor.family_mut().outliving, live);
                ancestor.family_mut().outlived_until_ms =
                    record.handoff().end_time.map_or(0, timestamp_ms);
            });
        }
        self.edit(parent_id, |parent| {
            shift(&mut parent.handoff_mut().live_children, live);
            parent.family_mut().has_new_question |= asking > 0;
            parent.family_mut().has_children = true;
        });
        let is_waiting = |parent: &Arc<Record>| {
            parent.state() == HandoffState::Waiting || parent.family().asks_for.is_some()
        };
        if self.get(parent_id).is_some_and(is_waiting) {
            self.follow_ups.push_back(Command::by_system(parent_id.to_owned(), Action::Tick));
        }
    }

    pub(super) fn edit(&mut self, id: &str, change: impl FnOnce(&mut Record)) {
        if let Some(mut record) = self.get(id).map(|record| Record::clone(record)) {
            change(&mut record);
            self.put(Arc::new(record));
        }
    }

    fn put(&mut self, record: Arc<Record>) {
        if self.get(record.id()) == Some(&record) {
            return;
        }
        let before = self.records.insert(record.id().to_owned(), record.clone());
        let holders =
            [(before.as_ref().and_then(|before| before.holder()), -1), (record.holder(), 1)];
        for (holder, change) in holders.into_iter().filter(|_| holders[0].0 != holders[1].0) {
            if let Some(holder) = holder {
                *self.load_changes.entry(qualified(&record.namespace, holder)).or_default() +=
                    change;
            }
        }
        self.before.entry(record.id().to_owned()).or_insert(before);
    }
}

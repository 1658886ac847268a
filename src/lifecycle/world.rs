//! The handoffs that one transaction works on, and what it has changed.

use std::{collections::HashMap, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::{
    Action, Env, Order,
    step::{Change, Step},
};
use crate::{
    audit::{self, Sealed},
    error::{Error, Result},
    proto::{storage::Record, v1::HandoffEvent},
};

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
}

/// What an order led to.
#[derive(Debug, Clone)]
pub struct Outcome {
    pub record: Arc<Record>,
    /// The order's event, if it made one.
    pub sequence: Option<u32>,
    /// The order had been carried out before, and nothing was done now.
    pub is_repeat: bool,
}

impl Outcome {
    /// Whether the order was a receive, whose lease is still the current one.
    pub fn holds_its_lease(&self) -> bool {
        self.record.tenure.as_ref().is_some_and(|tenure| Some(tenure.number) == self.sequence)
    }
}

pub struct World {
    records: HashMap<String, Arc<Record>>,
    /// Each changed record as it was loaded. `None` for a new one.
    before: HashMap<String, Option<Arc<Record>>>,
    tasks: HashMap<String, TaskClaim>,
    pub claimed: HashMap<String, TaskClaim>,
    pub appended: Vec<Appended>,
    random: StdRng,
}

impl World {
    pub fn new(seed: [u8; 32]) -> Self {
        Self {
            records: HashMap::new(),
            before: HashMap::new(),
            tasks: HashMap::new(),
            claimed: HashMap::new(),
            appended: Vec::new(),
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

    pub(super) fn task(&self, key: &str) -> Option<&TaskClaim> {
        self.claimed.get(key).or_else(|| self.tasks.get(key))
    }

    /// Each changed record, as it was and as it is.
    pub fn changes(&self) -> impl Iterator<Item = (Option<&Record>, &Arc<Record>)> {
        self.before
            .iter()
            .filter_map(|(id, before)| Some((before.as_deref(), self.records.get(id)?)))
    }

    /// Carries an order out, whole or not at all.
    pub fn apply(&mut self, env: Env<'_>, order: &Order) -> Result<Outcome> {
        let seed = self.random.random();
        let mut changes = self.decide(env, order, seed)?.into_iter();
        let own = changes.next().ok_or_else(|| Error::internal("an order decided nothing"))?;
        let outcome = self.commit(own, order.request_key.clone());
        for change in changes {
            self.commit(change, None);
        }
        Ok(outcome)
    }

    /// The changes that an order makes, that of its own handoff first.
    fn decide(&self, env: Env<'_>, order: &Order, seed: u64) -> Result<Vec<Change>> {
        let caller = order.caller.as_ref();
        let begin = |record| Step::new(env, self, caller, record, seed);
        match &order.action {
            Action::Send(new) => {
                return Ok(vec![begin(Record::default()).send(&order.handoff_id, new)?]);
            }
            Action::Refuse(error) => return Err(error.clone()),
            _ => {}
        }
        let record =
            self.get(&order.handoff_id).ok_or_else(|| Error::no_handoff(&order.handoff_id))?;
        let mut step = begin(Record::clone(record));
        let mut others = Vec::new();
        match &order.action {
            Action::Send(_) | Action::Refuse(_) => {}
            Action::ProvideInput { question, input } => step.provide_input(*question, input)?,
            Action::Cancel { note } => step.cancel(note)?,
            Action::Redrive { new_id, new } => {
                step.mark_redriven(
                    new_id,
                    new.inheritance.as_ref().map_or(record, |inherited| &inherited.from),
                )?;
                others.push(begin(Record::default()).send(new_id, new)?);
            }
            Action::Dismiss { note } => step.dismiss(note)?,
            Action::Receive(terms) => step.receive(terms)?,
            Action::Held(lease, action) => step.held(lease, action)?,
            Action::Undelivered { lease } => step.take_back(*lease),
            Action::Redelivered { lease } => step.mark_redelivered(*lease),
            Action::Tick => step.tick(),
        }
        Ok(std::iter::once(step.finish()).chain(others).collect())
    }

    fn commit(&mut self, change: Change, mut request_key: Option<String>) -> Outcome {
        let Change { mut record, events, claim } = change;
        let sequence = events.first().map(|event| event.sequence);
        for mut event in events {
            let sealed = audit::seal(&mut event, &mut record.chain_head, self.random.random());
            record.event_bytes += sealed.len() as u64;
            self.appended.push(Appended {
                event: Arc::new(event),
                sealed,
                request_key: request_key.take(),
            });
        }
        self.claimed.extend(claim);
        let (id, record) = (record.id().to_owned(), Arc::new(record));
        if sequence.is_some() || self.records.get(&id) != Some(&record) {
            let before = self.records.insert(id.clone(), record.clone());
            self.before.entry(id).or_insert(before);
        }
        Outcome { record, sequence, is_repeat: false }
    }
}

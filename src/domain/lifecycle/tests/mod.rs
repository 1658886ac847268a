//! Random commands and clock jumps, checked against the promises: one owner and one outcome, and
//! a completed result that fits and is what its receiver wrote.

mod trees;

use std::{collections::HashMap, sync::Arc};

use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    contract::{
        envelope::ValidSend,
        proto::{
            time::duration,
            v1::{
                acknowledgment::Answer, result_packet::Output, submit_result_request::Submission,
                task::Due, *,
            },
        },
        results::{
            Contract, judge,
            schema::{Direction, Schema},
        },
    },
    domain::{
        auth::Proof,
        registry::{DEFAULT_NAMESPACE, Entry, kind},
        stored::Record,
    },
};

const SCHEMA: &str = r#"{"properties":{"n":{"type":"integer","maximum":9007199254740992}},"required":["n"],"type":"object"}"#;
/// Each output, and whether it fits.
const OUTPUTS: [(&str, bool); 6] = [
    (r#"{"n":1,"confidence":0.9}"#, true),
    (r#"{"z":1.50,"n":9007199254740992,"confidence":0.2}"#, true),
    (r#"{"n":9007199254740993,"confidence":0.9}"#, false),
    (r#"{"n":"1","confidence":0.9}"#, false),
    (r#"{"n":1,"confidence":0.9"#, false),
    ("no idea", false),
];

#[derive(Debug, Clone)]
enum Move {
    Send { task: Option<u8>, at_most_once: bool },
    Receive { accept: bool },
    Acknowledge(u8),
    Report,
    Submit { output: usize, status: i32 },
    Release,
    Answer { takes_draft: bool },
    Cancel,
    Undelivered,
    Jump { seconds: i64, sweeps: bool },
}

fn a_move() -> impl Strategy<Value = Move> {
    prop_oneof![
        2 => (proptest::option::of(0..2_u8), any::<bool>()).prop_map(|(task, at_most_once)| Move::Send { task, at_most_once }),
        6 => any::<bool>().prop_map(|accept| Move::Receive { accept }),
        3 => (0..8_u8).prop_map(Move::Acknowledge),
        2 => Just(Move::Report),
        8 => (0..OUTPUTS.len(), prop_oneof![4 => Just(1), 1 => 2..=4]).prop_map(|(output, status)| Move::Submit { output, status }),
        1 => Just(Move::Release),
        2 => any::<bool>().prop_map(|takes_draft| Move::Answer { takes_draft }),
        1 => Just(Move::Cancel),
        1 => Just(Move::Undelivered),
        3 => (prop_oneof![0..15_i64, 50..200_i64], any::<bool>()).prop_map(|(seconds, sweeps)| Move::Jump { seconds, sweeps }),
    ]
}

struct Model {
    working_set: WorkingSet,
    limits: Limits,
    registry: Registry,
    schema: Schema,
    now_ms: i64,
    ids: Vec<String>,
    /// Every lease ever issued, current or not.
    leases: Vec<LeaseId>,
    /// By handoff: the last output that a current lease submitted.
    written: HashMap<String, usize>,
}

fn caller(name: &str) -> Arc<Caller> {
    Arc::new(Caller::new(DEFAULT_NAMESPACE, name, Proof::Token(Vec::new())))
}

fn contract() -> ReturnContract {
    ReturnContract {
        output_schema_json: SCHEMA.into(),
        min_confidence: Some(0.5),
        ..Default::default()
    }
}

impl Model {
    fn new(seed: [u8; 32]) -> Self {
        let (limits, mut registry) = (Limits::default(), Registry::default());
        let agent = Agent { name: "analyst".into(), ..Default::default() };
        registry.apply(&Entry::put(DEFAULT_NAMESPACE, kind::AGENT, "analyst", &agent)).unwrap();
        let schema =
            Schema::compile(SCHEMA, "", Direction::Output, &|name| Err(name.into()), &limits)
                .unwrap();
        let (ids, leases, written) = Default::default();
        Self {
            working_set: WorkingSet::new(seed),
            limits,
            registry,
            schema,
            now_ms: 1 << 40,
            ids,
            leases,
            written,
        }
    }

    fn apply(&mut self, who: &str, id: &str, action: Action) -> Option<Arc<Record>> {
        let env = Env {
            sampler: None,
            key_id: "",
            now_ms: self.now_ms,
            resumed_at_ms: 0,
            limits: &self.limits,
            registry: &self.registry,
            outlooks: &Outlooks::default(),
        };
        let (before, events) = (self.working_set.get(id).cloned(), self.working_set.appended.len());
        let command =
            Command { caller: caller(who), handoff_id: id.to_owned(), request_key: None, action };
        let outcome = self.working_set.apply(env, &command);
        while let Some(parent) = self.working_set.changed_parents.pop_front() {
            self.working_set.pass_down(env, &parent, None);
        }
        let is_unchanged = self.working_set.get(id) == before.as_ref()
            && self.working_set.appended.len() == events;
        let is_stale = matches!(&command.action, Action::Held(lease, ..) if !before.as_ref().is_some_and(|r| lease.is_current(r)));
        assert!(is_unchanged || outcome.is_ok(), "a refused order changed something");
        assert!(is_unchanged || !is_stale, "a stale lease wrote");
        outcome.ok().and_then(|_| self.working_set.get(id).cloned())
    }

    fn send(&mut self, task: Option<u8>, at_most_once: bool) {
        let mut envelope = Envelope {
            route: Some(Route::to("analyst")),
            return_contract: Some(contract()),
            ..Default::default()
        };
        let id = task.map(|task| task.to_string()).unwrap_or_default();
        *envelope.task_mut() = Task {
            id,
            goal: "Count".into(),
            due: Some(Due::Timeout(duration(900_000))),
            ..Default::default()
        };
        envelope.delivery_mut().retry_mut().at_most_once = at_most_once;
        envelope.delivery_mut().attempt_timeout = Some(duration(150_000));
        let send = ValidSend::new(
            SendHandoffRequest { envelope: Some(envelope), ..Default::default() },
            &self.limits,
        )
        .unwrap();
        let id = format!("h{}", self.ids.len());
        let new = NewHandoff::new(id.clone(), send, Origin::Root);
        if self.apply("supervisor", &id, Action::Send(Box::new(new))).is_some() {
            self.ids.push(id);
        }
    }

    /// `pick` chooses among recent handoffs and leases, so that both live and stale ones come up.
    fn step(&mut self, a_move: &Move, pick: usize) {
        let id = self.ids.iter().rev().nth(pick).or(self.ids.last()).cloned().unwrap_or_default();
        let lease = self.leases.iter().rev().nth(pick).or(self.leases.last()).cloned();
        let action = match *a_move {
            Move::Send { task, at_most_once } => return self.send(task, at_most_once),
            Move::Jump { seconds, sweeps } => return self.jump(seconds, sweeps),
            Move::Receive { accept } => {
                let record = self.apply(
                    "analyst",
                    &id,
                    Action::Receive(Terms { accept, period_ms: 60_000, ..Terms::default() }),
                );
                return self.leases.extend(record.as_deref().and_then(LeaseId::of));
            }
            Move::Answer { takes_draft } => {
                let question =
                    self.working_set.get(&id).map_or(0, |record| record.handoff().open_question);
                let input = if takes_draft {
                    Input::TakeDraft(None)
                } else {
                    Input::Parts(vec![Part::text("yes")])
                };
                return drop(self.apply(
                    "supervisor",
                    &id,
                    Action::ProvideInput(Box::new(super::Answer {
                        message_id: String::new(),
                        question,
                        input,
                        end_user: None,
                        timeout_ms: None,
                        askers: Vec::new(),
                        files: Digests::new(),
                    })),
                ));
            }
            Move::Cancel => {
                return drop(self.apply("supervisor", &id, Action::Cancel { note: String::new() }));
            }
            Move::Undelivered => {
                let Some(lease) = lease else { return };
                return drop(self.apply(
                    "baton",
                    &lease.handoff_id,
                    Action::Undelivered { lease: lease.number },
                ));
            }
            Move::Acknowledge(choice) => {
                let reject = |reason: RejectionReason| {
                    Answer::Reject(Rejection { reason: reason.into(), ..Default::default() })
                };
                let rejections =
                    [reject(RejectionReason::Busy), reject(RejectionReason::OutOfScope)];
                let answer = rejections
                    .get(usize::from(choice))
                    .cloned()
                    .unwrap_or(Answer::Accept(Acceptance::default()));
                HolderAction::Acknowledge(Acknowledgment { answer: Some(answer) })
            }
            Move::Report => HolderAction::Report {
                content: transition::noting("on it").into(),
                period_ms: None,
            },
            Move::Release => {
                HolderAction::Release(Release { checkpoint: "1".into(), ..Default::default() })
            }
            Move::Submit { output, status } => {
                let output = Some(Output::OutputText(OUTPUTS[output].0.into()));
                let packet =
                    ResultPacket { output, status, question: "Well?".into(), ..Default::default() };
                let contract = Contract {
                    goal: "",
                    terms: &contract(),
                    schema: Some(&self.schema),
                    limits: &self.limits,
                };
                HolderAction::Submit(Box::new(
                    judge(Submission::Result(packet), contract).unwrap().into(),
                ))
            }
        };
        let Some(lease) = lease else { return };
        let taken = self.apply(
            "analyst",
            &lease.handoff_id.clone(),
            Action::Held(lease, Box::new(action), Digests::new()),
        );
        if let (Some(record), Move::Submit { output, .. }) = (taken, a_move) {
            self.written.insert(record.id().to_owned(), *output);
        }
    }

    fn jump(&mut self, seconds: i64, sweeps: bool) {
        self.now_ms += seconds * 1000;
        for id in self.ids.clone().iter().filter(|_| sweeps) {
            if self.working_set.get(id).unwrap().due_at_ms().is_some_and(|at| at <= self.now_ms) {
                let due_at_ms = self.apply("baton", id, Action::Tick).unwrap().due_at_ms();
                assert!(due_at_ms.is_none_or(|at| at > self.now_ms), "a timer would fire for ever");
            }
        }
    }

    fn check_owners(&self) {
        let live = self
            .ids
            .iter()
            .map(|id| self.working_set.get(id).unwrap())
            .filter(|record| !record.is_final());
        let mut tasks: Vec<_> =
            live.map(|record| &record.handoff().task_id).filter(|task| !task.is_empty()).collect();
        tasks.sort();
        assert!(tasks.windows(2).all(|pair| pair[0] != pair[1]), "two live handoffs hold one task");
    }

    fn check_history(&self, id: &str) {
        let record = self.working_set.get(id).unwrap();
        let events: Vec<_> = self
            .working_set
            .appended
            .iter()
            .map(|a| &a.event)
            .filter(|e| e.handoff_id == id)
            .collect();
        assert!(events.iter().map(|event| event.sequence).eq(1..=record.handoff().last_sequence));
        assert!(events.windows(2).all(|pair| pair[0].state == pair[1].previous_state));
        let first_end = events.iter().position(|event| event.state().is_final());
        assert_eq!(first_end, Some(events.len() - 1), "it must end once, and stay ended");
        assert!(record.handoff().attempt <= if record.plan().at_most_once { 1 } else { 3 });
        if record.state() == HandoffState::Completed {
            let (text, fits) = OUTPUTS[self.written[id]];
            let result = events[record.content().result.unwrap().sequence as usize - 1]
                .content()
                .result
                .as_ref()
                .unwrap();
            assert!(fits && result.output == Some(Output::OutputJson(text.into())), "{result:?}");
            assert!(
                result.confidence >= Some(0.5)
                    || record.handoff().reason() == EventReason::DraftAccepted
            );
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn one_owner_one_outcome_and_only_results_that_fit(seed: [u8; 32], moves in vec((a_move(), prop_oneof![3 => Just(0), 1 => 1..4_usize]), 1..120)) {
        let mut model = Model::new(seed);
        for (a_move, pick) in &moves {
            model.step(a_move, *pick);
            model.check_owners();
        }
        model.jump(900, true);
        model.ids.iter().for_each(|id| model.check_history(id));
    }
}

#[test]
fn backoffs_grow_and_are_spread_over_their_whole_range() {
    let (model, caller) = (Model::new([0; 32]), caller("baton"));
    let env = Env {
        sampler: None,
        key_id: "",
        now_ms: 0,
        resumed_at_ms: 0,
        limits: &model.limits,
        registry: &model.registry,
        outlooks: &Outlooks::default(),
    };
    let mut transition =
        transition::Transition::new(env, &model.working_set, &caller, Record::default(), 1);
    for (failures, ceiling_ms) in [(1, 1_000), (3, 4_000), (99, 60_000)] {
        let mut waits: Vec<_> =
            (0..500).map(|_| transition.backoff_ms(failures, 1_000, 60_000)).collect();
        waits.sort_unstable();
        assert!(
            waits[0] < ceiling_ms / 20 && (ceiling_ms * 19 / 20..=ceiling_ms).contains(&waits[499])
        );
    }
}

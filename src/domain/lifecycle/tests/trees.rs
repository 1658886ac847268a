//! Random trees of delegation, transfer, retry and spending: authority only narrows, and no budget
//! is overspent. What was spent is counted from the events, and not from the records' own sums.

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;

const TOOLS: [&str; 3] = ["a", "b", "c"];

struct Forest {
    model: Model,
    random: StdRng,
}

impl Forest {
    fn names(&mut self, chance: f64) -> Vec<String> {
        TOOLS.into_iter().filter(|_| self.random.random_bool(chance)).map(str::to_owned).collect()
    }

    fn policy(&mut self, is_root: bool) -> Policy {
        let mut list = || {
            (is_root || self.random.random_bool(0.3))
                .then(|| StringList { values: self.names(if is_root { 0.9 } else { 0.6 }) })
        };
        let (allowed_tools, scopes) = (list(), list());
        Policy {
            allowed_tools,
            scopes,
            disallowed_actions: self.names(0.05),
            approval_required: self.names(0.05),
            classification: self.random.random_range(0..3),
        }
    }

    fn send(&mut self, origin: Origin) {
        let is_root = matches!(origin, Origin::Root);
        let mut limit = |most: u32| {
            (is_root || self.random.random_bool(0.2)).then(|| self.random.random_range(0..=most))
        };
        let budget = Budget {
            max_cost: None,
            max_tool_calls: limit(8),
            max_retries: limit(3),
            max_tokens: limit(400).map(|count| u64::from(count) + 1),
        };
        let due = limit(2000).map(|seconds| Due::Timeout(duration(i64::from(seconds) * 1000 + 1)));
        let task = Task { goal: "Work".into(), due, ..Task::default() };
        let envelope = Envelope {
            route: Some(Route::to("analyst")),
            task: Some(task),
            policy: Some(self.policy(is_root)),
            budget: Some(budget),
            ..Envelope::default()
        };
        let id = format!("h{:03}", self.model.ids.len());
        let new = NewHandoff::new(id.clone(), ValidSend::trusted(envelope), origin);
        if self.model.apply("analyst", &id, Action::Send(Box::new(new))).is_some() {
            self.model.ids.push(id);
        }
    }

    fn finish(&self, status: ResultStatus) -> HolderAction {
        let contract = Contract {
            goal: "",
            terms: &ReturnContract::default(),
            schema: None,
            limits: &self.model.limits,
        };
        let judged = judge(
            Submission::Result(ResultPacket { status: status.into(), ..Default::default() }),
            contract,
        )
        .unwrap();
        HolderAction::Submit(Box::new(judged.into()))
    }

    fn step(&mut self) {
        let live: Vec<_> = self.records().filter(|record| !record.is_final()).cloned().collect();
        let Some(record) = live.choose(&mut self.random) else { return self.send(Origin::Root) };
        let Some(lease) = LeaseId::of(record) else {
            self.model.jump(self.random.random_range(0..3), true);
            let terms = Terms { accept: true, period_ms: 600_000, ..Terms::default() };
            return drop(self.model.apply("analyst", record.id(), Action::Receive(terms)));
        };
        let action = match self.random.random_range(0..24) {
            0..7 => return self.send(Origin::Child(lease)),
            7..15 => {
                let tool = (*TOOLS.choose(&mut self.random).unwrap()).to_owned();
                HolderAction::Authorize(AskedCall {
                    digest: tool.clone().into_bytes(),
                    call: ToolCall { tool, ..ToolCall::default() },
                })
            }
            15..17 => {
                let (routes, policy) = (vec![Route::to("analyst")], self.policy(false));
                HolderAction::Transfer(Box::new(NewRoutes {
                    routes,
                    policy,
                    transfer: Transfer::default(),
                    checkpoint: String::new(),
                    input_violations: Default::default(),
                }))
            }
            17..20 => self.finish(ResultStatus::Failed),
            20 => self.finish(ResultStatus::Completed),
            21 => {
                HolderAction::Release(Release { wait_for: WaitFor::Children, ..Default::default() })
            }
            _ => {
                let usage = Some(Usage {
                    input_tokens: self.random.random_range(0..40),
                    ..Usage::default()
                });
                HolderAction::Report {
                    content: EventContent { usage, ..EventContent::default() }.into(),
                    period_ms: None,
                }
            }
        };
        self.model.apply(
            "analyst",
            record.id(),
            Action::Held(lease, Box::new(action), Digests::new()),
        );
    }

    fn records(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.model.ids.iter().map(|id| self.model.working_set.get(id).unwrap())
    }

    fn check_authority(&self) {
        let within = |some: &[String], all: &[String]| some.iter().all(|name| all.contains(name));
        for record in self.records().filter(|record| !record.is_final()) {
            let live_children = self
                .records()
                .filter(|child| child.parent_id() == Some(record.id()) && !child.is_final())
                .count();
            assert_eq!(record.handoff().live_children as usize, live_children);
            assert!(live_children > 0 || record.state() != HandoffState::Waiting);
            for ancestor in self.model.working_set.ancestors(record) {
                let (own, theirs) = (record.handoff().policy(), ancestor.handoff().policy());
                assert!(!ancestor.is_final() && record.deadline_ms() <= ancestor.deadline_ms());
                assert!(within(
                    StringList::entries(&own.allowed_tools),
                    StringList::entries(&theirs.allowed_tools)
                ));
                assert!(within(
                    StringList::entries(&own.scopes),
                    StringList::entries(&theirs.scopes)
                ));
                assert!(
                    within(&theirs.disallowed_actions, &own.disallowed_actions)
                        && within(&theirs.approval_required, &own.approval_required)
                );
                assert!(own.classification >= theirs.classification);
                let (own, theirs) = (record.handoff().budget(), ancestor.handoff().budget());
                assert!(
                    own.max_tool_calls.unwrap() <= theirs.max_tool_calls.unwrap()
                        && own.max_retries.unwrap() <= theirs.max_retries.unwrap()
                );
                assert!(own.max_tokens.unwrap() <= theirs.max_tokens.unwrap());
            }
        }
    }

    /// Gives how many budgets were used to the full by more than one handoff.
    fn check_spending(&self) -> usize {
        let is_contended = |record: &&Arc<Record>| {
            let is_under = |id: &str| {
                id == record.id()
                    || self
                        .model
                        .working_set
                        .get(id)
                        .unwrap()
                        .family()
                        .ancestors
                        .iter()
                        .any(|id| id == record.id())
            };
            let events = || {
                self.model
                    .working_set
                    .appended
                    .iter()
                    .map(|appended| &appended.event)
                    .filter(|event| is_under(&event.handoff_id))
            };
            let calls: Vec<_> = events()
                .filter(|event| event.reason() == EventReason::ToolCallAllowed)
                .map(|event| &event.handoff_id)
                .collect();
            let retries = events()
                .filter(|event| {
                    !event.content().failures.is_empty() && event.state() == HandoffState::Queued
                })
                .count();
            let budget = record.handoff().budget();
            assert!(
                calls.len() as u32 <= budget.max_tool_calls.unwrap()
                    && retries as u32 <= budget.max_retries.unwrap()
            );
            calls.len() as u32 == budget.max_tool_calls.unwrap()
                && calls.iter().any(|id| *id != calls[0])
        };
        self.records().filter(is_contended).count()
    }
}

#[test]
fn no_descendant_has_more_than_an_ancestor_and_no_budget_is_overspent() {
    let (mut contended, mut deepest) = (0, 0);
    for seed in 0..120 {
        let mut forest =
            Forest { model: Model::new([seed; 32]), random: StdRng::seed_from_u64(seed.into()) };
        for _ in 0..150 {
            forest.step();
            forest.check_authority();
        }
        contended += forest.check_spending();
        deepest = forest.records().map(|record| record.family().depth).fold(deepest, u32::max);
    }
    assert!(contended >= 20 && deepest >= 4, "the trees were too tame: {contended} {deepest}");
}

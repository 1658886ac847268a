//! What only the order of all commits can show. The history checker has the rest.

use std::collections::{BTreeSet, HashMap};

use super::chaos::LIMIT;
use super::on_call::Control;
use crate::{history::check::tools_after, support::*};

/// A handoff after the events so far.
#[derive(Default)]
struct Standing {
    has_ended: bool,
    tools: Vec<String>,
    unused_approvals: u32,
    holder: String,
    is_dismissed: bool,
}

/// An agent's failures since its last success, as far as they are sure to be remembered.
#[derive(Default)]
struct Streak<'a> {
    failed: BTreeSet<&'a str>,
    last_probe_ms: Option<i64>,
    /// The earliest and the latest time of its events.
    times_ms: Option<(i64, i64)>,
}

impl<'a> Streak<'a> {
    /// Says whether the event is in order. `is_new_work` is set for a delivery that nothing held waits for.
    fn admits(&mut self, event: &'a HandoffEvent, is_new_work: bool) -> bool {
        use EventReason::*;
        let now_ms =
            event.time.map_or(0, |time| time.seconds * 1000 + i64::from(time.nanos / 1_000_000));
        // A breaker is forgotten in time, and a clock that steps back ends its cooldown.
        let is_unsure =
            self.times_ms.is_some_and(|(first, last)| now_ms < last || now_ms - first > 500_000);
        if is_unsure || matches!(event.reason(), ResultAccepted | QuestionAsked | Transferred) {
            *self = Self::default();
        }
        self.times_ms = Some((self.times_ms.map_or(now_ms, |(first, _)| first), now_ms));
        let failure =
            event.content.as_ref().and_then(|content| content.result.as_ref()?.failure.as_ref());
        if matches!(event.reason(), WorkFailed | LeaseLost)
            && failure.is_none_or(|it| it.retryable != Some(false))
        {
            self.failed.insert(&event.handoff_id);
        }
        !(is_new_work && self.failed.len() >= 3)
            || self.last_probe_ms.replace(now_ms).is_none_or(|last| now_ms - last >= 2000)
    }
}

/// `events` are in the order of their commits.
pub fn check(handoffs: &[Handoff], events: &[&HandoffEvent], controls: &[Control]) -> Vec<String> {
    use EventReason::*;
    let parents: HashMap<_, _> =
        handoffs.iter().map(|it| (it.id.as_str(), it.parent_id.as_str())).collect();
    let (mut standings, mut limited) = (HashMap::<&str, Standing>::new(), BTreeSet::new());
    let mut violations = Vec::new();
    let mut streaks = HashMap::<&str, Streak<'_>>::new();
    for (index, event) in events.iter().enumerate() {
        let id = event.handoff_id.as_str();
        let mut require = |holds: bool, kind: &str| {
            violations.extend((!holds).then(|| format!("{kind}: {id} {}", event.sequence)))
        };
        let parent_of = |id: &&str| parents.get(id).copied().filter(|id| !id.is_empty());
        let ancestors: Vec<_> = std::iter::successors(parent_of(&id), parent_of).collect();
        let is_holders = matches!(
            event.reason(),
            Offered
                | Accepted
                | Progress
                | Delegated
                | ToolCallAllowed
                | ResultSaved
                | ResultAccepted
        );
        require(
            !is_holders || ancestors.iter().all(|id| !standings[id].has_ended),
            "acted after its tree had ended",
        );
        if event.reason() == ToolCallAllowed {
            let tool = &event.content.as_ref().unwrap().tool_call.as_ref().unwrap().tool;
            require(
                ancestors.iter().chain([&id]).all(|id| standings[id].tools.contains(tool)),
                "acted on authority that was taken away",
            );
            if tool == "pay" {
                let unused = &mut standings.get_mut(id).unwrap().unused_approvals;
                require(*unused > 0, "paid without an approval");
                *unused = unused.saturating_sub(1);
            }
        }
        if !matches!(event.state(), HandoffState::Offered | HandoffState::Working) {
            limited.remove(id);
        } else if event.actor == "limited" && limited.insert(id) {
            require(
                limited.iter().filter(|held| !ancestors.contains(held)).count() <= LIMIT,
                "past its limit of leases",
            );
        }
        let agent = event.agent.as_str();
        let is_new_work = event.previous_state() == HandoffState::Queued
            && matches!(event.reason(), Offered | Accepted)
            && ancestors.iter().all(|id| standings[id].holder != agent);
        for control in controls {
            match control {
                Control::Paused(name, stretch) => require(
                    !(is_new_work && *name == agent && stretch.contains(&index)),
                    "delivered during a pause",
                ),
                Control::Reset(name, stretch) if stretch.contains(&index) => {
                    _ = streaks.remove(name)
                }
                Control::Reset(..) => {}
            }
        }
        // Removing an agent removes its breaker.
        require(
            agent == "changing" || streaks.entry(agent).or_default().admits(event, is_new_work),
            "two probes in one cooldown",
        );
        let standing = standings.entry(id).or_default();
        require(
            !(standing.is_dismissed && event.reason() == Redriven),
            "redriven though dismissed",
        );
        standing.is_dismissed |= event.reason() == Dismissed;
        let is_held = matches!(event.state(), HandoffState::Offered | HandoffState::Working);
        standing.holder = if is_held { agent.to_owned() } else { String::new() };
        standing.has_ended = event.state().is_final();
        standing.unused_approvals += u32::from(event.reason() == ApprovalGranted);
        if let Some(tools) = tools_after(event) {
            standing.tools = tools;
        }
    }
    violations
}

//! What only the order of all commits can show. The history checker has the rest.

use std::collections::{BTreeSet, HashMap};

use super::chaos::LIMIT;
use crate::{history::check::tools_after, support::*};

/// A handoff after the events so far.
#[derive(Default)]
struct Standing {
    has_ended: bool,
    tools: Vec<String>,
    unused_approvals: u32,
}

/// `events` are in the order of their commits.
pub fn check(handoffs: &[Handoff], events: &[&HandoffEvent]) -> Vec<String> {
    use EventReason::*;
    let parents: HashMap<_, _> =
        handoffs.iter().map(|it| (it.id.as_str(), it.parent_id.as_str())).collect();
    let (mut standings, mut limited) = (HashMap::<&str, Standing>::new(), BTreeSet::new());
    let mut violations = Vec::new();
    for event in events {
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
        let standing = standings.entry(id).or_default();
        standing.has_ended = event.state().is_final();
        standing.unused_approvals += u32::from(event.reason() == ApprovalGranted);
        if let Some(tools) = tools_after(event) {
            standing.tools = tools;
        }
    }
    violations
}

use std::sync::Arc;

use super::fairness::*;
use crate::{
    domain::{auth::Caller, lifecycle::Terms, routing::QueueEntry},
    engine::waiters::{Waiter, WaiterId},
};

/// An agent's name, waiters, load and turn, and its work. An id in capitals is work that the agent's
/// own leases wait for.
type Given = (&'static str, u64, i64, u64, &'static str);

/// `x` is gone, `u` was not read, and the agent `full` has room only for work in capitals.
fn check(given: &[Given], deliveries: usize, expected: &str) {
    let waiter = |agent: &str, serial| Waiter {
        id: WaiterId { agent: agent.into(), serial },
        caller: Arc::new(Caller::system()),
        terms: Terms { accept: true, period_ms: 1, ..Terms::default() },
        request_key: None,
        lending: None,
        reply: tokio::sync::oneshot::channel().0,
    };
    let waiters: Vec<Vec<_>> = given
        .iter()
        .map(|(agent, count, ..)| (0..*count).map(|serial| waiter(agent, serial)).collect())
        .collect();
    let entry = |id: char| QueueEntry {
        rank: -i64::from(id.is_uppercase()),
        sender: String::new(),
        handoff_id: id.into(),
        ..QueueEntry::default()
    };
    let mut lines: Vec<_> = given
        .iter()
        .zip(&waiters)
        .map(|(&(agent, _, load, turn, work), waiters)| Line {
            agent,
            waiters: waiters.iter().collect(),
            entries: work.chars().map(entry).collect(),
            load,
            turn,
            is_full: false,
        })
        .collect();
    let mut taken = Vec::new();
    deal(&mut lines, deliveries, |waiter, entry| match entry.handoff_id.as_str() {
        "x" => Verdict::Gone,
        "u" => Verdict::Unknown,
        _ if waiter.id.agent == "full" && entry.rank >= 0 => Verdict::Full,
        id => {
            taken.push(format!("{}{}:{id}", waiter.id.agent, waiter.id.serial));
            Verdict::Taken
        }
    });
    assert_eq!(taken.join(" "), expected);
}

#[test]
fn the_longest_waiter_gets_the_first_work() {
    check(&[("a", 2, 0, 0, "123")], 9, "a0:1 a1:2");
}

#[test]
fn the_agent_with_the_fewest_leases_goes_first() {
    check(&[("a", 3, 2, 0, "123"), ("b", 3, 0, 1, "123")], 9, "b0:1 b1:2 a0:3");
}

#[test]
fn agents_with_equal_loads_take_turns() {
    check(&[("a", 2, 0, 7, "1234"), ("b", 2, 0, 3, "1234")], 9, "b0:1 a0:2 b1:3 a1:4");
}

#[test]
fn work_that_is_gone_is_passed_over() {
    check(&[("a", 1, 0, 0, "x1")], 9, "a0:1");
}

#[test]
fn nothing_overtakes_work_that_was_not_read() {
    check(&[("a", 1, 0, 0, "u1"), ("b", 1, 1, 0, "2")], 9, "b0:2");
}

#[test]
fn a_full_agent_takes_only_what_its_leases_wait_for() {
    check(&[("full", 3, 0, 0, "A12"), ("b", 1, 5, 0, "12")], 9, "full0:A b0:1");
}

#[test]
fn one_transaction_delivers_no_more_than_its_bound() {
    check(&[("a", 3, 0, 0, "123")], 2, "a0:1 a1:2");
}

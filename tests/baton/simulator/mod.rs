//! The real services, engine and SQL on one thread under paused time. One seed gives one history.
//! `scripts/simulate` is the long run.

mod chaos;
mod invariants;
mod network;
mod on_call;
mod people;
mod workers;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{self, Poll, Wake},
    time::Duration,
};

use aws_lc_rs::digest::{Context, SHA256};
use futures_util::{FutureExt, TryStreamExt, future::LocalBoxFuture, task::AtomicWaker};

use self::network::{Network, Who};
use crate::{
    history::check::{History, check, logs},
    support::*,
};

/// Each round has a database of its own, and draws its replicas, limits and faults from its seed.
const ROOTS_PER_ROUND: u32 = 100;
/// In simulated time. It is far below the default deadline, which would end stuck work.
const ROUND_LIMIT: Duration = seconds(4 * 3600);

struct Alarm {
    is_set: AtomicBool,
    outer: Arc<AtomicWaker>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, Relaxed);
        self.outer.wake();
    }
}

/// Polls the actors in their own order, since tokio wakes some in a random one.
async fn all(actors: Vec<LocalBoxFuture<'_, ()>>) {
    let outer = Arc::new(AtomicWaker::new());
    let alarm = || Arc::new(Alarm { is_set: true.into(), outer: outer.clone() });
    let mut actors: Vec<_> = actors.into_iter().map(|actor| (actor, alarm())).collect();
    std::future::poll_fn(|context| {
        outer.register(context.waker());
        actors.retain_mut(|(actor, alarm)| {
            !alarm.is_set.swap(false, Relaxed)
                || actor
                    .poll_unpin(&mut task::Context::from_waker(&alarm.clone().into()))
                    .is_pending()
        });
        if actors.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await
}

/// The events of the tree of the handoff that `violation` names, a line each.
fn history_of_tree(
    violation: &str,
    events: &[&HandoffEvent],
    roots: &HashMap<String, String>,
) -> String {
    let root = violation.split(' ').find_map(|word| roots.get(word));
    let lines = events.iter().filter(|it| roots.get(&it.handoff_id) == root).map(|it| {
        let time = it.time.unwrap_or_default();
        format!("{time} {} {:?} {:?} {}", it.handoff_id, it.reason(), it.state(), it.actor)
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Gives how many handoffs there were.
async fn round(seed: u64, digest: &mut Context) -> usize {
    let net = &Network::new(seed).await;
    let replicas =
        all((0..net.replica_count()).map(|index| net.run_replica(index).boxed_local()).collect());
    let scenario = async {
        chaos::register(net).await;
        let others = workers::AGENTS
            .into_iter()
            .flat_map(|agent| [agent; 2])
            .map(|agent| workers::serve(net, agent).boxed_local());
        let others = others.chain([
            people::approve(net).boxed_local(),
            people::probe(net).boxed_local(),
            chaos::run(net).boxed_local(),
            on_call::run(net).boxed_local(),
            on_call::flood(net).boxed_local(),
        ]);
        let senders =
            (0..10).map(|index| people::send(net, index, ROOTS_PER_ROUND / 10).boxed_local());
        tokio::select! {
            biased;
            () = all(senders.collect()) => {}
            () = all(others.collect()) => unreachable!(),
            () = tokio::time::sleep(ROUND_LIMIT) => net.violate("work never ended".into()),
        }
        net.set_fault_rate(0.0);
        let handoffs = people::end_what_waits(net).await;
        let export = net.call(Who::Agent("admin"), ExportAuditRequest::default()).await.unwrap();
        (
            handoffs,
            export
                .map_ok(|response| response.entry.unwrap())
                .try_collect::<Vec<_>>()
                .await
                .unwrap(),
        )
    };
    let (handoffs, export) = tokio::select! {
        biased;
        stored = scenario => stored,
        () = replicas => unreachable!(),
    };
    let (logs, count) = (logs(&export), handoffs.len());
    let order = net.cluster.commit_order();
    let events: Vec<_> = order
        .iter()
        .filter_map(|(id, sequence)| logs.get(id)?.get(*sequence as usize - 1))
        .collect();
    for event in &events {
        digest.update(&prost::Message::encode_to_vec(*event));
    }
    let mut violations = net.violations.take();
    violations.extend(net.cluster.excesses());
    violations.extend(invariants::check(&handoffs, &events, &net.controls.take()));
    let root_of = |it: &Handoff| if it.root_id.is_empty() { &it.id } else { &it.root_id }.clone();
    let roots = handoffs.iter().map(|it| (it.id.clone(), root_of(it))).collect();
    let history = History::new(
        net.seen.take(),
        handoffs,
        &logs,
        baton::testing::simulation::verifies(&export),
    );
    violations.extend(check(&history));
    violations.truncate(10);
    if let Some(first) = violations.first() {
        let named = history_of_tree(first, &events, &roots);
        panic!("BATON_SIMULATE_ROUND={seed} repeats this: {violations:#?}\n{named}");
    }
    count
}

fn run_round(seed: u64, digest: &mut Context) -> usize {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    // Without tokio's budget, a transaction is never interrupted.
    runtime.unwrap().block_on(Box::pin(tokio::task::unconstrained(round(seed, digest))))
}

/// Gives how many handoffs there were, and the digest of all their events.
fn simulate(handoffs: usize, seed: u64) -> (usize, String) {
    let (mut count, mut digest) = (0, Context::new(&SHA256));
    for number in 0.. {
        if count >= handoffs {
            break;
        }
        count += run_round(seed << 32 | number, &mut digest);
    }
    (count, hex::encode(digest.finish()))
}

#[test]
fn the_promises_hold() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    if let Some(seed) = setting("BATON_SIMULATE_ROUND") {
        run_round(seed, &mut Context::new(&SHA256));
        return;
    }
    let handoffs = setting("BATON_SIMULATE_HANDOFFS").unwrap_or(1) as usize;
    for seed in setting("BATON_SIMULATE_SEED").map_or(1..=3, |seed| seed..=seed) {
        let (count, digest) = simulate(handoffs, seed);
        println!("seed {seed}: {count} handoffs, no violation\ndigest {digest}");
    }
}

#[test]
fn one_seed_gives_one_history() {
    let [first, again, other] = [4, 4, 5].map(|seed| simulate(1, seed));
    assert_eq!(first, again);
    assert_ne!(first, other);
}

//! The promises under faults. `scripts/fault-run` is the long run.

pub mod check;
mod cluster;
mod workload;

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use self::{
    check::{History, Seen, check},
    cluster::Cluster,
    workload::Workload,
};
use crate::support::*;

fn setting(name: &str) -> Option<u32> {
    std::env::var(format!("BATON_RUN_{name}")).ok().map(|value| value.parse().unwrap())
}

async fn recorded(cluster: &Cluster, workload: &Workload) -> History {
    let mut verifying = cluster.cli().program("bash");
    let verified = verifying
        .env("BATON_TOKEN", cluster.token())
        .args([
            "-o",
            "pipefail",
            "-c",
            "baton audit export | baton audit verify --keys <(baton audit keys)",
        ])
        .output()
        .await
        .unwrap();
    workload.history(verified.status.success()).await
}

async fn run_with_faults(mut cluster: Cluster) {
    let (handoffs, seed) =
        (setting("HANDOFFS").unwrap_or(300), setting("SEED").unwrap_or(1).into());
    let workload = Workload::new(&cluster.front.url, cluster.token(), handoffs, seed);
    let (mut random, mut kinds, mut suffered) =
        (StdRng::seed_from_u64(seed), cluster.faults(), BTreeMap::new());
    let (count, started) =
        (setting("FAULTS").unwrap_or(kinds.len() as u32), std::time::Instant::now());
    let faults = async {
        let mut finished = workload.finished.subscribe();
        for index in 0..count as usize {
            let target = *finished.borrow() + handoffs / (count + 1);
            soon(finished.wait_for(|finished| *finished > target)).await.unwrap();
            if index % kinds.len() == 0 {
                kinds.shuffle(&mut random);
            }
            let fault = kinds[index % kinds.len()];
            cluster.suffer(fault, random.random::<u16>().into(), &workload).await;
            *suffered.entry(fault).or_insert(0) += 1;
        }
    };
    workload.run(if handoffs > 10_000 { 48 } else { 8 }, faults).await;
    let (elapsed, history) = (started.elapsed(), recorded(&cluster, &workload).await);
    let events = || history.stored.values().flat_map(|handoff| &handoff.events);
    let lost_leases = events().filter(|event| event.reason == EventReason::LeaseLost).count();
    println!(
        "{} handoffs, {} events, {lost_leases} leases lost, {elapsed:.0?}; {count} faults: {suffered:?}",
        history.stored.len(),
        events().count()
    );
    assert_eq!(check(&history).into_iter().take(20).collect::<Vec<_>>(), [""; 0]);
    assert!(history.stored.len() >= handoffs as usize && lost_leases > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite_the_promises_hold_under_every_fault() {
    run_with_faults(Cluster::start(None).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn on_postgres_the_promises_hold_under_every_fault() {
    run_with_faults(Cluster::start(Some(Postgres::new(&[]))).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
async fn promoting_a_synchronous_standby_under_load_loses_nothing() {
    let cluster = Cluster::start(Some(Postgres::new(&[]))).await;
    let (primary, proxy) = cluster.postgres.as_ref().unwrap();
    let (standby, workload) = (
        primary.synchronous_standby().await,
        Workload::new(&cluster.front.url, cluster.token(), 300, 2),
    );
    let failover = async {
        soon(workload.finished.subscribe().wait_for(|finished| *finished > 100)).await.unwrap();
        primary.stop();
        standby.promote();
        proxy.point_at(&[&standby.address]);
    };
    workload.run(16, failover).await;
    assert_eq!(check(&recorded(&cluster, &workload).await), [].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_faults_planted_in_a_recorded_history() {
    let cluster = Cluster::start(None).await;
    let workload = Workload::new(&cluster.front.url, cluster.token(), 20, 3);
    workload.run(4, async {}).await;
    let history = recorded(&cluster, &workload).await;
    assert_eq!(check(&history), [].into());

    let is_plain = |id: &&String| history.stored[*id].events.len() == 4;
    let streamed = history
        .seen
        .iter()
        .filter_map(|seen| if let Seen::Streamed { id, .. } = seen { Some(id) } else { None });
    let id = &streamed.into_iter().find(is_plain).unwrap().clone();
    let caught = |kind: &str, plant: &dyn Fn(&mut History)| {
        let mut planted = history.clone();
        plant(&mut planted);
        assert!(
            check(&planted).contains(&format!("{kind}: {id}")),
            "{kind} is not among {:?}",
            check(&planted)
        );
    };
    let in_log = |kind, plant: &dyn Fn(&mut Vec<check::Event>)| {
        caught(kind, &|history| plant(&mut history.stored.get_mut(id).unwrap().events))
    };
    let in_seen = |kind, plant: &dyn Fn(&mut Seen)| {
        caught(kind, &|history| history.seen.iter_mut().for_each(plant))
    };
    caught("lost handoff", &|history| _ = history.stored.remove(id));
    in_log("lost write", &|events| _ = events.remove(2));
    in_log("two outcomes", &|events| {
        events.push(check::Event { sequence: 5, ..events[3].clone() })
    });
    in_log("never ended", &|events| _ = events.pop());
    in_log("two owners", &|events| events[2].reason = EventReason::Accepted);
    in_log("result does not fit", &|events| events[3].text = r#"{"n":"1"}"#.into());
    in_log("written by nobody", &|events| events[3].text = events[3].text.replace("1.10", "1.1"));
    in_log("authority widened", &|events| events[2].reason = EventReason::ToolCallAllowed);
    caught("paid twice", &|history| {
        let before = history.stored[id].clone();
        history.stored.insert("before".into(), before);
        history.stored.get_mut(id).unwrap().redrive_of = "before".into();
    });
    caught("paid twice", &|history| {
        history.stored.get_mut(id).unwrap().events[2].reason = EventReason::ResultSaved;
        history.seen.push(Seen::Recalled { id: id.clone(), lease: 9, value: String::new() });
    });
    in_log("counted twice", &|events| {
        events[1..3].iter_mut().for_each(|event| event.reason = EventReason::UsageAdded)
    });
    in_seen("two outcomes", &|seen| {
        if let Seen::Completed { output, .. } = seen {
            output.push(' ')
        }
    });
    in_seen("stale write", &|seen| {
        if let Seen::Wrote { lease, .. } = seen {
            *lease -= 1
        }
    });
    in_seen("gap in a stream", &|seen| {
        if let Seen::Streamed { events, .. } = seen {
            events.remove(1);
        }
    });
}

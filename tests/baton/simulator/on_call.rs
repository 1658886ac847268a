//! Outages, and what whoever is on call does about them. Also a sender whose tenants compete.

use std::ops::Range;

use super::network::{Network, Who};
use crate::support::*;

const ADMIN: Who<'_> = Who::Agent("admin");

/// What was done to an agent, and over which stretch of the order of all commits.
pub enum Control {
    /// It was paused for all of the stretch.
    Paused(&'static str, Range<usize>),
    /// Its breaker was reset somewhere in the stretch.
    Reset(&'static str, Range<usize>),
}

pub async fn run(net: &Network) {
    let (chance, committed) = (net.pick(&[0.0, 0.1, 0.3]), || net.cluster.commit_order().len());
    loop {
        net.pause(500..4000).await;
        let name = net.pick(&["analyst", "limited", "reader"]);
        if net.chance(chance) {
            net.broken.set(name);
            net.pause(1000..8000).await;
            net.broken.set("");
        }
        if net.chance(chance) {
            let request: PauseAgentRequest = msg! { "name": name, "requestId": net.unique() };
            net.call(ADMIN, request).await.unwrap();
            let from = committed();
            net.pause(500..3000).await;
            net.controls.borrow_mut().push(Control::Paused(name, from..committed()));
            let request: ResumeAgentRequest = msg! { "name": name, "requestId": net.unique() };
            net.call(ADMIN, request).await.unwrap();
        }
        if net.chance(chance / 2.0) {
            let (from, request): (_, ResetBreakerRequest) =
                (committed(), msg! { "name": name, "requestId": net.unique() });
            // The round may end during the call.
            net.controls.borrow_mut().push(Control::Reset(name, from..usize::MAX));
            net.call(ADMIN, request).await.unwrap();
            net.controls.borrow_mut().pop();
            net.controls.borrow_mut().push(Control::Reset(name, from..committed() + 1));
        }
        if net.chance(chance) {
            let action = net.pick(&[BulkAction::Redrive, BulkAction::Dismiss]);
            in_bulk(net, ADMIN, action, msg! { "labels": { "kind": "root" } }).await;
        }
    }
}

async fn in_bulk(net: &Network, who: Who<'_>, action: BulkAction, filter: ListHandoffsRequest) {
    let mut request =
        ChangeHandoffsRequest { action: action.into(), filter: Some(filter), ..Default::default() };
    let mut token = net.call(who, request.clone()).await.unwrap().first_page_token;
    (request.confirm, request.rate) =
        (true, net.chance(0.3).then(|| msg! { "count": 3, "period": "1s" }));
    while !token.is_empty() {
        request.filter.as_mut().unwrap().page_token = token;
        token = net.call(who, request.clone()).await.unwrap().next_page_token;
    }
}

/// Sends itself a flood and then one quiet handoff, takes work until it has that, and cancels all in bulk.
pub async fn flood(net: &Network) {
    let who = Who::Agent("tenants");
    loop {
        net.pause(5000..30_000).await;
        let (crashes, batch) = (net.crashes.get(), net.unique());
        let mut quiet = String::new();
        for key in ["flood"; 6].into_iter().chain([batch.as_str()]) {
            let fields = json!({ "route": { "agent": "tenants" }, "task": { "goal": format!("Batch {batch}") }, "metadata": { "fairnessKey": key } });
            let request: SendHandoffRequest = msg! { "envelope": envelope(fields), "idempotencyKey": format!("k{}", net.unique()) };
            quiet = net.call(who, request).await.unwrap().handoff.unwrap().id;
        }
        let mut taken = Vec::new();
        for _ in 0..=net.replica_count() {
            let request: ReceiveHandoffRequest = msg! { "requestId": net.unique() };
            taken.extend(
                net.call(who, request).await.unwrap().delivery.map(|it| it.handoff.unwrap().id),
            );
        }
        // Each replica has its own turns, and a delivery that is lost spends one.
        if !taken.contains(&quiet) && !net.has_faults() && net.crashes.get() == crashes {
            net.violate(format!("behind a flood: {quiet}"));
        }
        in_bulk(net, who, BulkAction::Cancel, msg! { "search": batch }).await;
        let request: ListHandoffsRequest = msg! { "agent": "tenants", "pageSize": 7 };
        for left in net.call(who, request).await.unwrap().handoffs.iter().filter(|it| !it.is_final)
        {
            net.violate(format!("missed by a bulk action: {}", left.id));
        }
    }
}

//! Senders, an approver, and a bystander whose work nothing else may delay.

use tokio::time::Instant;

use super::network::{Network, Who};
use crate::{history::check::Seen, support::*};

/// A lost wake-up would last until the receiver's wait of a minute is over.
const MAX_DELAY_S: u64 = 15;

/// What a handoff's payload tells its worker to build below it.
pub fn shape(net: &Network, depth: u64, width: u64) -> Value {
    let route = match net.pick(&["", "", "", "analyst", "limited"]) {
        "" => to_any("work"),
        agent => json!({ "route": { "agent": agent } }),
    };
    let payload =
        json!({ "depth": depth, "width": width, "childRoute": net.pick(&["", "", "limited"]) });
    and(and(route, with_schema()), json!({ "payloadJson": payload.to_string() }))
}

pub async fn send(net: &Network, index: u32, count: u32) {
    let name = format!("sender-{}", index % 3);
    for _ in 0..count {
        let (depth, width) = net.pick(&[(0, 0), (0, 0), (0, 0), (1, 1), (1, 3), (2, 2), (1, 9)]);
        let mut fields = and(
            shape(net, depth, width),
            json!({
                "policy": { "allowedTools": { "values": ["read", "write", "pay"] }, "approvalRequired": ["pay"] },
                "budget": { "maxToolCalls": 6 },
                "metadata": { "priority": net.draw(0..5), "fairnessKey": net.pick(&["", "a", "b"]), "labels": { "kind": "root" } },
                "delivery": { "retry": { "initialBackoff": "0.200s", "atMostOnce": depth == 0 && net.chance(0.1) } },
            }),
        );
        if net.chance(0.2) && fields["route"]["agent"] == "" {
            fields = and(fields, json!({ "task": { "requiredTools": ["write"] } }));
        }
        if net.chance(0.1) {
            fields = and(fields, json!({ "task": { "timeout": "3s" } }));
        }
        let request: SendHandoffRequest =
            msg! { "envelope": envelope(fields), "idempotencyKey": net.unique() };
        let id = net.call(Who::Agent(&name), request).await.unwrap().handoff.unwrap().id;
        net.saw(Seen::Sent { id: id.clone() });
        if net.chance(0.15) {
            net.pause(0..1500).await;
            let request: CancelHandoffRequest = msg! { "handoffId": id, "requestId": net.unique() };
            if net.call(Who::Agent(&name), request).await.is_ok() {
                net.canceled.borrow_mut().insert(id.clone());
            }
        }
        follow(net, Who::Agent(&name), &id).await;
    }
}

/// Answers its questions and redrives it, until it has ended or the sender has gone away.
async fn follow(net: &Network, who: Who<'_>, id: &str) {
    loop {
        let request: GetStatusRequest = msg! { "handoffId": id, "wait": "60s" };
        let handoff = net.call(who, request).await.unwrap().handoff.unwrap();
        let (id, request_id) = (handoff.id.clone(), net.unique());
        let changed = match handoff.state() {
            HandoffState::Completed => {
                return net.saw(Seen::Completed { output: output(&handoff).into(), id });
            }
            HandoffState::NeedsInput if net.chance(0.05) => return,
            HandoffState::NeedsInput => {
                let request: ProvideInputRequest = msg! { "handoffId": id, "requestId": request_id, "questionNumber": handoff.open_question, "parts": [{ "text": "That" }] };
                net.call(who, request).await.map(drop)
            }
            HandoffState::Failed if net.chance(0.7) => {
                let request: RedriveHandoffRequest =
                    msg! { "handoffId": id, "requestId": request_id, "timeout": "86400s" };
                net.call(who, request).await.map(drop)
            }
            state if state.is_final() => return,
            _ => Ok(()),
        };
        if let Err(error) = changed {
            assert_eq!(error.reason(), ErrorReason::WrongState, "{error}");
        }
    }
}

pub async fn approve(net: &Network) {
    loop {
        net.pause(500..2000).await;
        for approval in net
            .call(Who::Agent("approver"), ListApprovalsRequest::default())
            .await
            .unwrap()
            .approvals
        {
            let request: DecideApprovalRequest = msg! { "approvalId": approval.id, "approve": net.chance(0.8), "requestId": net.unique() };
            _ = net.call(Who::Agent("approver"), request).await;
        }
    }
}

/// Sends itself work while it waits for some, and times the delivery.
pub async fn probe(net: &Network) {
    let who = Who::Agent("probe");
    loop {
        let receiving = async {
            let request = || -> ReceiveHandoffRequest {
                msg! { "wait": "60s", "requestId": net.unique() }
            };
            while net.call(who, request()).await.unwrap().delivery.is_none() {}
            Instant::now()
        };
        let sending = async {
            net.pause(1000..8000).await;
            let fields = json!({ "route": { "agent": "probe" } });
            let request: SendHandoffRequest =
                msg! { "envelope": envelope(fields), "idempotencyKey": net.unique() };
            (net.call(who, request).await.unwrap().handoff.unwrap().id, Instant::now())
        };
        let (received_at, (id, sent_at)) = futures_util::join!(receiving, sending);
        if received_at > sent_at + seconds(MAX_DELAY_S) {
            net.violate(format!("stalled: {id}"));
        }
        net.call(who, CancelHandoffRequest { handoff_id: id, ..Default::default() }).await.unwrap();
    }
}

async fn list(net: &Network) -> Vec<Handoff> {
    let (mut handoffs, mut token) = (Vec::new(), Some(String::new()));
    while let Some(page_token) = token {
        let request = ListHandoffsRequest { page_size: 1000, page_token, ..Default::default() };
        let page = net.call(Who::Agent("admin"), request).await.unwrap();
        handoffs.extend(page.handoffs);
        token = Some(page.next_page_token).filter(|token| !token.is_empty());
    }
    handoffs
}

/// Cancels the trees whose sender left a question open. All others must end by themselves.
pub async fn end_what_waits(net: &Network) -> Vec<Handoff> {
    // A send may still be on its way, from an actor that was stopped.
    tokio::time::sleep(seconds(5)).await;
    for root in list(net).await.into_iter().filter(|it| !it.is_final && it.parent_id.is_empty()) {
        let request = CancelHandoffRequest { handoff_id: root.id, ..Default::default() };
        _ = net.call(Who::Agent("admin"), request).await;
    }
    tokio::time::sleep(seconds(150)).await;
    list(net).await
}

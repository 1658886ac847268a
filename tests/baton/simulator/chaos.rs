//! Sets the agents up, and then crashes replicas, steps the clock and changes the agents.

use super::network::{Network, Who};
use crate::support::*;

/// The agent `limited` holds at most this many leases, besides the ancestors of what it takes.
pub const LIMIT: usize = 1;

async fn put_agent(net: &Network, agent: Value) {
    let request: PutAgentRequest = msg! { "agent": agent, "requestId": net.unique() };
    net.call(Who::Agent("admin"), request).await.unwrap();
}

pub async fn register(net: &Network) {
    for role in [
        json!({ "name": "approver", "rights": ["RIGHT_APPROVE"] }),
        json!({ "name": "reader", "tools": { "values": ["read"] } }),
    ] {
        let request: PutRoleRequest = msg! { "role": role };
        net.call(Who::Agent("admin"), request).await.unwrap();
    }
    for name in ["sender-0", "sender-1", "sender-2", "probe", "tenants"] {
        put_agent(net, json!({ "name": name })).await;
    }
    put_agent(net, json!({ "name": "approver", "role": "approver" })).await;
    for agent in [
        json!({ "name": "analyst" }),
        json!({ "name": "limited", "maxConcurrent": LIMIT }),
        json!({ "name": "paced", "maxRate": { "count": 5, "period": "1s" } }),
        json!({ "name": "reader", "role": "reader" }),
        json!({ "name": "changing" }),
    ] {
        put_agent(net, and(agent, json!({ "capabilities": ["work"] }))).await;
    }
}

pub async fn run(net: &Network) {
    net.set_fault_rate(net.pick(&[0.0, 0.002, 0.02]));
    let [crashes, steps, changes] = [(); 3].map(|()| net.pick(&[0.0, 0.05, 0.3]));
    loop {
        net.pause(500..6000).await;
        if net.chance(crashes) {
            net.crash_one();
        }
        if net.chance(steps) {
            net.cluster.step_clock(net.pick(&[-120_000, -8000, -500, 500, 8000, 120_000]));
        }
        if net.chance(changes / 2.0) {
            let request: DeleteAgentRequest =
                msg! { "name": "changing", "requestId": net.unique() };
            _ = net.call(Who::Agent("admin"), request).await;
        } else if net.chance(changes) {
            let (capability, role) =
                (net.pick(&["work", "work", "rest"]), net.pick(&["", "reader"]));
            put_agent(net, json!({ "name": "changing", "capabilities": [capability], "role": role, "maxConcurrent": net.draw(0..3) })).await;
        }
    }
}

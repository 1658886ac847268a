//! Workers that do all that a holder may, and sometimes die or come late.

use baton::Error;

use super::network::{Network, Who};
use crate::{history::check::Seen, support::*};

pub const AGENTS: [&str; 5] = ["analyst", "limited", "paced", "reader", "changing"];

struct Attempt<'a> {
    net: &'a Network,
    agent: &'a str,
    handoff: Handoff,
    /// What the payload says to build below it.
    shape: Value,
    token: String,
}

pub async fn serve(net: &Network, agent: &str) {
    loop {
        receive_and_work(net, agent, json!({ "wait": net.pick(&["0s", "5s", "60s"]) })).await;
    }
}

async fn receive_and_work(net: &Network, agent: &str, fields: Value) {
    let terms =
        json!({ "accept": net.chance(0.8), "leasePeriod": "4s", "requestId": net.unique() });
    let request: ReceiveHandoffRequest = message(and(terms, fields));
    let Ok(ReceiveHandoffResponse { delivery: Some(delivery) }) =
        net.call(Who::Agent(agent), request).await
    else {
        return net.pause(100..1000).await;
    };
    let shape = serde_json::from_str(&delivery.envelope.unwrap().payload_json).unwrap();
    let attempt = Attempt {
        net,
        agent,
        handoff: delivery.handoff.unwrap(),
        shape,
        token: delivery.lease.unwrap().token,
    };
    if let Err(error) = attempt.run().await {
        use ErrorReason::*;
        let is_expected =
            matches!(error.reason(), LeaseLost | WrongState | Unauthenticated | NotFound);
        // The agent may be removed between the check of its token and its command.
        let is_removed = agent == "changing" && error.reason() == UnknownAgent;
        assert!(is_expected || is_removed, "{} {error}", attempt.handoff.id);
    }
}

impl Attempt<'_> {
    async fn call<R>(&self, fields: Value) -> Result<R::Response, Error>
    where
        R: baton::testing::simulation::Request + prost::Name + Default + Clone,
    {
        self.net.call(Who::Lease(&self.token), message::<R>(fields)).await
    }

    /// The same, for a call that changes something.
    async fn change<R>(&self, fields: Value) -> Result<R::Response, Error>
    where
        R: baton::testing::simulation::Request + prost::Name + Default + Clone,
    {
        self.call::<R>(and(fields, json!({ "requestId": self.net.unique() }))).await
    }

    fn wrote(&self, text: &str, is_acknowledged: bool) {
        let (id, lease) = (self.handoff.id.clone(), self.handoff.last_sequence);
        self.net.saw(Seen::Wrote { id, lease, text: text.into(), is_acknowledged });
    }

    async fn run(&self) -> Result<(), Error> {
        let net = self.net;
        if self.handoff.state() == HandoffState::Offered && !self.acknowledge().await? {
            return Ok(());
        }
        net.pause(if net.chance(0.02) { 4000..9000 } else { 0..200 }).await;
        if net.broken.get() == self.agent {
            let result = json!({ "status": "RESULT_STATUS_FAILED" });
            return self.change::<SubmitResultRequest>(json!({ "result": result })).await.map(drop);
        }
        let note = format!("note {}", net.unique());
        self.wrote(&note, false);
        self.wrote(
            &note,
            !self.change::<ReportProgressRequest>(json!({ "note": note })).await?.stop,
        );
        self.read_tools().await?;
        if self.handoff.stage == 0 && net.chance(0.5) {
            self.pay_once().await?;
        }
        if self.delegate().await? || self.call_tools().await? {
            return Ok(());
        }
        let result = match net.draw(0..40) {
            0 => return Ok(()),
            1 => {
                return self
                    .release(json!({ "retryAfter": "0.500s", "onlyThisWork": net.chance(0.5) }))
                    .await;
            }
            2 | 3 => json!({ "status": "RESULT_STATUS_NEEDS_INPUT", "question": "Which?" }),
            4..9 => {
                json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": net.chance(0.6) } })
            }
            _ => return self.submit().await,
        };
        self.change::<SubmitResultRequest>(json!({ "result": result })).await.map(drop)
    }

    /// Says whether it took the offer.
    async fn acknowledge(&self) -> Result<bool, Error> {
        let answer = match self.net.draw(0..10) {
            0 => json!({ "reject": { "reason": "REJECTION_REASON_BUSY" } }),
            1 => json!({ "reject": { "reason": 2 } }),
            _ => json!({ "accept": {} }),
        };
        let lease = self
            .change::<AcknowledgeHandoffRequest>(json!({ "acknowledgment": answer }))
            .await?
            .lease;
        Ok(lease.is_some())
    }

    async fn release(&self, fields: Value) -> Result<(), Error> {
        self.change::<ReleaseHandoffRequest>(fields).await.map(drop)
    }

    async fn read_tools(&self) -> Result<(), Error> {
        let is_canceled = self.net.canceled.borrow().contains(&self.handoff.root_id);
        self.call::<ListPermittedToolsRequest>(json!({})).await?;
        if is_canceled {
            self.net.violate(format!("read after its tree had ended: {}", self.handoff.id));
        }
        Ok(())
    }

    async fn pay_once(&self) -> Result<(), Error> {
        let (id, lease) = (self.handoff.id.clone(), self.handoff.last_sequence);
        let value = self.change::<BeginOnceRequest>(json!({ "name": "call" })).await?.value_json;
        self.net.saw(Seen::Recalled { id: id.clone(), lease, value: value.clone() });
        if value.is_empty() {
            let text = format!("\"paid {}\"", self.net.unique());
            self.change::<FinishOnceRequest>(json!({ "name": "call", "valueJson": text })).await?;
            self.wrote(&text, true);
        }
        self.change::<AddUsageRequest>(json!({ "usage": { "costMicros": 1 }, "key": "call" }))
            .await?;
        self.net.saw(Seen::Charged { id });
        Ok(())
    }

    /// Sends its children, the same in every run. Says whether it gave its lease up.
    async fn delegate(&self) -> Result<bool, Error> {
        let (net, depth) = (self.net, self.shape["depth"].as_u64().unwrap());
        let route = match self.shape["childRoute"].as_str().unwrap() {
            "" => to_any("work"),
            agent => json!({ "route": { "agent": agent } }),
        };
        let mut is_waiting = false;
        for number in 0..self.shape["width"].as_u64().unwrap() * u64::from(depth > 0) {
            let payload = and(self.shape.clone(), json!({ "depth": depth - 1 })).to_string();
            let fields = and(and(route.clone(), with_schema()), json!({ "payloadJson": payload }));
            let key = format!("{}.{number}", self.handoff.stage);
            let request = json!({ "envelope": envelope(fields), "idempotencyKey": key });
            let child = self.call::<SendHandoffRequest>(request).await?.handoff.unwrap();
            is_waiting |= !child.is_final;
            net.saw(Seen::Sent { id: child.id });
        }
        if !is_waiting || net.chance(0.05) {
            return Ok(false);
        }
        if net.chance(0.3) {
            let lent = json!({ "ancestorId": self.handoff.id, "includeDeeper": net.chance(0.5), "wait": "2s" });
            Box::pin(receive_and_work(net, self.agent, lent)).await;
        }
        if self.handoff.stage == 0 && net.chance(0.15) {
            let policy = json!({ "allowedTools": { "values": ["read"] } });
            let transfer = json!({ "routes": [{ "agent": "analyst" }], "policy": policy });
            return Ok(self.change::<TransferHandoffRequest>(transfer).await.is_ok());
        }
        self.release(json!({ "waitFor": "WAIT_FOR_CHILDREN" })).await.map(|()| true)
    }

    /// Says whether it gave its lease up, to wait for an approval.
    async fn call_tools(&self) -> Result<bool, Error> {
        for tool in ["write", "shell", "pay"].into_iter().filter(|_| self.net.chance(0.25)) {
            let request = json!({ "tool": tool, "callId": self.net.unique() });
            match self.call::<AuthorizeToolCallRequest>(request).await?.decision() {
                ToolDecision::Allow => self.net.saw(Seen::Allowed { id: self.handoff.id.clone() }),
                ToolDecision::PendingApproval => {
                    return self
                        .release(json!({ "waitFor": "WAIT_FOR_APPROVAL" }))
                        .await
                        .map(|()| true);
                }
                _ => {}
            }
        }
        Ok(false)
    }

    async fn submit(&self) -> Result<(), Error> {
        let number = self.net.unique();
        let outputs =
            [format!(r#"{{"n":"{number}"}}"#), format!(r#"{{"n":{number},"exact":1.10}}"#)];
        for text in &outputs[usize::from(!self.net.chance(0.1))..] {
            self.wrote(text, false);
            self.change::<SubmitResultRequest>(json!({ "rawText": text })).await?;
            self.wrote(text, true);
        }
        Ok(())
    }
}

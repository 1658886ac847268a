//! Senders, workers and watchers that record what they see.

use std::sync::{
    Mutex,
    atomic::{AtomicU32, Ordering},
};

use futures_util::{TryStreamExt, future::join_all};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tokio::sync::watch;

use super::check::{Event, History, Seen, logs};
use crate::support::*;

pub struct Workload {
    pub url: String,
    pub token: String,
    pub handoffs: u32,
    pub seed: u64,
    /// How many senders have their result.
    pub finished: watch::Sender<u32>,
    /// Each message pauses one worker past its lease, and is dropped once its late write was refused.
    pub pauses: Mutex<Vec<tokio::sync::oneshot::Sender<()>>>,
    seen: Mutex<Vec<Seen>>,
    next: AtomicU32,
    /// While this is set, senders go on past their count, so that every fault meets traffic.
    pub goes_on: std::sync::atomic::AtomicBool,
}

impl Workload {
    pub fn new(url: &str, token: String, handoffs: u32, seed: u64) -> Self {
        let (finished, pauses, seen, next) = Default::default();
        Self {
            url: url.into(),
            token,
            handoffs,
            seed,
            finished,
            pauses,
            seen,
            next,
            goes_on: true.into(),
        }
    }

    /// Each has a connection of its own, so that they spread over the replicas.
    async fn client(&self, agent: &str) -> Client {
        let client = Client::new(&self.url, &self.token)
            .unwrap()
            .acting_as(agent)
            .unwrap()
            .with_patience(seconds(120));
        client.list_agents(msg! {}).await.unwrap();
        client
    }

    fn saw(&self, seen: Seen) {
        self.seen.lock().unwrap().push(seen);
    }

    pub async fn run(&self, concurrency: u64, faults: impl Future<Output = ()>) {
        let senders = join_all((0..concurrency).map(|_| self.client("supervisor"))).await;
        let workers = join_all((0..concurrency + 4).map(|_| self.client("analyst"))).await;
        let working = workers.iter().zip(0..).map(|(client, index)| {
            self.work(client, StdRng::seed_from_u64(self.seed << 16 | index))
        });
        let faults = async {
            faults.await;
            self.goes_on.store(false, Ordering::Relaxed);
        };
        tokio::select! {
            _ = async { tokio::join!(join_all(senders.iter().map(|client| self.send(client))), faults) } => {}
            _ = join_all(working) => unreachable!(),
        }
    }

    async fn send(&self, client: &Client) {
        while let number = self.next.fetch_add(1, Ordering::Relaxed)
            && (number < self.handoffs || self.goes_on.load(Ordering::Relaxed))
        {
            let fields = json!({
                "payloadJson": number.to_string(),
                "policy": { "allowedTools": { "values": ["read", "write"] } },
                "budget": { "maxToolCalls": 2 },
                "delivery": { "retry": { "maxAttempts": 100 } },
            });
            let request = msg! { "envelope": envelope(and(fields, with_schema())), "idempotencyKey": number.to_string() };
            let id = client.send_handoff(request).await.unwrap().handoff.unwrap().id;
            self.saw(Seen::Sent { id: id.clone() });
            if number.is_multiple_of(2) {
                self.saw(Seen::Streamed { events: events_of(client, &id).await, id: id.clone() });
            }
            let mut ended = soon(client.wait_until_ready(&id)).await.unwrap();
            while ended.state() == HandoffState::Failed {
                client.redrive_handoff(msg! { "handoffId": ended.id }).await.unwrap();
                ended = soon(client.wait_until_ready(&id)).await.unwrap();
            }
            self.saw(Seen::Completed { output: output(&ended).to_owned(), id: ended.id });
            self.finished.send_modify(|count| *count += 1);
        }
    }

    async fn work(&self, client: &Client, mut random: StdRng) {
        loop {
            let Some(held) =
                client.receive(json!({ "wait": "10s", "accept": true, "leasePeriod": "3s" })).await
            else {
                continue;
            };
            if let Err(error) = self.attempt(client, &held, &mut random).await {
                assert_eq!(error.reason(), ErrorReason::LeaseLost, "{error}");
            }
        }
    }

    async fn attempt(
        &self,
        client: &Client,
        held: &Held,
        random: &mut StdRng,
    ) -> Result<(), baton::Error> {
        let (id, lease) = (&held.id, held.handoff.last_sequence);
        let wrote = |text: &str, is_acknowledged| {
            self.saw(Seen::Wrote { id: id.clone(), lease, text: text.into(), is_acknowledged })
        };
        let pause = self.pauses.lock().unwrap().pop_if(|_| held.handoff.parent_id.is_empty());
        if pause.is_some() {
            client.event_after(id, lease, EventReason::LeaseLost).await;
        }
        let note = format!("note under {lease}");
        wrote(&note, false);
        let reported = held.report(json!({ "note": note })).await;
        wrote(&note, reported.is_ok_and(|reply| !reply.stop));
        let number = &held.delivery.envelope.as_ref().unwrap().payload_json;
        let is_root = held.handoff.parent_id.is_empty();
        let is_in_tree = !is_root || number.parse::<u32>().unwrap() % 10 == 4;
        if is_in_tree {
            self.pay_once(held).await?;
        }
        if is_root && is_in_tree {
            let child = json!({ "payloadJson": "0", "policy": { "allowedTools": { "values": ["read"] } }, "delivery": { "retry": { "maxAttempts": 100 } } });
            let sent = held.lease.send_handoff(msg! { "envelope": envelope(and(child, with_schema())), "idempotencyKey": "child" }).await?.handoff.unwrap();
            self.saw(Seen::Sent { id: sent.id });
            if !sent.is_final && random.random_ratio(2, 3) {
                return held
                    .lease
                    .release_handoff(msg! { "waitFor": "WAIT_FOR_CHILDREN" })
                    .await
                    .map(drop);
            }
        }
        if is_in_tree && random.random_ratio(1, 3) {
            let failure = json!({ "status": "RESULT_STATUS_FAILED", "failure": { "retryable": random.random_ratio(1, 2) } });
            return held.lease.submit_result(msg! { "result": failure }).await.map(drop);
        }
        for tool in ["write", "read", "shell"].into_iter().filter(|_| is_in_tree) {
            if held.authorize(tool, "", tool).await.decision() == ToolDecision::Allow {
                self.saw(Seen::Allowed { id: id.clone() });
            }
        }
        let outputs = [
            format!(r#"{{"n":"{number}","lease":{lease}}}"#),
            format!(r#"{{"n":{number},"lease":{lease},"exact":1.10}}"#),
        ];
        for text in &outputs[usize::from(!random.random_ratio(1, 20))..] {
            wrote(text, false);
            held.submit(text).await?;
            wrote(text, true);
        }
        Ok(())
    }

    async fn pay_once(&self, held: &Held) -> Result<(), baton::Error> {
        let (id, lease) = (&held.id, held.handoff.last_sequence);
        let value = held.once("call").await?;
        self.saw(Seen::Recalled { id: id.clone(), lease, value: value.clone() });
        if value.is_empty() {
            let text = format!("\"paid under {id} {lease}\"");
            held.lease.finish_once(msg! { "name": "call", "valueJson": text }).await?;
            self.saw(Seen::Wrote { id: id.clone(), lease, text, is_acknowledged: true });
        }
        held.lease.add_usage(msg! { "usage": { "costMicros": 1 }, "key": "call" }).await?;
        self.saw(Seen::Charged { id: id.clone() });
        Ok(())
    }

    /// What was seen, and what is stored now.
    pub async fn history(&self, export_verifies: bool) -> History {
        let admin = self.client("admin").await;
        let (mut handoffs, mut token) = (Vec::new(), Some(String::new()));
        while let Some(page_token) = token {
            let page = admin
                .list_handoffs(msg! { "pageSize": 1000, "pageToken": page_token })
                .await
                .unwrap();
            handoffs.extend(page.handoffs);
            token = Some(page.next_page_token).filter(|token| !token.is_empty());
        }
        let export: Vec<_> =
            admin.export_audit(msg! {}).await.unwrap().try_collect().await.unwrap();
        let seen = std::mem::take(&mut *self.seen.lock().unwrap());
        History::new(seen, handoffs, &logs(&export), export_verifies)
    }
}

async fn events_of(client: &Client, id: &str) -> Vec<Event> {
    soon(
        client
            .stream_progress(msg! { "handoffId": id })
            .map_ok(|event| Event::from(&event))
            .try_collect(),
    )
    .await
    .unwrap()
}

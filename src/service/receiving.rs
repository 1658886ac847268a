//! Receivers ask for work.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use tokio::{sync::oneshot, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    checker::Checker,
    engine::EngineHandle,
    handler::serves,
    presence::Presence,
    records::Records,
    requests::{caller_key, handoff_id, lease_period},
    views::Views,
    waits::Waits,
};
use crate::{
    contract::{
        error::{Error, Result},
        limits::{Limits, millis},
        proto::v1::{ErrorReason, ReceiveHandoffRequest, ReceiveHandoffResponse},
    },
    domain::{
        auth::Caller,
        lifecycle::{Action, Command, Outcome, Terms},
        routing::qualified,
    },
    engine::{Job, Waiter, WaiterId},
    storage::Store,
};

/// A call's stake in a delivery. If the call is dropped, as when its client hangs up, it stops
/// waiting, and work that it was given goes straight back to the queue.
struct Claim<'a> {
    engine: &'a EngineHandle,
    id: Option<WaiterId>,
    reply: oneshot::Receiver<Result<Outcome>>,
    undelivered: Option<Outcome>,
}

impl Claim<'_> {
    fn withdraw(&mut self) {
        if let Some(id) = self.id.take() {
            self.engine.enqueue(Job::Withdraw(id));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.withdraw();
        self.reply.close();
        if let Some(outcome) = self.undelivered.take().or_else(|| self.reply.try_recv().ok()?.ok())
        {
            Job::take_back(&outcome).into_iter().for_each(|job| self.engine.enqueue(job));
        }
    }
}

pub struct Receiving {
    pub(super) checker: Arc<Checker>,
    pub(super) draining: CancellationToken,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) limits: Arc<Limits>,
    pub(super) presence: Arc<Presence>,
    pub(super) records: Arc<Records>,
    pub(super) store: Arc<Store>,
    pub(super) views: Arc<Views>,
    pub(super) waits: Arc<Waits>,
}

serves!(receiving: receive_handoff);

impl Receiving {
    pub async fn receive_handoff(
        &self,
        caller: &Arc<Caller>,
        request: ReceiveHandoffRequest,
    ) -> Result<ReceiveHandoffResponse> {
        caller.require_own_token()?;
        if caller.is_operator() {
            return Err(Error::denied(
                "the operator takes no work: use an agent's token, or act as an agent",
            ));
        }
        let wait = self.waits.wait(request.wait)?;
        let mut checks = self.checker.checks(&request.request_id);
        let period_ms = lease_period(request.lease_period, &mut checks)
            .unwrap_or(millis(self.limits.default_lease));
        checks.finish()?;
        let terms =
            Terms { accept: request.accept, period_ms, minor_version: request.minor_version };
        let request_key = caller_key(caller, "receive", "", &request.request_id);

        let _waiting = self.presence.enter(qualified(&caller.namespace, &caller.name));
        let named = match (request.handoff_id.as_str(), request.ancestor_id.as_str()) {
            (_, "") if request.include_deeper => {
                return Err(Error::invalid("include_deeper", "needs ancestor_id"));
            }
            ("", "") => None,
            (id, "") => Some(handoff_id("handoff_id", id)?),
            ("", id) => {
                let id = handoff_id("ancestor_id", id)?;
                return Box::pin(self.receive_descendant(
                    caller,
                    &id,
                    request.include_deeper,
                    (terms, request_key),
                    wait,
                ))
                .await;
            }
            _ => return Err(Error::invalid("ancestor_id", "cannot stand beside handoff_id")),
        };
        self.receive(caller, named, (terms, request_key), wait).await
    }

    /// Few receivers wait this way, so they look now and then, and take no place in the waiters.
    async fn receive_descendant(
        &self,
        caller: &Arc<Caller>,
        ancestor_id: &String,
        include_deeper: bool,
        asked: (Terms, Option<String>),
        wait: Duration,
    ) -> Result<ReceiveHandoffResponse> {
        let held = self.records.visible(caller, ancestor_id).await?;
        if !caller.holds(&held) {
            return Err(Error::at(
                ErrorReason::WrongState,
                "ancestor_id",
                "is not held by the caller",
            ));
        }
        let (agent, until) = (qualified(&caller.namespace, &caller.name), Instant::now() + wait);
        loop {
            let mut reader = self.store.reader().await?;
            let mut ids: Vec<_> = reader
                .requests(asked.1.iter().cloned().collect())
                .await?
                .into_values()
                .map(|(id, _)| id)
                .collect();
            let entries = reader
                .nested(&agent, 256)
                .await?
                .into_iter()
                .map(|entry| entry.handoff_id)
                .collect();
            let records = reader.records(entries).await?.into_iter();
            ids.extend(
                records
                    .filter(|record| record.family().ancestors.contains(ancestor_id))
                    .map(|record| record.id().to_owned())
                    .min(),
            );
            if include_deeper && ids.is_empty() {
                ids = reader.deeper(&agent, held.family().ancestors.len(), 1).await?;
            }
            drop(reader);
            if let Some(id) = ids.into_iter().next() {
                match self.receive(caller, Some(id), asked.clone(), Duration::ZERO).await {
                    Err(error)
                        if matches!(
                            error.reason(),
                            ErrorReason::WrongState | ErrorReason::Overloaded
                        ) => {}
                    received => return received,
                }
            }
            let pause =
                until.saturating_duration_since(Instant::now()).min(Duration::from_millis(100));
            self.waits.at_most(caller, pause, std::future::pending::<()>()).await?;
            if pause.is_zero() || self.draining.is_cancelled() {
                return Ok(ReceiveHandoffResponse::default());
            }
        }
    }

    async fn receive(
        &self,
        caller: &Arc<Caller>,
        named: Option<String>,
        (terms, request_key): (Terms, Option<String>),
        wait: Duration,
    ) -> Result<ReceiveHandoffResponse> {
        let (id, reply) = if let Some(handoff_id) = named {
            (
                None,
                self.engine.post(Command {
                    caller: caller.clone(),
                    handoff_id,
                    request_key,
                    action: Action::Receive(terms),
                }),
            )
        } else {
            self.join_waiters(caller, terms, request_key)
        };
        let mut claim = Claim { engine: &self.engine, id, reply, undelivered: None };
        let reply = match self.waits.at_most(caller, wait, &mut claim.reply).await? {
            Some(reply) => reply,
            None => {
                // The loop has the last word, since it may be committing a delivery just now.
                claim.withdraw();
                (&mut claim.reply).await
            }
        };
        claim.id = None;
        claim.undelivered = reply.ok().transpose()?.filter(Outcome::holds_its_lease);
        let Some(outcome) = &claim.undelivered else {
            return Ok(ReceiveHandoffResponse::default());
        };
        let delivery = Box::pin(self.views.delivery(outcome)).await?;
        claim.undelivered = None;
        Ok(ReceiveHandoffResponse { delivery: Some(delivery) })
    }

    fn join_waiters(
        &self,
        caller: &Arc<Caller>,
        terms: Terms,
        request_key: Option<String>,
    ) -> (Option<WaiterId>, oneshot::Receiver<Result<Outcome>>) {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let agent = qualified(&caller.namespace, &caller.name);
        let id = WaiterId { agent, serial: SERIAL.fetch_add(1, Ordering::Relaxed) };
        let (reply, outcome) = oneshot::channel();
        self.engine.enqueue(Job::Wait(Waiter {
            id: id.clone(),
            caller: caller.clone(),
            terms,
            request_key,
            reply,
        }));
        (Some(id), outcome)
    }
}

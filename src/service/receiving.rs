//! Receivers ask for work.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::oneshot;

use super::{
    admission::{Admission, note_effect},
    checker::Checker,
    engine::EngineHandle,
    handler::serves,
    pool::Owner,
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
    engine::{Job, Lending, Waiter, WaiterId},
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
            self.engine.enqueue(Job::Withdraw { id, pauses: 0 });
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
    pub(super) admission: Arc<Admission>,
    pub(super) checker: Arc<Checker>,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) limits: Arc<Limits>,
    pub(super) presence: Arc<Presence>,
    pub(super) records: Arc<Records>,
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
        self.admission.held_bytes.check_share(&Owner::of(caller))?;
        let (wait, _permit) = self.waits.wait(caller, request.wait)?;
        let mut checks = self.checker.checks(&request.request_id);
        let period_ms = lease_period(request.lease_period, &mut checks)
            .unwrap_or(millis(self.limits.default_lease));
        checks.key("instance", &request.instance);
        checks.key("build", &request.build);
        checks.finish()?;
        let ReceiveHandoffRequest { accept, minor_version, instance, build, .. } = request;
        let terms = Terms { accept, period_ms, minor_version, instance, build };
        let request_key = caller_key(caller, "receive", "", &request.request_id);

        let _waiting = self.presence.enter(qualified(&caller.namespace, &caller.name));
        let (named, lending) = match (request.handoff_id.as_str(), request.ancestor_id.as_str()) {
            (_, "") if request.include_deeper => {
                return Err(Error::invalid("include_deeper", "needs ancestor_id"));
            }
            ("", "") => (None, None),
            (id, "") => (Some(handoff_id("handoff_id", id)?), None),
            ("", id) => {
                let held =
                    Box::pin(self.records.visible(caller, &handoff_id("ancestor_id", id)?)).await?;
                if !caller.holds(&held) {
                    return Err(Error::at(
                        ErrorReason::WrongState,
                        "ancestor_id",
                        "is not held by the caller",
                    ));
                }
                (None, Some(Lending { held, include_deeper: request.include_deeper }))
            }
            _ => return Err(Error::invalid("ancestor_id", "cannot stand beside handoff_id")),
        };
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
            self.join_waiters(caller, terms, request_key, lending)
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
        // Work that its receiver has no room for goes back to the queue.
        self.admission.hold(caller, prost::Message::encoded_len(&delivery))?;
        note_effect(outcome);
        claim.undelivered = None;
        Ok(ReceiveHandoffResponse { delivery: Some(delivery) })
    }

    fn join_waiters(
        &self,
        caller: &Arc<Caller>,
        terms: Terms,
        request_key: Option<String>,
        lending: Option<Lending>,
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
            lending,
            reply,
        }));
        (Some(id), outcome)
    }
}

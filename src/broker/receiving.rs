//! Receivers ask for work.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::oneshot;

use super::{
    Broker,
    batch::{Job, Ticket, Waiter},
    requests::{caller_key, handoff_id, lease_period},
};
use crate::{
    auth::{Caller, OPERATOR},
    error::{Error, Result},
    lifecycle::{Action, Order, Outcome, Terms},
    limits::millis,
    proto::v1::{ReceiveHandoffRequest, ReceiveHandoffResponse},
    store::qualified,
};

/// A call's stake in a delivery. If the call is dropped, as when its client hangs up, it stops
/// waiting, and work that it was given goes straight back to the queue.
struct Claim<'a> {
    broker: &'a Broker,
    ticket: Option<Ticket>,
    reply: oneshot::Receiver<Result<Outcome>>,
    undelivered: Option<Outcome>,
}

impl Claim<'_> {
    fn withdraw(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            self.broker.enqueue(Job::Withdraw(ticket));
        }
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.withdraw();
        self.reply.close();
        if let Some(outcome) = self.undelivered.take().or_else(|| self.reply.try_recv().ok()?.ok())
        {
            self.broker.take_back(&outcome);
        }
    }
}

impl Broker {
    pub async fn receive_handoff(
        &self,
        caller: &Arc<Caller>,
        request: ReceiveHandoffRequest,
    ) -> Result<ReceiveHandoffResponse> {
        caller.require_own_token()?;
        if caller.name == OPERATOR {
            return Err(Error::denied(
                "the operator takes no work: use an agent's token, or act as an agent",
            ));
        }
        let wait = self.wait(request.wait)?;
        let mut checks = self.checks(&request.request_id);
        let period_ms = lease_period(request.lease_period, &mut checks)
            .unwrap_or(millis(self.limits.default_lease));
        checks.finish()?;
        let terms =
            Terms { accept: request.accept, period_ms, minor_version: request.minor_version };
        let request_key = caller_key(caller, "receive", "", &request.request_id);

        let (ticket, reply) = if request.handoff_id.is_empty() {
            self.join_waiters(caller, terms, request_key)
        } else {
            let handoff_id = handoff_id("handoff_id", &request.handoff_id)?;
            (
                None,
                self.post(Order {
                    caller: caller.clone(),
                    handoff_id,
                    request_key,
                    action: Action::Receive(terms),
                }),
            )
        };
        let mut claim = Claim { broker: self, ticket, reply, undelivered: None };
        let reply = match self.at_most(caller, wait, &mut claim.reply).await? {
            Some(reply) => reply,
            None => {
                // The loop has the last word, since it may be committing a delivery just now.
                claim.withdraw();
                (&mut claim.reply).await
            }
        };
        claim.ticket = None;
        claim.undelivered = reply.ok().transpose()?.filter(Outcome::holds_its_lease);
        let Some(outcome) = &claim.undelivered else {
            return Ok(ReceiveHandoffResponse::default());
        };
        let delivery = self.delivery(&outcome.record).await?;
        claim.undelivered = None;
        Ok(ReceiveHandoffResponse { delivery: Some(delivery) })
    }

    fn join_waiters(
        &self,
        caller: &Arc<Caller>,
        terms: Terms,
        request_key: Option<String>,
    ) -> (Option<Ticket>, oneshot::Receiver<Result<Outcome>>) {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let agent = qualified(&caller.namespace, &caller.name);
        let ticket = Ticket { agent, serial: SERIAL.fetch_add(1, Ordering::Relaxed) };
        let (reply, outcome) = oneshot::channel();
        self.enqueue(Job::Wait(Waiter {
            ticket: ticket.clone(),
            caller: caller.clone(),
            terms,
            request_key,
            reply,
        }));
        (Some(ticket), outcome)
    }

    /// Requeues work whose delivery never left the server.
    pub(super) fn take_back(&self, outcome: &Outcome) {
        if let Some(lease) = outcome.sequence.filter(|_| outcome.holds_its_lease()) {
            drop(self.post(Order::by_system(
                outcome.record.id().to_owned(),
                Action::Undelivered { lease },
            )));
        }
    }
}

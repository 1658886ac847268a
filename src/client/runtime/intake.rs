//! Takes work for an agent and fills its slots, until it is told to stop.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::lease::{Lease, is_passing};
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        proto::{
            time::duration,
            v1::{self, acknowledgment::Answer, *},
        },
        text::clip,
    },
};

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a result's reply may wait for the next offer.
const NEXT_WAIT_MS: i64 = 200;

/// What does the work.
pub trait Handler: Send + Sync + 'static {
    /// Why it cannot use an offer's payload, if it cannot.
    fn objection(&self, _offer: &Delivery) -> Option<String> {
        None
    }

    /// Says whether the attempt went well. It fails only where the worker cannot go on.
    fn work(&self, lease: Arc<Lease>, delivery: Delivery) -> BoxFuture<'_, Result<bool>>;

    fn say(&self, line: String);
}

pub struct Intake<H> {
    pub client: Client,
    pub handler: H,
    /// What each receive asks for.
    pub terms: ReceiveHandoffRequest,
    /// Each slot takes one handoff, and no more.
    pub once: bool,
    pub stop: CancellationToken,
}

impl<H: Handler> Intake<H> {
    /// Says whether the one attempt went well, if there is to be only one.
    pub async fn run(self, slots: usize) -> Result<bool> {
        // A first call that does not wait shows at once whether the server and the token are right.
        self.client.list_agents(ListAgentsRequest { page_size: 1, ..Default::default() }).await?;
        self.handler.say("waiting for work".into());
        // No more work is taken once this is set off. What is under way goes on, unless `stop` is too.
        let (closing, intake) = (self.stop.child_token(), Arc::new(self));
        let mut running: JoinSet<_> =
            (0..slots).map(|_| intake.clone().fill_slot(String::new(), closing.clone())).collect();
        let mut outcome = Ok(true);
        while let Some(ended) = running.join_next().await {
            closing.cancel();
            outcome = outcome.and(ended.unwrap_or_else(|error| Err(Error::internal(error))));
        }
        outcome
    }

    /// With an ancestor, the slot is lent to work that its holder may be waiting for.
    fn fill_slot(
        self: Arc<Self>,
        ancestor_id: String,
        closing: CancellationToken,
    ) -> BoxFuture<'static, Result<bool>> {
        Box::pin(async move {
            let is_lent = !ancestor_id.is_empty();
            let terms = ReceiveHandoffRequest {
                ancestor_id,
                include_deeper: is_lent && !self.once,
                ..self.terms.clone()
            };
            let asking =
                ReceiveHandoffRequest { wait: Some(duration(NEXT_WAIT_MS)), ..terms.clone() };
            let (next, mut in_hand) =
                ((!is_lent && !self.once).then(|| (asking, closing.clone())), None);
            loop {
                let offer = match in_hand.take() {
                    Some(offer) if closing.is_cancelled() => return self.decline(offer).await,
                    Some(offer) => offer,
                    // Receiving stops first, so that what is given back is not taken again.
                    None => match closing.run_until_cancelled(self.next_offer(&terms)).await {
                        Some(Err(_)) if is_lent => return Ok(true),
                        Some(offer) => offer?,
                        None => return Ok(true),
                    },
                };
                let Some(delivery) = self.answer(offer).await? else { continue };
                let lease =
                    Arc::new(Lease::new(&self.client, &delivery, &self.stop, next.clone())?);
                let went_well = Box::pin(self.work_on(&lease, delivery)).await?;
                if self.once && !is_lent {
                    return Ok(went_well);
                }
                in_hand = lease.take_next_offer();
            }
        })
    }

    async fn work_on(self: &Arc<Self>, lease: &Arc<Lease>, delivery: Delivery) -> Result<bool> {
        let (renewed, is_over) = (lease.clone(), self.stop.child_token());
        let renewing = AbortOnDropHandle::new(tokio::spawn(async move { renewed.renew().await }));
        let working = async {
            let _guards = (is_over.drop_guard_ref(), renewing);
            self.handler.work(lease.clone(), delivery).await
        };
        let lending = async {
            if is_over.run_until_cancelled(lease.has_delegated.cancelled()).await.is_none() {
                return Ok(true);
            }
            // A task of its own, so that a deep tree does not deepen the stack.
            let lent =
                tokio::spawn(self.clone().fill_slot(lease.handoff_id.clone(), is_over.clone()));
            AbortOnDropHandle::new(lent).await.map_err(Error::internal)?
        };
        let (went_well, lent) = tokio::join!(working, lending);
        lent.and(went_well)
    }

    /// Work is offered first and accepted after, so that a delivery which is lost costs no attempt.
    async fn next_offer(&self, terms: &ReceiveHandoffRequest) -> Result<Delivery> {
        let client = self.client.with_patience(PATIENCE);
        loop {
            let receive =
                |wait| client.receive_handoff(ReceiveHandoffRequest { wait, ..terms.clone() });
            match client.waiting(receive).await {
                Ok(ReceiveHandoffResponse { delivery: Some(delivery) }) => return Ok(delivery),
                Ok(_) => {}
                Err(error) if error.retry_after().is_some() => {
                    self.handler.say(format!("still trying: {error}"));
                    tokio::time::sleep(error.retry_after().unwrap_or_default()).await;
                }
                // Its renewal may be late.
                Err(error)
                    if error.reason() == ErrorReason::Unauthenticated
                        && client.has_token_file() =>
                {
                    self.handler.say(format!("waiting for a new token: {error}"));
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if the offer was rejected, or has lapsed.
    async fn answer(&self, mut offer: Delivery) -> Result<Option<Delivery>> {
        let answer = match self.handler.objection(&offer) {
            None => Answer::Accept(Acceptance::default()),
            Some(cause) => Answer::Reject(Rejection {
                reason: RejectionReason::InvalidPayload.into(),
                message: clip(&super::Secrets::of(offer.lease()).redacted(&cause), 4000),
            }),
        };
        match self.acknowledge(&offer, answer, PATIENCE).await {
            Ok(AcknowledgeHandoffResponse { lease: Some(lease), attempt }) => {
                offer.handoff_mut().attempt = attempt;
                offer.lease =
                    Some(v1::Lease { user_token: offer.lease().user_token.clone(), ..lease });
                Ok(Some(offer))
            }
            Err(error) if !is_passing(&error) => Err(error),
            _ => Ok(None),
        }
    }

    /// An offer that this does not reach lapses by itself.
    async fn decline(&self, offer: Delivery) -> Result<bool> {
        let busy = Rejection {
            reason: RejectionReason::Busy.into(),
            message: "the worker was stopped".into(),
        };
        _ = self.acknowledge(&offer, Answer::Reject(busy), Duration::from_secs(1)).await;
        Ok(true)
    }

    async fn acknowledge(
        &self,
        offer: &Delivery,
        answer: Answer,
        patience: Duration,
    ) -> Result<AcknowledgeHandoffResponse> {
        let acknowledgment = Some(Acknowledgment { answer: Some(answer) });
        let holder = self.client.with_token(&offer.lease().token)?.with_patience(patience);
        holder
            .acknowledge_handoff(AcknowledgeHandoffRequest { acknowledgment, ..Default::default() })
            .await
    }
}

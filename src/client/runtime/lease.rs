//! One lease: its heartbeats, its end, and the result that is given under it.

use std::{
    pin::pin,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures_util::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::Secrets;
use crate::{
    client::Client,
    contract::{
        error::{Error, Result},
        proto::v1::{self, *},
    },
};

/// A worker that is stopping waits no longer for a server that is down.
const TIME_TO_GIVE_BACK: Duration = Duration::from_secs(5);

pub struct Lease {
    pub handoff_id: String,
    /// Calls with the agent's token.
    pub agent: Client,
    /// Calls with the lease's, which outlives that. It waits out any outage, as the lease does.
    pub holder: Client,
    pub secrets: Secrets,
    /// Set off when the worker stops.
    pub stop: CancellationToken,
    /// Set off once the lease is known to be over.
    pub ended: CancellationToken,
    /// Set off once the handoff has a child.
    pub has_delegated: CancellationToken,
    granted: v1::Lease,
    /// The sequence number of the event that offered the work.
    offered_at: u32,
    /// What to ask for with the result, unless its token is set off by then.
    next: Option<(ReceiveHandoffRequest, CancellationToken)>,
    next_offer: Mutex<Option<Delivery>>,
}

/// Whether an error concerns one handoff or one moment, so that the worker can go on.
pub fn is_passing(error: &Error) -> bool {
    error.retry_after().is_some()
        || matches!(error.reason(), ErrorReason::LeaseLost | ErrorReason::NotFound)
}

impl Lease {
    pub(super) fn new(
        agent: &Client,
        delivery: &Delivery,
        stop: &CancellationToken,
        next: Option<(ReceiveHandoffRequest, CancellationToken)>,
    ) -> Result<Self> {
        let has_delegated = CancellationToken::new();
        if delivery.handoff().live_children > 0 {
            has_delegated.cancel();
        }
        Ok(Self {
            handoff_id: delivery.handoff().id.clone(),
            agent: agent.clone(),
            holder: agent.with_token(&delivery.lease().token)?.with_patience(Duration::MAX),
            secrets: Secrets::of(delivery.lease()),
            stop: stop.clone(),
            ended: CancellationToken::new(),
            has_delegated,
            granted: delivery.lease().clone(),
            offered_at: delivery.handoff().last_sequence,
            next,
            next_offer: Mutex::default(),
        })
    }

    pub(super) async fn renew(&self) {
        let period = self.granted.period.and_then(|period| Duration::try_from(period).ok());
        while !self.ended.is_cancelled() {
            tokio::time::sleep(period.unwrap_or(Duration::from_secs(3)) / 3).await;
            // Other failures show where the lease is watched, or when the result is submitted.
            _ = self.report(ReportProgressRequest::default()).await;
        }
    }

    pub async fn report(&self, request: ReportProgressRequest) -> Result<()> {
        let reported = self.holder.report_progress(request).await;
        if reported
            .as_ref()
            .map_or_else(|error| error.reason() == ErrorReason::LeaseLost, |it| it.stop)
        {
            self.ended.cancel();
        }
        reported.map(drop)
    }

    /// Waits for the event that ends the lease.
    pub async fn end(&self) -> Result<Box<HandoffEvent>> {
        // Only the agent's token reads that event. Once it has expired, the lease's shows when, but not why.
        match self.follow(&self.agent).await {
            Err(error) if error.reason() == ErrorReason::Unauthenticated => {
                match self.follow(&self.holder).await {
                    Err(lost) if lost.reason() == ErrorReason::LeaseLost => {
                        self.follow(&self.agent).await.or(Err(lost))
                    }
                    ended => ended,
                }
            }
            ended => ended,
        }
    }

    async fn follow(&self, client: &Client) -> Result<Box<HandoffEvent>> {
        let request = StreamProgressRequest {
            handoff_id: self.handoff_id.clone(),
            after_sequence: self.offered_at,
            view: 0,
        };
        let mut events = pin!(client.with_patience(Duration::MAX).stream_progress(request));
        while let Some(event) = events.try_next().await? {
            if event.reason() == EventReason::Delegated {
                self.has_delegated.cancel();
            }
            // An event, such as an approval, can come between the offer and its acceptance.
            if !matches!(event.state(), HandoffState::Offered | HandoffState::Working) {
                return Ok(Box::new(event));
            }
        }
        Err(Error::new(ErrorReason::LeaseLost, "the handoff has ended"))
    }

    /// Also asks for the slot's next offer, which saves a call.
    pub async fn submit(&self, request: SubmitResultRequest) -> Result<SubmitResultResponse> {
        let request =
            SubmitResultRequest { request_id: uuid::Uuid::now_v7().to_string(), ..request };
        if let Some((next, _)) = self.next.as_ref().filter(|(_, closing)| !closing.is_cancelled()) {
            let (lease_token, next) = (self.granted.token.clone(), Some(next.clone()));
            let asking = SubmitResultRequest { lease_token, next, ..request.clone() };
            match self
                .until_stopped(self.agent.with_patience(Duration::MAX).submit_result(asking))
                .await
            {
                Ok(mut response) => {
                    *self.next_offer.lock().unwrap_or_else(PoisonError::into_inner) =
                        response.next.take();
                    return Ok(response);
                }
                Err(error) if error.reason() != ErrorReason::Unauthenticated => return Err(error),
                Err(_) => {}
            }
        }
        self.until_stopped(self.holder.submit_result(request)).await
    }

    pub async fn release(&self, request: ReleaseHandoffRequest) -> Result<()> {
        self.until_stopped(self.holder.release_handoff(request)).await.map(drop)
    }

    pub(super) fn take_next_offer(&self) -> Option<Delivery> {
        self.next_offer.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub async fn until_stopped<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let overdue = async {
            self.stop.cancelled().await;
            tokio::time::sleep(TIME_TO_GIVE_BACK).await;
        };
        tokio::select! {
            outcome = call => outcome,
            () = overdue => Err(Error::unavailable("the server did not answer before the worker stopped")),
        }
    }
}

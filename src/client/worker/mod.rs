//! Makes an async function a receiver.

mod attempt;
mod job;
mod notes;
mod once;
mod task_error;

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio_util::sync::CancellationToken;

use self::attempt::{Attempt, Start};
pub use self::{job::Job, task_error::TaskError};
use super::{
    Client,
    environment::variable,
    runtime::{Handler, Intake, Lease},
    typed::{
        Fault,
        values::{self, Origin},
    },
};
use crate::contract::{
    error::{Error, Result},
    proto::{
        time::duration,
        v1::{Delivery, ReceiveHandoffRequest},
    },
};

/// Makes an async function a receiver. It renews leases, notices cancels and has results repaired.
#[must_use = "a worker does nothing until it is run"]
pub struct Worker {
    client: Client,
    start: Box<Start>,
    check: fn(&str, &Origin) -> Option<Fault>,
    terms: ReceiveHandoffRequest,
    concurrency: usize,
    grace: Duration,
}

impl Worker {
    /// A payload that is no `Payload` is rejected. A string that does not fit the schema is read as
    /// a model's text. An error or a panic fails the attempt, and the worker goes on.
    pub fn new<Payload, Output, Work>(
        client: Client,
        handler: impl Fn(Payload, Job) -> Work + Send + Sync + 'static,
    ) -> Self
    where
        Payload: DeserializeOwned,
        Output: Serialize,
        Work: Future<Output = Result<Output, TaskError>> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let start = move |job: Job| -> BoxFuture<'static, _> {
            let handler = handler.clone();
            Box::pin(async move {
                let work =
                    handler(values::read(job::payload_of(job.delivery()), &job.0.origin())?, job);
                let written = values::write(&work.await?);
                written.map_err(|cause| TaskError::new("result_not_taken", cause).retryable(false))
            })
        };
        let [instance, build] =
            ["BATON_INSTANCE", "BATON_BUILD"].map(|name| variable(name).unwrap_or_default());
        Self {
            client,
            start: Box::new(start),
            check: |json, origin| values::read::<Payload>(json, origin).err(),
            terms: ReceiveHandoffRequest { instance, build, ..Default::default() },
            concurrency: 1,
            grace: Duration::from_secs(5),
        }
    }

    /// How many handoffs it works on at a time: 1 unless set. One that has delegated lends its slot.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency: concurrency.max(1), ..self }
    }

    /// How long after this process dies its work is offered again: the server's default unless set.
    pub fn lease(mut self, period: Duration) -> Self {
        self.terms.lease_period = Some(duration(period.as_millis().try_into().unwrap_or(i64::MAX)));
        self
    }

    /// How long a handler has to end after a cancel, a lost lease or a stop: 5 seconds unless set.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Works until SIGTERM or Ctrl-C, and then gives its work back.
    pub async fn run(self) -> Result<()> {
        self.run_until(stop_signal()?).await
    }

    /// Works until `stop` resolves, and then gives its work back.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (client, terms, slots, stopping) =
            (self.client.clone(), self.terms.clone(), self.concurrency, CancellationToken::new());
        let intake = Intake { client, handler: self, terms, once: false, stop: stopping.clone() };
        let mut running = Box::pin(intake.run(slots));
        tokio::select! {
            ended = &mut running => return ended.map(drop),
            () = stop => stopping.cancel(),
        }
        running.await.map(drop)
    }
}

impl Handler for Worker {
    fn objection(&self, offer: &Delivery) -> Option<String> {
        let origin = Origin(self.client.clone(), offer.handoff().id.clone());
        match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            (self.check)(job::payload_of(offer), &origin)
        })) {
            Ok(fault) => fault.map(|fault| fault.to_string()),
            Err(_) => Some("reading the payload panicked".into()),
        }
    }

    fn work(&self, lease: Arc<Lease>, delivery: Delivery) -> BoxFuture<'_, Result<bool>> {
        Box::pin(async move {
            let handoff = lease.handoff_id.clone();
            let ended = Attempt {
                lease,
                delivery: delivery.into(),
                start: &*self.start,
                grace: self.grace,
            }
            .run()
            .await;
            // What concerns more than this handoff shows at the next receive.
            Ok(ended
                .inspect_err(|error| tracing::warn!(handoff, %error, "the work was abandoned"))
                .is_ok())
        })
    }

    fn say(&self, line: String) {
        tracing::info!("{line}");
    }
}

/// Listens from now on, so that a signal is not missed while the worker starts.
pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    {
        use tokio::signal::unix::{SignalKind, signal};
        let listen =
            |kind| signal(kind).map_err(|cause| Error::local("cannot listen for signals", cause));
        let (mut terminate, mut interrupt) =
            (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
        Ok(async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        })
    }
    #[cfg(not(unix))]
    Ok::<_, Error>(async { _ = tokio::signal::ctrl_c().await })
}

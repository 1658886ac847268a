//! The one way from a service to the engine.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{
    admission::{note_effect, take_permit},
    requests::stopping,
};
use crate::{
    contract::error::Result,
    domain::lifecycle::{Command, Outcome},
    engine::{Job, Reservation},
};

pub struct EngineHandle {
    jobs: mpsc::UnboundedSender<Job>,
}

impl EngineHandle {
    /// Also gives the engine's inbox, which admission keeps from growing without bound.
    pub fn new() -> (Arc<Self>, mpsc::UnboundedReceiver<Job>) {
        let (jobs, inbox) = mpsc::unbounded_channel();
        (Arc::new(Self { jobs }), inbox)
    }

    /// The outcome is on disk.
    pub async fn carry_out(&self, command: Command) -> Result<Outcome> {
        self.post(command).await.map_err(|_| stopping())?.inspect(note_effect)
    }

    /// The command is carried out whether or not anyone waits for its outcome.
    pub fn post(&self, command: Command) -> oneshot::Receiver<Result<Outcome>> {
        let (reply, outcome) = oneshot::channel();
        let reservation = take_permit()
            .map(|permit| Reservation { bytes: permit.amount(), _permit: Box::new(permit) });
        self.enqueue(Job::Command(command, reply, reservation));
        outcome
    }

    pub fn enqueue(&self, job: Job) {
        // Once the engine has stopped the job is dropped, which its caller hears.
        _ = self.jobs.send(job);
    }
}

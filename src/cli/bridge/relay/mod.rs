//! One lease, carried out as a task of the remote agent.

mod files;
mod messages;
mod outcome;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use a2a::{self as wire, StreamResponse, TaskState};
use futures_util::{StreamExt, TryStreamExt, future::ready};
use serde::{Deserialize, Serialize};

use self::outcome::{asks, mark_of, note_of};
use super::{Remote, remote::Events};
use crate::{
    cli::{
        output::say,
        work::{Holding, Interruption},
    },
    contract::{
        error::{Error, Result},
        packet::{Repair, a2a::artifact_in},
        proto::v1::{submit_result_request::Submission, *},
        text::clip,
    },
};

const POLL: Duration = Duration::from_millis(500);
/// A stream that is silent for this long may be dead, so the task is read again.
const SILENCE: Duration = Duration::from_secs(120);
/// A remote agent that is out of reach for this long fails the attempt. The next follows the same task.
const PATIENCE: Duration = Duration::from_secs(60);

/// Where the work is. It is the handoff's checkpoint, under the key `a2a`.
#[derive(Default, Clone, Serialize, Deserialize)]
struct Place {
    agent: String,
    task_id: Option<String>,
    context_id: Option<String>,
    /// How many remote tasks have ended before this one.
    generation: u32,
    /// The remote status that was last passed on as a question.
    question: Option<String>,
    is_answered: bool,
    /// For work that is at most once: the stage whose message may have gone out.
    sent_in_stage: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    a2a: Place,
}

struct Relay<'a> {
    holding: &'a Holding<'a>,
    remote: &'a Arc<Remote>,
    place: Mutex<Place>,
    /// The progress that was last passed on, which a poll would find again.
    noted: Mutex<String>,
}

/// Gives the event that ended the lease, if something other than this ended it.
pub async fn relay(
    holding: &Holding<'_>,
    remote: &Arc<Remote>,
) -> Result<Option<Box<HandoffEvent>>> {
    let saved = serde_json::from_str::<Checkpoint>(&holding.delivery.handoff().checkpoint_json);
    let mut place = Place { agent: remote.name.clone(), ..Place::default() };
    if let Ok(Checkpoint { a2a }) = saved
        && a2a.agent == remote.name
        && holding.lease.until_stopped(is_own_checkpoint(holding)).await?
    {
        place = a2a;
    }
    let relay = Relay { holding, remote, place: Mutex::new(place), noted: Mutex::default() };
    let interruption = tokio::select! {
        worked = relay.work() => return worked.map(|()| None),
        interruption = holding.interruption() => interruption,
    };
    match interruption {
        Interruption::WorkerStops => holding.release("the bridge was stopped").await.map(|()| None),
        Interruption::LeaseEnded(event) => {
            relay.cancel_if_called_off(&*event.clone()?).await;
            event.map(Some)
        }
    }
}

/// An agent that transfers work writes its checkpoint, and could name someone else's remote task in it.
async fn is_own_checkpoint(holding: &Holding<'_>) -> Result<bool> {
    let handoff = holding.delivery.handoff();
    let request = StreamProgressRequest { handoff_id: handoff.id.clone(), ..Default::default() };
    let (mut events, mut is_own) = (holding.lease.holder.stream_progress(request).boxed(), false);
    while let Some(event) = events.try_next().await? {
        if !event.content().checkpoint_json.is_empty() {
            is_own = event.actor == handoff.agent;
        }
        if event.sequence >= handoff.last_sequence {
            break;
        }
    }
    Ok(is_own)
}

impl Relay<'_> {
    fn place(&self) -> MutexGuard<'_, Place> {
        self.place.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn checkpoint(&self) -> Result<String> {
        serde_json::to_string(&Checkpoint { a2a: self.place().clone() }).map_err(Error::internal)
    }

    async fn work(&self) -> Result<()> {
        let mut refused: Option<(String, Refusal)> = None;
        loop {
            let repair = refused.as_ref().map(|(output, refusal)| Repair { output, refusal });
            let settling = async {
                let (submission, output) = self.submission(&self.until_settled(repair).await?)?;
                Ok::<_, Error>((self.with_files_stored(submission).await?, output))
            };
            let (submission, output) = match settling.await {
                Ok(outcome) => outcome,
                Err(error) if error.reason() == ErrorReason::LeaseLost => return Err(error),
                Err(error) => (
                    Submission::Result(ResultPacket::failed(
                        "remote_error",
                        &error.to_string(),
                        None,
                    )),
                    String::new(),
                ),
            };
            self.holding.reporter.flush().await;
            if self.place().question.is_some() && !self.place().is_answered {
                self.cancel_if_never_answered();
            }
            let Some(refusal) = self
                .holding
                .submit(SubmitResultRequest {
                    submission: Some(submission),
                    checkpoint_json: self.checkpoint()?,
                    ..Default::default()
                })
                .await?
            else {
                return Ok(());
            };
            if self.holding.is_at_most_once() {
                return self.holding.fail("result_not_taken", &refusal.repair_text, None).await;
            }
            refused = Some((output, refusal));
        }
    }

    /// Starts or follows the remote task, until it has ended or has a new question.
    async fn until_settled(&self, repair: Option<Repair<'_>>) -> Result<wire::Task> {
        let (mut reached, mut may_start) = (Instant::now(), true);
        loop {
            let Place { task_id, question, is_answered, .. } = self.place().clone();
            let Some(id) = task_id else {
                if !std::mem::take(&mut may_start) {
                    return Err(Error::local("the remote agent", "gave no task that it knows"));
                }
                let message = self.first_message(repair).await?;
                self.record_intent().await?;
                match self.pass_on(self.remote.send(message).await?).await? {
                    Some(answered_at_once) => return Ok(answered_at_once),
                    None => continue,
                }
            };
            let task = match self.remote.task(&id).await {
                Err(error)
                    if error.reason() == ErrorReason::NotFound
                        && !self.holding.is_at_most_once() =>
                {
                    self.leave_task();
                    continue;
                }
                Err(error) if error.retry_after().is_some() && reached.elapsed() < PATIENCE => {
                    tokio::time::sleep(POLL).await;
                    continue;
                }
                task => task?,
            };
            let is_old_question = question == Some(mark_of(&task.status));
            if task.status.state.is_terminal() || (asks(&task.status.state) && !is_old_question) {
                return Ok(task);
            }
            self.pass_note(&task.status).await;
            if asks(&task.status.state) && !is_answered {
                let events = self.remote.send(self.answer(&task).await?).await?;
                self.place().is_answered = true;
                self.save().await?;
                if let Some(finished) =
                    self.pass_on(events).await?.filter(|task| !task.id.is_empty())
                {
                    return Ok(finished);
                }
            } else if let Ok(events) = self.remote.subscribe(&id).await
                && !asks(&task.status.state)
            {
                // Polling stands behind the stream, so it is no matter why one fails.
                _ = self.pass_on(events).await;
                tokio::time::sleep(if task.status.state == TaskState::AuthRequired {
                    POLL
                } else {
                    POLL / 5
                })
                .await;
            } else {
                tokio::time::sleep(POLL).await;
            }
            reached = Instant::now();
        }
    }

    /// A remote agent need not merge a repeated message, so work that is at most once is sent only once.
    async fn record_intent(&self) -> Result<()> {
        if !self.holding.is_at_most_once() {
            return Ok(());
        }
        let stage = self.holding.delivery.handoff().stage;
        if self.place().sent_in_stage.replace(stage) == Some(stage) {
            return Err(Error::new(
                ErrorReason::MayHaveRun,
                "the work is at most once, and may have reached the remote agent before",
            ));
        }
        self.save().await?;
        // A report on a handoff that has just ended is not recorded.
        let ended = || Error::new(ErrorReason::LeaseLost, "the handoff has ended");
        if self.holding.lease.ended.is_cancelled() { Err(ended()) } else { Ok(()) }
    }

    /// Reports what a stream tells, until the task settles. A message in place of a task is given as one.
    async fn pass_on(&self, mut events: Events) -> Result<Option<wire::Task>> {
        while let Ok(Some(event)) = tokio::time::timeout(SILENCE, events.next()).await {
            let (task_id, context_id, status) = match event {
                Err(_) if self.place().task_id.is_some() => break,
                Err(error) => return Err(error),
                Ok(StreamResponse::Message(message)) => {
                    let context_id = message.context_id.clone().unwrap_or_default();
                    let status = wire::TaskStatus {
                        state: TaskState::Completed,
                        message: Some(message),
                        timestamp: None,
                    };
                    return Ok(Some(wire::Task {
                        id: String::new(),
                        context_id,
                        status,
                        artifacts: None,
                        history: None,
                        metadata: None,
                    }));
                }
                // An agent may keep no task that it has finished, so this may be the only sight of it.
                Ok(StreamResponse::Task(task)) if task.status.state.is_terminal() => {
                    if !task.id.is_empty() {
                        self.enter_task(task.id.clone(), task.context_id.clone()).await?;
                    }
                    return Ok(Some(task));
                }
                Ok(StreamResponse::Task(mut task)) => {
                    // The stream of an answer may begin with the question.
                    if asks(&task.status.state) {
                        task.status.message = None;
                    }
                    (task.id, task.context_id, Some(task.status))
                }
                Ok(StreamResponse::StatusUpdate(update)) => {
                    (update.task_id, update.context_id, Some(update.status))
                }
                Ok(StreamResponse::ArtifactUpdate(update)) => {
                    let chunk = ArtifactChunk {
                        artifact: artifact_in(&update.artifact).ok(),
                        is_last: update.last_chunk == Some(true),
                    };
                    // The result has every artifact whole, so a chunk that is refused loses nothing.
                    _ = self
                        .holding
                        .report(ReportProgressRequest { chunk: Some(chunk), ..Default::default() })
                        .await;
                    (update.task_id, update.context_id, None)
                }
            };
            self.enter_task(task_id, context_id).await?;
            match status {
                Some(status)
                    if status.state.is_terminal()
                        || (asks(&status.state) && status.message.is_some()) =>
                {
                    break;
                }
                Some(status) => self.pass_note(&status).await,
                None => {}
            }
        }
        Ok(None)
    }

    async fn pass_note(&self, status: &wire::TaskStatus) {
        let note = clip(&self.holding.lease.secrets.redacted(&note_of(status)), 4000);
        if note.is_empty() || asks(&status.state) {
            return;
        }
        let last = {
            let mut noted = self.noted.lock().unwrap_or_else(PoisonError::into_inner);
            std::mem::replace(&mut *noted, note.clone())
        };
        if last != note {
            self.holding.reporter.report(note).await;
        }
    }

    async fn save(&self) -> Result<()> {
        self.holding
            .report(ReportProgressRequest {
                checkpoint_json: self.checkpoint()?,
                ..Default::default()
            })
            .await
    }

    /// Saves the remote task, unless one is being followed.
    async fn enter_task(&self, task_id: String, context_id: String) -> Result<()> {
        if self.place().task_id.is_some() {
            return Ok(());
        }
        let Place { generation, sent_in_stage, .. } = *self.place();
        let (agent, task_id, context_id) =
            (self.remote.name.clone(), Some(task_id), Some(context_id));
        *self.place() =
            Place { agent, task_id, context_id, generation, sent_in_stage, ..Place::default() };
        self.save().await
    }

    fn leave_task(&self) {
        let mut place = self.place();
        (place.task_id, place.question, place.generation) =
            (None, None, place.generation.saturating_add(1));
    }

    async fn cancel_if_called_off(&self, event: &HandoffEvent) {
        let task_id = self.place().task_id.clone();
        cancel(self.remote, task_id.filter(|_| event.state().is_final())).await;
    }

    /// Nobody holds a handoff that waits for an answer, so its end is watched for apart from any lease.
    fn cancel_if_never_answered(&self) {
        let handoff = self.holding.delivery.handoff();
        let request = StreamProgressRequest {
            handoff_id: handoff.id.clone(),
            after_sequence: handoff.last_sequence,
            view: 0,
        };
        let (events, remote, task_id) = (
            self.holding.lease.agent.stream_progress(request),
            self.remote.clone(),
            self.place().task_id.clone(),
        );
        tokio::spawn(async move {
            let is_past = |event: &HandoffEvent| {
                event.state().is_final() || event.reason() == EventReason::InputProvided
            };
            let past = events.try_filter(|event| ready(is_past(event))).boxed().try_next().await;
            cancel(
                &remote,
                task_id.filter(|_| matches!(past, Ok(Some(event)) if event.state().is_final())),
            )
            .await;
        });
    }
}

async fn cancel(remote: &Remote, task_id: Option<String>) {
    if let Some(id) = task_id
        && let Err(error) = remote.cancel(&id).await
    {
        say(format!("the remote task {id} was not canceled: {error}"));
    }
}

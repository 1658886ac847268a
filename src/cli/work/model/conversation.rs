//! One lease, carried out as a conversation with the model.

use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Model, completion::Completion, endpoint::message, faults::Fault, inputs::Inputs, streaming,
};
use crate::{
    cli::work::Holding,
    contract::{
        error::{Error, Result},
        json::{Json, Parser},
        limits::{MAX_PERIOD_MS, millis},
        packet::prompt::{self, Freedom},
        period::Period,
        proto::{time::duration, v1::*},
    },
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);

/// What asking the model came to.
enum Reply {
    Answer(String),
    Failed(TaskFailure),
    /// The provider wants no call for this long, for this cause.
    Busy(Duration, String),
    /// This process cannot reach it, though the agent's others may.
    Unreachable(Duration, String),
}

struct Conversation<'a> {
    holding: &'a Holding<'a>,
    model: &'a Model,
    inputs: Inputs,
    /// What the model is held to, for as long as the endpoint takes it.
    constraint: Option<Json>,
    /// The answers that were refused, each with what it was told.
    repairs: Vec<Json>,

    replies: u32,
}

/// Gives the event that ended the lease, if something other than this ended it.
pub async fn work(
    holding: &mut Holding<'_>,
    model: &Model,
    repairs: bool,
) -> Result<Option<Box<HandoffEvent>>> {
    let inputs = match holding.unless_interrupted(Inputs::of(holding, model.max_file_bytes)).await {
        Err(interruption) => return holding.leave(interruption, false).await,
        Ok(Err(error)) => return holding.fail_for_input(error).await.map(|()| None),
        Ok(Ok(inputs)) => inputs,
    };
    let schema = Parser::strict(holding.delivery.output_schema(), usize::MAX).whole().ok();
    let constraint = schema.filter(|schema| {
        model.constrains && schema.members().is_some() && prompt::is_whole_answer(&holding.delivery)
    });
    let mut conversation =
        Conversation { holding, model, inputs, constraint, repairs: Vec::new(), replies: 0 };
    loop {
        let answered = tokio::select! {
            biased;
            interruption = holding.interruption() => Err(interruption),
            answered = conversation.answer() => Ok(answered),
        };
        let answer = match answered {
            Err(interruption) => {
                return holding.leave(interruption, conversation.replies > 0).await;
            }
            Ok(Err(error)) => {
                holding.release("the worker cannot use its model").await?;
                return Err(error);
            }
            Ok(Ok(Reply::Failed(TaskFailure { code, message, retryable }))) => {
                return holding.fail(&code, &message, retryable).await.map(|()| None);
            }
            Ok(Ok(Reply::Busy(pause, note))) => {
                let retry_after = Some(duration(millis(Period(pause)).min(MAX_PERIOD_MS)));
                let request = ReleaseHandoffRequest { note, retry_after, ..Default::default() };
                return holding.release_with(request).await.map(|()| None);
            }
            Ok(Ok(Reply::Unreachable(pause, note))) => {
                holding.release(&note).await?;
                // The slot rests, so that it does not take the same work straight back.
                holding.lease.stop.run_until_cancelled(tokio::time::sleep(pause)).await;
                return Ok(None);
            }
            Ok(Ok(Reply::Answer(answer))) => answer,
        };
        let Some(refusal) = holding.submit_reply(&answer, Vec::new(), repairs).await? else {
            return Ok(None);
        };
        conversation
            .repairs
            .extend([message("assistant", &answer), message("user", &refusal.repair_text)]);
    }
}

impl Conversation<'_> {
    /// Fails where the worker cannot go on.
    async fn answer(&mut self) -> Result<Reply> {
        let Model { endpoint, pauses, .. } = self.model;
        loop {
            let fault = match self.call(&self.messages()?).await {
                Ok(answer) => return Ok(Reply::Answer(answer)),
                Err(Fault::Rejected(cause) | Fault::Schema(cause))
                    if self.constraint.take().is_some() =>
                {
                    self.holding
                        .reporter
                        .report(format!("trying with the schema in the prompt only, since {cause}"))
                        .await;
                    continue;
                }
                // One bad task must not stop the worker, and one bad setting must not fail every task.
                Err(Fault::Rejected(cause)) => match endpoint.probe().await {
                    Ok(()) | Err(Fault::Task(_)) => Fault::of_task(cause),
                    Err(fault) => fault,
                },
                Err(fault) => fault,
            };
            let (reply, pause, cause): (fn(_, _) -> _, _, _) = match fault {
                Fault::Task(failure) => return Ok(Reply::Failed(failure)),
                Fault::Schema(message) => {
                    return Ok(Reply::Failed(TaskFailure {
                        code: "model_error".into(),
                        message,
                        retryable: None,
                    }));
                }
                Fault::Setup(cause) | Fault::Rejected(cause) => {
                    return Err(Error::local(&endpoint.name, cause));
                }
                Fault::Busy(asked, cause) => {
                    (Reply::Busy, asked.unwrap_or_else(|| pauses.next()).max(SHORTEST_PAUSE), cause)
                }
                Fault::Unreachable(cause) => (Reply::Unreachable, pauses.next(), cause),
            };
            if self.replies == 0 {
                return Ok(reply(pause, self.holding.lease.secrets.redacted(&cause)));
            }
            // Giving a repair back would lose the replies that have been paid for.
            let shown = humantime::format_duration(pause);
            self.holding.reporter.report(format!("waiting {shown}, since {cause}")).await;
            tokio::time::sleep(pause).await;
        }
    }

    fn messages(&self) -> Result<Vec<Json>> {
        let freedom = if self.constraint.is_some() { Freedom::Constrained } else { Freedom::Free };
        let task = prompt::render_for(&self.inputs.delivery, freedom)?;
        let system = self.model.system_prompt.iter().map(|text| message("system", text));
        Ok(system.chain([self.inputs.message(&task)]).chain(self.repairs.iter().cloned()).collect())
    }

    async fn call(&mut self, messages: &[Json]) -> Result<String, Fault> {
        let endpoint = &self.model.endpoint;
        let reply = endpoint.open(messages, self.constraint.as_ref()).await?;
        self.replies += 1;
        self.model.pauses.reset();
        let (mut completion, is_over) = (Completion::default(), CancellationToken::new());
        let (sender, pieces) = mpsc::unbounded_channel();
        let reading = async {
            let pass_on = |text: &str| _ = (!text.is_empty()).then(|| sender.send(text.to_owned()));
            let read = endpoint.read(reply, &mut completion, pass_on).await;
            is_over.cancel();
            drop(sender);
            read
        };
        let (read, ()) = tokio::join!(reading, streaming::stream(self.holding, pieces, &is_over));
        self.holding.add_usage(&endpoint.model, self.model.prices.charge(completion.usage)).await;
        read.and_then(|()| completion.answer())
    }
}

//! Runs the command under a lease, submits what it wrote, and runs it again to repair that.

use std::io::Write;

use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{
    Holding, Interruption, Program,
    process::{self, Ending},
};
use crate::{
    cli::output::say,
    error::{Error, Result},
    packet::{self, Repair},
    proto::{
        Word,
        v1::{submit_result_request::Submission, *},
    },
};

/// Gives the event that ended the lease, if something other than this ended it.
pub async fn work(
    holding: &mut Holding<'_>,
    program: &Program,
) -> Result<Option<Box<HandoffEvent>>> {
    let mut refused: Option<(String, Refusal)> = None;
    loop {
        let repair = refused.as_ref().map(|(output, refusal)| Repair { output, refusal });
        let ending = match run_command(holding, program, repair).await {
            Err(error) if error.reason() == ErrorReason::Unspecified => {
                holding.release("the worker could not run its command").await?;
                return Err(error);
            }
            ending => ending?,
        };
        match ending {
            Ending::Interrupted(Interruption::LeaseEnded(event)) => return event.map(Some),
            Ending::Interrupted(Interruption::WorkerStops) if holding.is_at_most_once() => {
                holding
                    .fail("worker_stopped", "the worker was stopped during the work", None)
                    .await?;
            }
            Ending::Interrupted(Interruption::WorkerStops) => {
                holding.release("the worker was stopped").await?
            }
            Ending::Failed(failure) => {
                holding.fail(&failure.code, &failure.message, failure.retryable).await?
            }
            Ending::Wrote(output) => {
                if let Some(refusal) = submit(holding, program, &output).await? {
                    refused = Some((output, refusal));
                    continue;
                }
            }
        }
        return Ok(None);
    }
}

async fn run_command(
    holding: &mut Holding<'_>,
    program: &Program,
    repair: Option<Repair<'_>>,
) -> Result<Ending<Interruption>> {
    // The offer was made before the attempt had its number, and a repair follows new checkpoints.
    let status = GetStatusRequest {
        handoff_id: holding.delivery.handoff().id.clone(),
        ..Default::default()
    };
    holding.delivery.handoff =
        holding.until_stopped(holding.worker.client.get_status(status)).await?.handoff;
    let stop = &holding.worker.stop;
    if stop.is_cancelled() {
        return Ok(Ending::Interrupted(Interruption::WorkerStops));
    }
    let input = if program.prompt {
        packet::prompt::render_delivery(&holding.delivery, repair)?
    } else {
        format!("{}\n", packet::write_delivery(&holding.delivery, repair)?)
    };
    let (command, _schema) = command(holding, program, repair.is_some())?;
    let interruption = async {
        let interruption = holding.interruption().await;
        // A command that asked or released by itself is given time to finish what it does next.
        if let Interruption::LeaseEnded(Ok(event)) = &interruption
            && event.actor == event.agent
            && event.reason() != EventReason::Canceled
        {
            stop.run_until_cancelled(tokio::time::sleep(*program.grace)).await;
        }
        interruption
    };
    let ending =
        process::run(command, input, &holding.reporter, interruption, *program.grace).await;
    stop.run_until_cancelled(holding.reporter.flush()).await;
    ending
}

/// With the file of its schema, which lasts for as long as it is kept.
fn command(
    holding: &Holding<'_>,
    program: &Program,
    is_repair: bool,
) -> Result<(Command, Option<NamedTempFile>)> {
    let words = match program.repair_command.clone().filter(|_| is_repair) {
        Some(script) => vec!["sh".into(), "-c".into(), script],
        None => program.command.clone(),
    };
    let mut command =
        Command::new(words.first().ok_or_else(|| Error::invalid("COMMAND", "is required"))?);
    let (handoff, lease) = (holding.delivery.handoff(), holding.delivery.lease());
    command
        .args(&words[1..])
        .envs(holding.worker.options.connection.environment())
        .env("BATON_TOKEN", &lease.token)
        .env("BATON_HANDOFF_ID", &handoff.id)
        .env("BATON_ATTEMPT", handoff.attempt.to_string())
        .env_remove("BATON_AS")
        .env_remove("BATON_SCHEMA_FILE");
    for (name, value) in [
        ("BATON_USER_TOKEN", &lease.user_token),
        ("TRACEPARENT", &handoff.trace().traceparent),
        ("TRACESTATE", &handoff.trace().tracestate),
    ] {
        if value.is_empty() {
            command.env_remove(name)
        } else {
            command.env(name, value)
        };
    }
    let schema = holding.delivery.output_schema();
    if schema.is_empty() {
        return Ok((command, None));
    }
    let file = NamedTempFile::with_suffix(".json")
        .and_then(|mut file| file.write_all(schema.as_bytes()).map(|()| file));
    let file =
        file.map_err(|error| Error::local("cannot write the schema to a temporary file", error))?;
    command.env("BATON_SCHEMA_FILE", file.path());
    Ok((command, Some(file)))
}

/// Gives the refusal, if the output is to be repaired.
async fn submit(holding: &Holding<'_>, program: &Program, output: &str) -> Result<Option<Refusal>> {
    if holding.reporter.secret_in(output) {
        let cause =
            "the command's output holds its lease token or the end user's, which is a secret";
        return holding.fail("result_not_taken", cause, None).await.map(|()| None);
    }
    let Some(refusal) = holding.submit(Submission::RawText(output.to_owned()), "").await? else {
        return Ok(None);
    };
    if program.no_repair || (holding.is_at_most_once() && program.repair_command.is_none()) {
        return holding
            .fail(&refusal.kind().word(), &refusal.repair_text, None)
            .await
            .map(|()| None);
    }
    say(format!("{} repairing: {}", holding.delivery.handoff().id, refusal.kind().word()));
    Ok(Some(refusal))
}

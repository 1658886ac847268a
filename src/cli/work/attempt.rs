//! Runs the command under a lease, submits what it wrote, and runs it again to repair that.

use std::io::Write;

use super::workspace::Workspace;
use tempfile::NamedTempFile;
use tokio::process::Command;

use super::{
    Holding, Interruption, Program,
    process::{self, Ending, Exited},
};
use crate::{
    cli::confinement::SECRET_VARIABLES,
    contract::{
        error::{Error, Result},
        files,
        packet::{self, Repair},
        proto::v1::*,
        results::transcript::Source,
    },
};

/// Gives the event that ended the lease, if something other than this ended it.
pub async fn work(
    holding: &mut Holding<'_>,
    program: &Program,
    repairs: bool,
) -> Result<Option<Box<HandoffEvent>>> {
    let repairs = repairs && (!holding.is_at_most_once() || program.repair_command.is_some());
    let mut workspace = match Workspace::new() {
        Ok(workspace) => workspace,
        Err(error) => return Err(give_back(holding, error).await),
    };
    let mut refused = None::<(String, Refusal)>;
    loop {
        if refused.is_some() {
            holding.refresh().await?;
        }
        match holding.unless_interrupted(workspace.fill(holding, program.max_input_bytes)).await {
            Err(interruption) => return holding.leave(interruption, refused.is_some()).await,
            Ok(Err(error)) => return holding.fail_for_input(error).await.map(|()| None),
            Ok(Ok(())) => {}
        }
        let repair = refused.as_ref().map(|(output, refusal)| Repair { output, refusal });
        let input = if program.prompt {
            packet::prompt::render_delivery(
                &files::substituted(&holding.delivery, workspace.locations()),
                repair,
            )?
        } else {
            let mut packet = packet::write_delivery(&holding.delivery, repair)?;
            workspace.rename_in(&mut packet);
            format!("{packet}\n")
        };
        let ending = match run_command(
            holding,
            program,
            &workspace,
            input.clone(),
            repair.is_some(),
        )
        .await
        {
            Err(error) if error.reason() == ErrorReason::Unspecified => {
                return Err(give_back(holding, error).await);
            }
            ending => ending?,
        };
        let mut exited = match ending {
            Ending::Interrupted(interruption) => return holding.leave(interruption, true).await,
            Ending::Exited(exited) => exited,
        };
        if let Some(source) = program.from {
            holding.add_usage(source.name(), open_transcript(source, &mut exited)).await;
        }
        if let Some(TaskFailure { code, message, retryable }) = exited.failure {
            if retryable.is_none() && holding.pass_question_up().await? {
                return Ok(None);
            }
            return holding
                .fail(&code, &holding.lease.secrets.redacted(&message), retryable)
                .await
                .map(|()| None);
        }
        if holding.lease.secrets.are_in(&exited.output) {
            let cause =
                "the command's output holds its lease token or the end user's, which is a secret";
            return holding.fail("result_not_taken", cause, None).await.map(|()| None);
        }
        let output =
            if program.prompt { after_echo(&exited.output, &input) } else { &exited.output };
        let files = match holding.unless_interrupted(workspace.collect(holding)).await {
            Err(interruption) => return holding.leave(interruption, true).await,
            Ok(Err(error)) if error.reason() == ErrorReason::LeaseLost => return Err(error),
            // The same files would be refused again.
            Ok(Err(error)) => {
                return holding
                    .fail("result_not_taken", &error.to_string(), Some(false))
                    .await
                    .map(|()| None);
            }
            Ok(Ok(files)) => files,
        };
        let refusal = match program.prompt {
            true => holding.submit_reply(output, files, repairs).await?,
            false => holding.submit_text(output, files, repairs).await?,
        };
        let Some(refusal) = refusal else { return Ok(None) };
        refused = Some((output.to_owned(), refusal));
    }
}

/// Releases work for which this machine could not run the command. Gives the error to report.
async fn give_back(holding: &Holding<'_>, error: Error) -> Error {
    if let Err(unreleased) = holding.release("the worker could not run its command").await {
        return unreleased;
    }
    // The slot rests, so that it does not take the same work straight back.
    holding
        .lease
        .stop
        .run_until_cancelled(tokio::time::sleep(error.retry_after().unwrap_or_default()))
        .await;
    error
}

/// Leaves the program's answer as the output, or its error as the failure. Gives what the run used.
fn open_transcript(source: Source, exited: &mut Exited) -> Usage {
    let failed =
        |code: &str, message| Some(TaskFailure { code: code.into(), message, retryable: None });
    let run = match source.read(&exited.output) {
        Ok(run) => run,
        Err(cause) => {
            exited.failure = exited.failure.take().or(failed("result_not_taken", cause));
            return Usage::default();
        }
    };
    match run.answer {
        Ok(answer) => exited.output = answer,
        Err(error) => {
            exited.failure = failed("command_failed", format!("{} failed: {error}", source.name()))
        }
    }
    run.usage
}

/// Some programs print the prompt before the reply.
fn after_echo<'a>(output: &'a str, prompt: &str) -> &'a str {
    let reply = output.split_once(prompt.trim()).map(|(_, reply)| reply.trim_start());
    reply.filter(|reply| !reply.is_empty()).unwrap_or(output)
}

async fn run_command(
    holding: &Holding<'_>,
    program: &Program,
    workspace: &Workspace,
    input: String,
    is_repair: bool,
) -> Result<Ending<Interruption>> {
    let stop = &holding.lease.stop;
    if stop.is_cancelled() {
        return Ok(Ending::Interrupted(Interruption::WorkerStops));
    }
    // A command that only repairs the text leaves the files as they were made.
    if is_repair && program.repair_command.is_none() {
        workspace.clear_outputs()?;
    }
    let (mut command, _schema) = command(holding, program, is_repair)?;
    command.env("BATON_INPUTS", workspace.inputs()).env("BATON_OUTPUTS", workspace.outputs());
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
    if let Some(path) = &holding.worker.options.signing.signing_key {
        command.env(
            "BATON_SIGNING_KEY",
            std::path::absolute(path).map_err(|error| Error::local("--signing-key", error))?,
        );
    }
    for name in SECRET_VARIABLES {
        command.env_remove(name);
    }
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
        file.map_err(|error| process::cannot("write the schema to a temporary file", &error))?;
    command.env("BATON_SCHEMA_FILE", file.path());
    Ok((command, Some(file)))
}

//! `baton work`: makes any program, or a model, a receiver.

mod attempt;
mod holding;
mod model;
mod process;
mod reporter;
mod stderr;
mod worker;
mod workspace;

use std::ffi::OsString;

use clap::{Args, builder::BoolishValueParser};

use self::model::{Model, ModelFlags};
pub use self::{
    holding::{Holding, Interruption},
    worker::{Intake, Performance, Performer},
};
use super::Exit;
use crate::contract::{
    error::{Error, Result},
    period::Period,
    results::transcript::Source,
};

#[derive(Args)]
pub struct Work {
    #[command(flatten)]
    program: Program,
    /// Fail the attempt when a result does not fit, and do not repair it
    #[arg(long, env = "BATON_NO_REPAIR", value_parser = BoolishValueParser::new(), conflicts_with = "repair_command")]
    no_repair: bool,
    #[command(flatten)]
    intake: Intake,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Args)]
pub struct Program {
    /// Give COMMAND a prompt for a model, in place of the packet
    #[arg(long, env = "BATON_PROMPT", value_parser = BoolishValueParser::new())]
    prompt: bool,
    /// A shell command to run in place of COMMAND when a result is to be repaired
    #[arg(long, env = "BATON_REPAIR_COMMAND", value_name = "SHELL")]
    repair_command: Option<OsString>,
    /// The program whose JSON output COMMAND prints, for the answer, usage and error to be taken from it
    #[arg(long, value_name = "PROGRAM")]
    from: Option<Source>,
    /// Bytes in all the files of a handoff, which are put in $BATON_INPUTS
    #[arg(long, env = "BATON_MAX_INPUT_BYTES", value_name = "N", default_value_t = 4 << 30)]
    max_input_bytes: u64,
    /// How long COMMAND has between SIGTERM and SIGKILL
    #[arg(long, env = "BATON_GRACE", value_name = "TIME", default_value = "5s")]
    grace: Period,
    /// The program and its arguments. Its stderr lines are progress; one may start with a percentage
    #[arg(last = true, required_unless_present = "model")]
    command: Vec<OsString>,
}

impl Work {
    pub async fn run(self) -> Result<Exit> {
        if let Some(program) = self.program.command.first() {
            which::which(program).map_err(|_| {
                Error::local(format!("cannot run {program:?}"), "there is no such executable")
            })?;
        }
        let repairs = !self.no_repair;
        match self.model.connect().await? {
            Some(model) => self.intake.run(ModelPerformer { model, repairs }).await,
            None => self.intake.run(ProgramPerformer { program: self.program, repairs }).await,
        }
    }
}

struct ProgramPerformer {
    program: Program,
    repairs: bool,
}

impl Performer for ProgramPerformer {
    fn perform<'a>(&'a self, holding: &'a mut Holding<'_>) -> Performance<'a> {
        Box::pin(attempt::work(holding, &self.program, self.repairs))
    }
}

struct ModelPerformer {
    model: Model,
    repairs: bool,
}

impl Performer for ModelPerformer {
    fn perform<'a>(&'a self, holding: &'a mut Holding<'_>) -> Performance<'a> {
        Box::pin(model::work(holding, &self.model, self.repairs))
    }
}

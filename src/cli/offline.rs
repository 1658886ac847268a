//! The commands that need no server: `check`, `prompt` and `extract`.

use std::path::{Path, PathBuf};

use clap::{Args, builder::BoolishValueParser};

use super::{
    Exit, files,
    output::{print, say},
};
use crate::contract::{
    envelope::{SCHEMA_PATH, ValidSend, warnings},
    error::{Error, Result},
    json::Json,
    limits::Limits,
    packet::{self, Form},
    proto::{Word, v1::*},
    results::{
        check_packet, extract,
        schema::{Direction, Schema, as_on_server},
        transcript::Source,
    },
};

#[derive(Args)]
pub struct Check {
    /// A packet, or `-` for stdin
    file: PathBuf,
    /// Fail if there is any warning
    #[arg(long, env = "BATON_WARNINGS_ARE_ERRORS", value_parser = BoolishValueParser::new())]
    warnings_are_errors: bool,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let value = files::read_json(&self.file)?;
        if packet::is_result(&value) {
            let result = packet::read_result(value)
                .and_then(|result| check_packet(&result, &Limits::default()).map(|()| result));
            return print(format!(
                "{:#}",
                packet::write_result(
                    &result.map_err(|error| error.within(files::name(&self.file)))?
                )?
            ));
        }
        let (form, request) = checked_packet(value, &self.file)?;
        if !request.user_token.is_empty() {
            say("note: the end user's token is a secret, and is left out here");
        }
        if !request.envelope().signed_packet.is_empty() {
            say("note: the signature is checked at the send, and is left out here");
        }
        let found = warnings::warnings(request.envelope());
        if self.warnings_are_errors {
            warnings::as_errors(&found).map_err(|error| form.in_its_terms(error))?;
        }
        warn(form, &found);
        print(format!("{:#}", packet::write_handoff(&request)?))
    }
}

pub fn warn(form: Form, warnings: &[SendWarning]) {
    for SendWarning { code, field, message } in warnings {
        say(format!("warning: {} [{code}]", form.in_its_terms(Error::invalid(field, message))));
    }
}

#[derive(Args)]
pub struct Prompt {
    /// A packet, or `-` for stdin
    file: PathBuf,
}

impl Prompt {
    pub fn run(self) -> Result<()> {
        let (_, mut request) = checked_packet(files::read_json(&self.file)?, &self.file)?;
        let schema = &mut request.envelope_mut().return_contract_mut().output_schema_json;
        // A schema that refers to a named one is shown as it was written.
        let compiled = Schema::compile(
            schema,
            "",
            Direction::Output,
            &|_| Err(String::new()),
            &Limits::default(),
        );
        if let Some(rewritten) = compiled.as_ref().ok().and_then(Schema::rewritten) {
            *schema = rewritten.to_owned();
        }
        print(packet::prompt::render(&request)?)
    }
}

/// `path` is the file that the value came from.
pub fn read_packet(value: Json, path: &Path) -> Result<(Form, SendHandoffRequest)> {
    Form::of(&value)
        .and_then(|form| Ok((form, form.read(value)?)))
        .map_err(|error| error.within(files::name(path)))
}

/// Reads a packet, and checks all that can be checked without a server.
fn checked_packet(value: Json, path: &Path) -> Result<(Form, SendHandoffRequest)> {
    let ((form, request), limits) = (read_packet(value, path)?, Limits::default());
    let unchecked = |name: &str| {
        say(format!("note: the named schema {name} is on the server, and is checked at the send"));
        as_on_server(name)
    };
    let check = || match request.envelope().return_contract().output_schema_json.as_str() {
        "" => Ok(()),
        schema => Schema::compile(schema, SCHEMA_PATH, Direction::Output, &unchecked, &limits)?
            .vet(SCHEMA_PATH),
    };
    let checked = ValidSend::new(request.clone(), &limits)
        .and_then(|_| request.envelope().return_contract().check_return_path())
        .and_then(|()| check());
    checked.map_err(|error| form.in_its_terms(error).within(files::name(path)))?;
    Ok((form, request))
}

#[derive(Args)]
pub struct Extract {
    /// What a model wrote, or `-` for stdin
    #[arg(default_value = "-")]
    file: PathBuf,
    /// The JSON Schema that the value must fit [default: any value fits]
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Mend a value that misses the schema only by quotes, letter case or a key's separators
    #[arg(long, requires = "schema")]
    align: bool,
    /// The program whose JSON output the file is
    #[arg(long, value_name = "PROGRAM")]
    from: Option<Source>,
    /// Say on stderr what it took to read the value
    #[arg(long)]
    explain: bool,
    /// Bytes in the text
    #[arg(long, env = "BATON_MAX_RESULT_BYTES", value_name = "N", default_value_t = Limits::default().max_result_bytes)]
    max_result_bytes: usize,
}

impl Extract {
    pub fn run(self) -> Result<Exit> {
        let limits = Limits::default();
        let offline = |name: &str| {
            Err(format!(
                "the named schema {name} is on the server: `baton schema show {name}` prints it"
            ))
        };
        let compile = |path| {
            let (text, name) = (files::read_schema(path)?, files::name(path));
            let schema = Schema::compile(&text, &name, Direction::Output, &offline, &limits)?;
            schema.vet(&name).map(|()| schema)
        };
        let schema = self.schema.as_deref().map(compile).transpose()?;
        let mut text = files::read(&self.file)?;
        if let Some(source) = self.from {
            let failed = |cause| Error::local(files::name(&self.file), cause);
            let run = source.read(&text).map_err(failed)?;
            if self.explain {
                say(format!(
                    "tokens: {} in, {} out",
                    run.usage.input_tokens, run.usage.output_tokens
                ));
            }
            text =
                run.answer.map_err(|cause| failed(format!("{} failed: {cause}", source.name())))?;
        }
        if text.len() > self.max_result_bytes {
            return Err(Error::limit(
                &files::name(&self.file),
                "max_result_bytes",
                self.max_result_bytes,
            ));
        }
        match extract(&text, schema.as_ref(), self.align, &limits) {
            Ok(reading) => {
                let steps = reading
                    .liberties
                    .steps()
                    .into_iter()
                    .filter_map(|step| RecoveryStep::try_from(step).ok());
                steps.filter(|_| self.explain).for_each(|step| say(step.word()));
                print(reading.value).map(|()| Exit::Done)
            }
            Err(refusal) => {
                say(refusal.kind().word());
                refusal.repair_text.lines().for_each(say);
                Ok(Exit::Failed)
            }
        }
    }
}

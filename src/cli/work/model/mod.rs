//! The model worker: a model behind an OpenAI-compatible chat endpoint does the work.

mod completion;
mod conversation;
mod endpoint;
mod faults;
mod inputs;
mod pauses;
mod prices;
mod streaming;

use std::path::PathBuf;

use clap::Args;

pub use self::conversation::work;
use self::{endpoint::Endpoint, pauses::Pauses, prices::Prices};
use crate::{
    cli::files,
    contract::{
        error::{Error, Result},
        json::{Json, Parser},
        period::Period,
    },
};

pub const KEY_VARIABLE: &str = "BATON_MODEL_KEY";
/// The worker cannot do its job unless it sets these itself.
const RESERVED_OPTIONS: [&str; 5] = ["model", "messages", "stream", "n", "response_format"];

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    /// Have this model do the work, in place of a command
    #[arg(long, value_name = "NAME", requires = "model_url", conflicts_with_all = ["command", "from", "repair_command"])]
    model: Option<String>,
    /// Its OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1
    #[arg(long, env = "BATON_MODEL_URL", value_name = "URL", hide_env_values = true)]
    model_url: Option<String>,
    /// A file with the endpoint's key [default: the variable BATON_MODEL_KEY]
    #[arg(long, value_name = "FILE", requires = "model")]
    model_key_file: Option<PathBuf>,
    /// A field of each request, such as `temperature=0`; may be repeated. VALUE is JSON, or else text
    #[arg(long = "model-option", value_name = "KEY=VALUE", value_parser = option, requires = "model")]
    model_options: Vec<(String, Json)>,
    /// How long the endpoint may stay silent before the attempt fails
    #[arg(long, value_name = "TIME", default_value = "10m")]
    model_timeout: Period,
    /// Bytes in all the files of a handoff, which the model is given in its prompt
    #[arg(long, value_name = "N", default_value_t = 20 << 20)]
    model_max_file_bytes: u64,
    /// What the model is told before each task
    #[arg(long, value_name = "TEXT", requires = "model")]
    system_prompt: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", requires = "model", conflicts_with = "system_prompt")]
    system_prompt_file: Option<PathBuf>,
    /// Give the output schema in the prompt only, so that the model can also ask or decline
    #[arg(long, requires = "model")]
    no_constraint: bool,
    #[command(flatten)]
    prices: Prices,
}

pub struct Model {
    endpoint: Endpoint,
    system_prompt: Option<String>,
    constrains: bool,
    max_file_bytes: u64,
    pauses: Pauses,
    prices: Prices,
}

impl ModelFlags {
    /// `None` if no model is named.
    pub async fn connect(self) -> Result<Option<Model>> {
        let (Some(name), Some(url)) = (self.model, self.model_url) else { return Ok(None) };
        let key = match &self.model_key_file {
            Some(path) => match files::read(path)?.trim() {
                "" => return Err(Error::invalid("--model-key-file", "is empty")),
                key => key.to_owned(),
            },
            None => std::env::var(KEY_VARIABLE).unwrap_or_default().trim().to_owned(),
        };
        let from_file = self.system_prompt_file.as_deref().map(files::read).transpose()?;
        let endpoint = Endpoint::new(name, &url, key, self.model_options, *self.model_timeout)?;
        endpoint.check().await?;
        Ok(Some(Model {
            endpoint,
            system_prompt: self.system_prompt.or(from_file),
            constrains: !self.no_constraint,
            max_file_bytes: self.model_max_file_bytes,
            pauses: Pauses::default(),
            prices: self.prices,
        }))
    }
}

fn option(text: &str) -> Result<(String, Json), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let (key, value) = (key.trim(), value.trim());
    if RESERVED_OPTIONS.contains(&key) {
        return Err(format!("the worker sets `{key}` itself"));
    }
    match Parser::lenient(value, 32).whole() {
        Ok(value) => Ok((key.to_owned(), value)),
        Err(error) if value.starts_with(['{', '[']) => Err(error.describe(value)),
        Err(_) => Ok((key.to_owned(), value.into())),
    }
}

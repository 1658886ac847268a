//! Hooks for this project's own tests, benchmarks and fuzzing. They may change in any release.

mod faults;
pub mod simulation;

use clap::Parser;

use crate::{
    Error, Server,
    contract::{
        limits::Limits,
        proto::Word,
        results::{
            extract,
            schema::{Direction, Schema},
        },
    },
    server::Options,
};
pub use crate::{contract::proto::CONTRACT, service::Clock};

/// Starts a server as `baton serve FLAGS` would, on a clock that the test can move.
pub async fn start(flags: &[&str], clock: Clock) -> Result<Server, Error> {
    Server::start(options(flags)?, clock).await
}

fn options(flags: &[&str]) -> Result<Options, Error> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }
    let flags = Flags::try_parse_from(flags).map_err(Error::internal)?;
    Ok(flags.options)
}

/// Reads texts as `baton extract` does.
pub struct Reader {
    schema: Option<Schema>,
    aligns: bool,
    limits: Limits,
}

impl Reader {
    /// An empty schema is none.
    pub fn new(schema: &str) -> Result<Self, Error> {
        let (limits, library) = (Limits::default(), |name: &str| Err(name.to_owned()));
        let compile = || {
            let schema = Schema::compile(schema, "", Direction::Output, &library, &limits)?;
            schema.vet("").map(|()| schema)
        };
        Ok(Self { schema: (!schema.is_empty()).then(compile).transpose()?, aligns: false, limits })
    }

    /// As with `--align`.
    pub fn aligning(self) -> Self {
        Self { aligns: true, ..self }
    }

    /// The value, or the name of the refusal.
    pub fn read(&self, text: &str) -> Result<impl std::fmt::Display + use<>, String> {
        let reading = extract(text, self.schema.as_ref(), self.aligns, &self.limits);
        reading.map(|reading| reading.value).map_err(|refusal| refusal.kind().word())
    }
}

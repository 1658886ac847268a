//! Hooks for this project's own tests, benchmarks and fuzzing. They may change in any release.

use clap::Parser;

use crate::{Error, Server, server::Options};
pub use crate::{broker::Clock, proto::CONTRACT};

/// Starts a server as `baton serve FLAGS` would, on a clock that the test can move.
pub async fn start(flags: &[&str], clock: Clock) -> Result<Server, Error> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Flags {
        #[command(flatten)]
        options: Options,
    }
    let flags = Flags::try_parse_from(flags).map_err(Error::internal)?;
    Server::start(flags.options, clock).await
}

//! Baton hands tasks from one AI agent to another, durably, and brings checked results back.
//!
//! This library is the Rust SDK: [`Client::hand_off`] sends typed work, and a [`Worker`] does it. Under
//! them are the contract's messages in [`v1`], and a [`Client`] that repeats calls safely. It also has
//! a `Server` that a program can embed. Messages gain fields in later releases, so build
//! them with `..Default::default()`. With `default-features = false`, the server is left out.
//!
//! ```
//! use baton::{Client, Server, v1::*};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let server = Server::builder(folder.path()).start().await?;
//! let admin = Client::new(&server.url(), server.admin_token())?;
//! let agent = Agent { name: "analyst".into(), ..Default::default() };
//! admin.create_agent(CreateAgentRequest { agent: Some(agent), ..Default::default() }).await?;
//!
//! let envelope = Envelope {
//!     route: Some(Route::to("analyst")),
//!     task: Some(Task { goal: "Name the cause of the outage".into(), ..Default::default() }),
//!     ..Default::default()
//! };
//! let request = SendHandoffRequest { envelope: Some(envelope), ..Default::default() };
//! let handoff = admin.send_handoff(request).await?.handoff.unwrap_or_default();
//! assert_eq!(handoff.state(), HandoffState::Queued);
//! server.stop().await;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]
// The client alone uses only a part of `contract`.
#![cfg_attr(not(feature = "server"), allow(dead_code))]

#[cfg(feature = "server")]
mod cli;
mod client;

#[cfg(feature = "server")]
mod service;

mod contract;

#[cfg(feature = "server")]
mod domain;
#[cfg(feature = "server")]
mod doors;
#[cfg(feature = "server")]
mod engine;
#[cfg(feature = "server")]
mod server;
#[cfg(feature = "server")]
mod storage;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing;

/// The binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
#[cfg(feature = "server")]
pub use cli::main as __main;
pub use client::{
    Client,
    typed::{Decimal, Fault, File, Handoff, Outgoing},
    worker::{Job, TaskError, Worker},
};
pub use contract::error::Error;
pub use contract::proto::v1;
/// The times and durations in [`v1`].
pub use prost_types;
#[cfg(feature = "server")]
pub use server::{Server, ServerBuilder};
/// What [`Client::with_tls`] takes.
pub use tonic::transport::{Certificate, ClientTlsConfig, Identity};

//! The one integration-test binary. Every test calls a real server over a socket.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod bad_input;
mod cli;
mod crash;
mod lifecycle;
mod project;
mod queueing;
mod repeats;
mod serving;
mod streams;
mod support;
mod work;

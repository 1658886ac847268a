//! The one integration-test binary. Every test calls a real server over a socket.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod access;
mod attaching;
mod audit;
mod bad_input;
mod cli;
mod console;
mod cost;
mod crash;
mod delegation;
mod history;
mod http;
mod identity;
mod layers;
mod lifecycle;
mod load;
mod mesh;
mod model;
mod observing;
mod once;
mod packets;
mod permissions;
mod project;
mod prompt;
mod questions;
mod queueing;
mod redrives;
mod releases;
mod repeats;
mod replicas;
mod results;
mod review;
mod routing;
mod schemas;
mod serving;
mod simulator;
mod streams;
mod support;
mod throttles;
mod tools;
mod traces;
mod upkeep;
mod webhooks;
mod work;

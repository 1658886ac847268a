//! The rules. They do no I/O, and are given the time and their random seeds.

pub mod audit;
pub mod auth;
pub mod lifecycle;
pub mod outbox;
pub mod policy;
pub mod registry;
pub mod rollup;
pub mod routing;
pub mod search;
pub mod signing;
pub mod stored;

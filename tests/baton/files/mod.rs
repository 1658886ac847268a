//! Files: their uploads, who reads them, how long they last, and the commands and stores around them.

mod access;
mod commands;
mod lifetime;
mod stores;
mod uploads;
mod web;

const MIB: usize = 1 << 20;

//! Keeps a process's secrets from the programs that run beside or below it. This is no sandbox:
//! they can still read the files of their user.

use std::{ffi::OsString, os::unix::process::CommandExt, process::Command};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::contract::error::{Error, Result};

/// A limit that does nothing at this size. Every descendant inherits it, even one that is given an
/// empty environment or has lost its parent. The Python package sets the same.
#[cfg(target_os = "linux")]
const MARKED: Resource = Resource::RLIMIT_LOCKS;
#[cfg(not(target_os = "linux"))]
const MARKED: Resource = Resource::RLIMIT_FSIZE;
const MARK: u64 = (1 << 62) + 7470;

/// Flags that hold a secret, each with its variable.
const SECRET_FLAGS: [(&str, &str); 4] = [
    ("--token", "BATON_TOKEN"),
    ("--remote-token", "BATON_REMOTE_TOKEN"),
    ("--database", "BATON_DATABASE"),
    ("--direct-database", "BATON_DIRECT_DATABASE"),
];

/// What a server or a worker is given, and no program that it starts needs.
pub const SECRET_VARIABLES: [&str; 7] = [
    "BATON_TOKEN_FILE",
    "BATON_DATABASE",
    "BATON_DIRECT_DATABASE",
    "BATON_KEYRING",
    "BATON_TLS_KEY",
    "BATON_REMOTE_TOKEN",
    "BATON_MODEL_KEY",
];

/// From now on, neither this process nor any below it falls back on the operator's token.
pub fn mark_as_worker() {
    // Under a lower hard limit there is no room for the mark.
    _ = getrlimit(MARKED).and_then(|(_, hard)| setrlimit(MARKED, MARK, hard));
}

pub fn is_under_worker() -> bool {
    getrlimit(MARKED).is_ok_and(|(soft, _)| soft == MARK)
}

/// Anyone can read a process's arguments, so one that was given a secret there starts again with it
/// in its environment. On Linux, that is then closed to all but root.
pub fn conceal_secrets() -> Result<()> {
    let (mut given, mut kept, mut moved) = (std::env::args_os(), Vec::new(), Vec::new());
    let name = given.next().unwrap_or_default();
    while let Some(argument) = given.next() {
        let text = argument.to_str().unwrap_or_default();
        let (flag, value) =
            text.split_once('=').map_or((text, None), |(flag, value)| (flag, Some(value)));
        match SECRET_FLAGS
            .iter()
            .find(|(secret, _)| *secret == flag && !kept.contains(&OsString::from("--")))
        {
            Some((_, variable)) => moved.extend(
                value.map(OsString::from).or_else(|| given.next()).map(|value| (*variable, value)),
            ),
            None => kept.push(argument),
        }
    }
    if !moved.is_empty() {
        let error = std::env::current_exe()
            .map(|own| Command::new(own).arg0(name).args(kept).envs(moved).exec());
        return Err(Error::local(
            "cannot start again with its secrets hidden",
            error.unwrap_or_else(|error| error),
        ));
    }
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_dumpable(false)
        .map_err(|error| Error::local("cannot hide its secrets", error))?;
    Ok(())
}

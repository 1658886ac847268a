//! The limit on open files.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Each connection and each command takes files, and the usual soft limit is 1,024, or 256 on macOS.
pub fn raise_limit_on_files() {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return };
    // macOS refuses more than 10,240, whatever its hard limit says.
    let mut wanted =
        [1 << 16, 10_240].into_iter().map(|count| hard.min(count)).filter(|count| *count > soft);
    _ = wanted.any(|count| setrlimit(Resource::RLIMIT_NOFILE, count, hard).is_ok());
}

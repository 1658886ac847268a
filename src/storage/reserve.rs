//! Room on SQLite's disk that is kept for the day when it is full. Even a removal needs some: it
//! writes to the log first, and the log must be moved into the database before it can be used again.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

/// More than the log holds between two checkpoints.
const FULL_BYTES: u64 = 20 << 20;
/// Enough for one round of retention. Writes are refused before they can eat into this.
const LEAST_BYTES: u64 = 2 << 20;

pub struct Reserve(PathBuf);

impl Reserve {
    pub fn beside(database: &Path) -> Self {
        Self(database.with_extension("reserve"))
    }

    pub fn release(&self) {
        _ = fs::remove_file(&self.0);
    }

    /// Takes half of what is free, so that the log, which has the other half, always fits in it.
    /// Gives what is then left for the log. `has_free_pages` says that the database need not grow.
    pub fn take(&self, has_free_pages: bool) -> io::Result<u64> {
        let file = File::options().write(true).create(true).truncate(false).open(&self.0)?;
        let held = file.metadata()?.len();
        let free = held + fs4::available_space(&self.0)?;
        let size = size_for(free, has_free_pages).max(held);
        if size > held {
            fs4::FileExt::allocate(&file, size)?;
        }
        Ok(free - size)
    }
}

fn size_for(free: u64, has_free_pages: bool) -> u64 {
    (free / 2).clamp(if has_free_pages { 0 } else { LEAST_BYTES.min(free) }, FULL_BYTES)
}

#[cfg(test)]
#[test]
fn the_last_room_is_kept_unless_the_database_has_room_of_its_own() {
    for (free_mib, has_free_pages, size_mib) in
        [(900, false, 20), (16, false, 8), (2, false, 2), (2, true, 1), (0, false, 0)]
    {
        assert_eq!(size_for(free_mib << 20, has_free_pages), size_mib << 20);
    }
}

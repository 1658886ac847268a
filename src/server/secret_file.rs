//! Files that hold a secret.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use crate::contract::error::{Error, Result};

/// Writes a file whole and durably. Only its owner can read it.
pub fn write_secret(path: &Path, line: &str, may_replace: bool) -> Result<()> {
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        if may_replace { file.persist(path) } else { file.persist_noclobber(path) }?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| Error::local(format!("cannot write {}", path.display()), error))
}

//! The data folder: its lock, and the files of secrets in it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    auth::{Keyring, KeyringFile},
    error::{Error, Result},
};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
const KEYRING_FILE: &str = "keyring.json";

/// The folder that was asked for, or else the user's own.
pub fn data_path(given: Option<PathBuf>) -> Result<PathBuf> {
    let path = given.or_else(|| Some(dirs::data_local_dir()?.join("baton")));
    path.ok_or_else(|| Error::local("there is no home folder", "name a data folder with --data"))
}

/// No other server uses the folder while this lives.
pub struct DataFolder {
    pub path: PathBuf,
    _lock: File,
}

impl DataFolder {
    pub fn open(path: PathBuf) -> Result<Self> {
        let cannot_use = |cause: &dyn std::fmt::Display| {
            Error::local(format!("cannot use {}", path.display()), cause)
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&path)
            .map_err(|error| cannot_use(&error))?;
        let lock = touch(&path.join("lock")).map_err(|error| cannot_use(&error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, _lock: lock }),
            Err(TryLockError::WouldBlock) => {
                Err(cannot_use(&"another server is running on it; choose another with --data"))
            }
            Err(TryLockError::Error(error)) => Err(cannot_use(&error)),
        }
    }

    pub fn database(&self) -> Result<PathBuf> {
        let path = self.path.join("baton.db");
        // SQLite would let everyone read it. Its other files take this one's mode.
        if !path.exists() {
            touch(&path)
                .map_err(|error| Error::local(format!("cannot make {}", path.display()), error))?;
        }
        Ok(path)
    }

    /// Reads the keyring, or makes one for a database that has had none.
    pub fn keyring(&self, database_has_keys: bool) -> Result<KeyringFile> {
        let path = self.path.join(KEYRING_FILE);
        if path.exists() {
            return read_keyring(&path);
        }
        if database_has_keys {
            let cause = "it is missing, and the database needs the keys that it held";
            return Err(Error::local(format!("cannot read {}", path.display()), cause));
        }
        let keyring = KeyringFile::generate(rand::random(), rand::random());
        write_keyring(&path, &keyring).map(|()| keyring)
    }

    pub fn write_admin_token(&self, token: &str) -> Result<()> {
        write_secret(&self.path.join(ADMIN_TOKEN_FILE), token)
    }
}

fn read_keyring(path: &Path) -> Result<KeyringFile> {
    let cannot_read = |cause: &dyn std::fmt::Display| {
        Error::local(format!("cannot read {}", path.display()), cause)
    };
    let bytes = fs::read(path).map_err(|error| cannot_read(&error))?;
    // The parser's own message may quote a secret.
    serde_json::from_slice(&bytes)
        .map_err(|error| cannot_read(&format!("it is no keyring, at line {}", error.line())))
}

fn write_keyring(path: &Path, keyring: &KeyringFile) -> Result<()> {
    write_secret(path, &serde_json::to_string_pretty(keyring).map_err(Error::internal)?)
}

/// Gives the new key's id. A running server is not disturbed, since it reads the file only at its start.
pub fn rotate_keys(folder: &Path, only_stage: bool) -> Result<String> {
    let path = folder.join(KEYRING_FILE);
    let mut staged = read_keyring(&path)?;
    staged.stage(rand::random());
    let mut rotated = staged.clone();
    rotated.use_staged();
    let id = Keyring::new(&rotated)?.active().id.clone();
    write_keyring(&path, if only_stage { &staged } else { &rotated }).map(|()| id)
}

fn touch(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

/// Replaces a file whole and durably. Only its owner can read it.
pub fn write_secret(path: &Path, line: &str) -> Result<()> {
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        writeln!(file, "{line}")?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| Error::local(format!("cannot write {}", path.display()), error))
}

//! The data folder: its lock, its database, and copies of it.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use super::{
    keys::{self, KEYRING_FILE},
    secret_file::write_secret,
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::ErrorReason,
    },
    storage::{self, FileStore},
};

pub const ADMIN_TOKEN_FILE: &str = "admin.token";
/// Holds a file for each server of this folder, which is named by its address and locked while it runs.
const SERVERS_FOLDER: &str = "servers";
const DATABASE_FILE: &str = "baton.db";
const FILES_FOLDER: &str = "files";
/// While a backup has it locked, the server removes no file.
const BACKUP_LOCK_FILE: &str = "backup.lock";
/// Says that the folder's server last ran on PostgreSQL.
const MOVED_FILE: &str = "on-postgresql";

/// The folder that was asked for, or else the user's own.
pub fn data_path(given: Option<PathBuf>) -> Result<PathBuf> {
    let path = given.or_else(|| Some(dirs::data_local_dir()?.join("baton")));
    path.ok_or_else(|| Error::local("there is no home folder", "name a data folder with --data"))
}

/// The store at `place`, or else that of the data folder.
pub fn file_store(folder: &Path, place: Option<&str>) -> Result<FileStore> {
    place.map_or_else(|| FileStore::in_folder(&folder.join(FILES_FOLDER)), FileStore::at)
}

pub struct DataFolder {
    pub path: PathBuf,
    lock: Option<Lock>,
}

/// Whether a server of this folder runs at a loopback host and port.
pub fn serves_at(folder: &Path, host: &str, port: u16) -> bool {
    let asked = host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let is_usual =
        |ip| [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&ip);
    let is_there = |own: SocketAddr| {
        own.port() == port
            && (own.ip().is_unspecified() || asked.map_or(is_usual(own.ip()), |ip| ip == own.ip()))
    };
    fs::read_dir(folder.join(SERVERS_FOLDER)).into_iter().flatten().flatten().any(|entry| {
        entry.file_name().to_string_lossy().parse().is_ok_and(is_there) && is_locked(&entry.path())
    })
}

fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

pub struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a process that another thread is starting holds a copy until its `exec`.
    fn drop(&mut self) {
        _ = self.0.unlock();
    }
}

impl DataFolder {
    pub fn open(path: PathBuf) -> Result<Self> {
        let folder = Self { path, lock: None };
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder.path)
            .map_err(|error| folder.unusable(error))?;
        Ok(folder)
    }

    fn unusable(&self, cause: impl std::fmt::Display) -> Error {
        Error::local(format!("cannot use {}", self.path.display()), cause)
    }

    /// SQLite's file. No other server uses it while this lives.
    pub fn database(&mut self) -> Result<PathBuf> {
        let lock = touch(&self.path.join("lock")).map_err(|error| self.unusable(error))?;
        match lock.try_lock() {
            Ok(()) => self.lock = Some(Lock(lock)),
            Err(TryLockError::WouldBlock) => {
                return Err(
                    self.unusable("another server is running on it; choose another with --data")
                );
            }
            Err(TryLockError::Error(error)) => return Err(self.unusable(error)),
        }
        let path = self.path.join(DATABASE_FILE);
        require_not_moved(&self.path, "give --database")?;
        // Before it is opened, since SQLite discards the log of an empty file.
        if fs::metadata(&path).map_or(true, |file| file.len() == 0) {
            self.require_unused()?;
        }
        // SQLite would let everyone read it. Its other files take this one's mode.
        if !path.exists() {
            touch(&path).map_err(|error| self.unusable(error))?;
        }
        Ok(path)
    }

    /// For a SQLite database that holds nothing. Every start leaves the operator's token behind.
    pub fn require_unused(&self) -> Result<()> {
        match self.path.join(ADMIN_TOKEN_FILE).exists() {
            true => Err(self.unusable(format!(
                "a server has run here, but {DATABASE_FILE} is missing or empty; restore it from a backup, \
                 or remove {ADMIN_TOKEN_FILE} to start anew"
            ))),
            false => Ok(()),
        }
    }

    pub fn mark_as_on_postgres(&self) -> Result<()> {
        touch(&self.path.join(MOVED_FILE)).map(drop).map_err(|error| self.unusable(error))
    }

    /// The server makes the file, so that it can still open it after another user's backup.
    pub fn backup_lock(&self) -> Result<PathBuf> {
        let path = self.path.join(BACKUP_LOCK_FILE);
        touch(&path).map(|_| path).map_err(|error| self.unusable(error))
    }

    /// Shows that a server runs at an address, for as long as what this gives lives.
    pub fn list_server(&self, address: SocketAddr) -> Result<Lock> {
        let folder = Self::open(self.path.join(SERVERS_FOLDER))?;
        let file =
            touch(&folder.path.join(address.to_string())).map_err(|error| self.unusable(error))?;
        // Shared, since replicas on other machines may have the same folder and address.
        file.lock_shared().map_err(|error| self.unusable(error))?;
        Ok(Lock(file))
    }

    pub fn write_admin_token(&self, token: &str) -> Result<()> {
        write_secret(&self.path.join(ADMIN_TOKEN_FILE), token, true)
    }
}

/// Makes `to` a data folder that holds what `from` holds now. A server may be running on `from`.
pub async fn back_up(from: &Path, keyring: &Path, files: Option<&str>, to: &Path) -> Result<()> {
    let source = from.join(DATABASE_FILE);
    require_not_moved(from, "use pg_dump, and keep the keyring")?;
    if fs::metadata(&source).map_or(true, |file| file.len() == 0) {
        return Err(Error::local(
            format!("there is no database in {}", source.display()),
            "name the data folder with --data; for PostgreSQL, use pg_dump",
        ));
    }
    let folder = DataFolder::open(to.to_owned())?;
    if fs::read_dir(to).map_err(|error| folder.unusable(error))?.next().is_some() {
        return Err(folder.unusable("it is not empty"));
    }
    // The copy gets its name only once it is whole.
    let copy = tempfile::NamedTempFile::new_in(to).map_err(|error| folder.unusable(error))?;
    let lock = touch(&from.join(BACKUP_LOCK_FILE))
        .and_then(|file| file.lock_shared().map(|()| Lock(file)));
    let _lock =
        lock.map_err(|error| Error::local(format!("cannot use {}", from.display()), error))?;
    storage::copy_sqlite(&source, copy.path()).await?;
    let lost = copy_files(&file_store(from, files)?, copy.path(), to)
        .await
        .inspect_err(|_| _ = fs::remove_dir_all(to.join(FILES_FOLDER)))?;
    // Keys are only ever added, so a keyring that is read later has all that the copy needs.
    keys::write(&to.join(KEYRING_FILE), &keys::read(keyring)?)?;
    let finish = || -> io::Result<()> {
        copy.as_file().sync_all()?;
        copy.persist(to.join(DATABASE_FILE))?;
        File::open(to)?.sync_all()
    };
    finish().map_err(|error| folder.unusable(error))?;
    match lost {
        0 => Ok(()),
        _ => Err(Error::local(
            "the backup is made, but is not whole",
            format!("the store had lost {lost} of the files"),
        )),
    }
}

/// Gives how many the store has lost. Those must not keep the rest from being copied.
async fn copy_files(store: &FileStore, database: &Path, to: &Path) -> Result<usize> {
    let new_id = hex::encode(rand::random::<[u8; 8]>());
    let (old_id, blobs) = storage::adopt_files(database, &new_id)?;
    let (copied, mut lost) = (file_store(to, None)?.part_of(&new_id, false).await?, 0);
    if blobs.is_empty() {
        return Ok(0);
    }
    let stored = store.part_of(&old_id, true).await?;
    for blob in &blobs {
        match stored.copy_to(&copied, blob).await {
            Err(error) if error.reason() == ErrorReason::Internal => lost += 1,
            copied => copied?,
        }
    }
    Ok(lost)
}

/// SQLite's file in a folder, to be read and no more.
pub fn existing_database(folder: &Path) -> Result<PathBuf> {
    require_not_moved(folder, "give --database").map(|()| folder.join(DATABASE_FILE))
}

fn require_not_moved(folder: &Path, remedy: &str) -> Result<()> {
    let mark = folder.join(MOVED_FILE);
    match mark.exists() {
        true => Err(Error::local(
            format!(
                "the server of {} last ran on PostgreSQL, so any SQLite database there is stale",
                folder.display()
            ),
            format!("{remedy}; or, to go back to SQLite, remove {}", mark.display()),
        )),
        false => Ok(()),
    }
}

fn touch(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).open(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_lock_does_not_keep_the_folder() {
        let path = tempfile::tempdir().unwrap();
        let open = || DataFolder::open(path.path().to_owned()).unwrap();
        let mut first = open();
        first.database().unwrap();
        let _inherited = first.lock.as_ref().unwrap().0.try_clone().unwrap();
        assert!(open().database().unwrap_err().to_string().contains("another server"));
        drop(first);
        open().database().unwrap();
    }
}

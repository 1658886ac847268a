//! Moves a handoff's files between this machine and the server.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
};

use clap::Args;
use futures_util::TryStreamExt;
use indicatif::ProgressBar;
use tokio::task::block_in_place;

use super::{
    connection::Connection,
    output::{print, printable, progress_bar},
};
use crate::{
    client::{Client, measure},
    contract::{
        error::{Error, Result},
        files,
        proto::v1::{ErrorReason, File},
    },
};

/// Leaves room for a number in what a file system takes as a name.
const MAX_COMPONENT_BYTES: usize = 240;

#[derive(Args)]
pub struct Upload {
    path: PathBuf,
    #[command(flatten)]
    connection: Connection,
}

impl Upload {
    pub async fn run(self) -> Result<()> {
        let uploaded = upload_all(&self.connection.client()?, &[self.path]).await?;
        uploaded.iter().try_for_each(|file| print(files::write(file)))
    }
}

/// Whose folder a file comes from, or goes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// A person's, who is shown how far the file is.
    Personal,
    /// One that a worker has made for its command.
    Workspace,
}

impl Place {
    fn bar(self, name: &str, size: u64) -> Result<ProgressBar> {
        if self == Self::Workspace {
            return Ok(ProgressBar::hidden());
        }
        let bar = progress_bar(size, "[{bar:30}] {bytes}/{total_bytes} {eta} {wide_msg}")?;
        Ok(bar.with_message(printable(name)))
    }
}

/// Uploads the files that a person has named.
pub async fn upload_all(client: &Client, paths: &[PathBuf]) -> Result<Vec<File>> {
    let mut uploaded = Vec::new();
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        uploaded.push(upload(client, path, &name, Place::Personal).await?);
    }
    Ok(uploaded)
}

pub async fn upload(client: &Client, path: &Path, name: &str, place: Place) -> Result<File> {
    let cannot_read = |cause: &dyn std::fmt::Display| {
        Error::local(format!("cannot read {}", path.display()), cause)
    };
    let metadata = fs::metadata(path).map_err(|error| cannot_read(&error))?;
    if !metadata.is_file() {
        return Err(cannot_read(&"it is a folder or a pipe, and only a file can be uploaded"));
    }
    let (bar, source) = (place.bar(name, metadata.len())?, path.to_owned());
    let open = move || {
        bar.reset();
        Ok(Box::new(bar.wrap_read(fs::File::open(&source)?)) as _)
    };
    client.upload(name, Arc::new(open)).await.map_err(|error| match error.reason() {
        ErrorReason::Unspecified => error,
        _ => error.within(name),
    })
}

/// Puts a file in `folder` under its name, and gives its path. Nothing there is replaced or followed:
/// where the name is taken by something else, the file gets a number.
pub async fn save(
    client: &Client,
    file: &File,
    handoff_id: &str,
    folder: &Path,
    place: Place,
) -> Result<PathBuf> {
    let cannot_write = |error: io::Error| {
        Error::local(format!("cannot save {:?} in {}", file.name, folder.display()), error)
    };
    let path = block_in_place(|| path_for(file, folder, place)).map_err(cannot_write)?;
    if path.exists() {
        return Ok(path);
    }
    // It gets its name only once it is whole and has the right digest.
    let partial =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder);
    let (mut partial, bar) = (partial.map_err(cannot_write)?, place.bar(&file.name, file.size)?);
    let mut pieces = pin!(client.download_file(file, handoff_id));
    while let Some(piece) = pieces.try_next().await? {
        block_in_place(|| partial.write_all(&piece)).map_err(cannot_write)?;
        bar.inc(piece.len() as u64);
    }
    partial.persist_noclobber(&path).map(|_| path).map_err(|failed| cannot_write(failed.error))
}

/// A path that is free, or that holds this very file. Its folders are made.
fn path_for(file: &File, folder: &Path, place: Place) -> io::Result<PathBuf> {
    let mut components = components_of(&file.name, place);
    let (name, mut parent) =
        (components.pop().unwrap_or_else(|| file.sha256.clone()), folder.to_owned());
    for component in components {
        parent = free_or(&parent, &component, |_, found| found.is_dir());
    }
    fs::create_dir_all(&parent)?;
    Ok(free_or(&parent, &name, |path, found| {
        let has_digest = || {
            fs::File::open(path).and_then(measure).is_ok_and(|(_, sha256)| sha256 == file.sha256)
        };
        found.is_file() && found.len() == file.size && has_digest()
    }))
}

/// The first of `name`, `name (2)` and so on that is free, or holds what will do.
fn free_or(parent: &Path, name: &str, will_do: impl Fn(&Path, fs::Metadata) -> bool) -> PathBuf {
    let (stem, extension) =
        name.split_at(name.rfind('.').filter(|dot| *dot > 0).unwrap_or(name.len()));
    let numbered = (2_u64..).map(|number| format!("{stem} ({number}){extension}"));
    let mut paths = [name.to_owned()].into_iter().chain(numbered).map(|name| parent.join(name));
    paths
        .find(|path| fs::symlink_metadata(path).map_or(true, |found| will_do(path, found)))
        .unwrap_or_default()
}

/// A name's parts, without those that lead elsewhere. In a person's folder none stays hidden, since
/// other programs would obey a new `.ssh/config` or `.profile`.
fn components_of(name: &str, place: Place) -> Vec<String> {
    let parts = name.split(['/', '\\']).filter(|part| !["", ".", ".."].contains(part));
    let tamed = parts.map(|part| {
        let end = &part[part.ceil_char_boundary(part.len().saturating_sub(MAX_COMPONENT_BYTES))..];
        end.strip_prefix('.')
            .filter(|_| place == Place::Personal)
            .map_or(end.to_owned(), |rest| format!("_{rest}"))
    });
    tamed.collect()
}

#[cfg(test)]
#[test]
fn a_name_stays_within_its_folder() {
    for (name, path) in [
        ("report.pdf", "report.pdf"),
        ("charts/a.png", "charts/a.png"),
        ("../x", "x"),
        ("/etc/passwd", "etc/passwd"),
        (r"..\..\x", "x"),
        ("a/../../b", "a/b"),
        (".ssh/config", "_ssh/config"),
        ("..", ""),
    ] {
        assert_eq!(components_of(name, Place::Personal).join("/"), path);
    }
}

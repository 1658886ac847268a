//! The folders in which a command finds its handoff's files, and leaves those of its result.

use std::path::PathBuf;

use tempfile::TempDir;
use walkdir::WalkDir;

use super::{holding::Holding, process::cannot};
use crate::{
    cli::attachments::{self, Place},
    contract::{
        error::{Error, Result},
        files,
        json::Json,
        proto::v1::{File, part::Content},
    },
};

/// Both folders are removed when it is dropped.
pub struct Workspace {
    folder: TempDir,
    inputs: Vec<(File, PathBuf)>,
}

impl Workspace {
    pub fn new() -> Result<Self> {
        let make = || {
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("baton-").permissions(private).tempdir()?;
            let workspace = Self { folder, inputs: Vec::new() };
            std::fs::create_dir(workspace.inputs())?;
            std::fs::create_dir(workspace.outputs()).map(|()| workspace)
        };
        make().map_err(|error| cannot("make a temporary folder", &error))
    }

    pub fn inputs(&self) -> PathBuf {
        self.folder.path().join("inputs")
    }

    pub fn outputs(&self) -> PathBuf {
        self.folder.path().join("outputs")
    }

    /// Downloads the files that are not there yet, as a repair may follow a new checkpoint.
    pub async fn fill(&mut self, holding: &Holding<'_>, max_bytes: u64) -> Result<()> {
        let given = files::given_in(&holding.delivery);
        if given.iter().map(|file| file.size).sum::<u64>() > max_bytes {
            return Err(Error::invalid(
                "",
                format!("the files are past --max-input-bytes of {max_bytes}"),
            ));
        }
        for file in given {
            if self.inputs.iter().all(|(known, _)| *known != file) {
                let id = &holding.delivery.handoff().id;
                let path = attachments::save(
                    &holding.lease.holder,
                    &file,
                    id,
                    &self.inputs(),
                    Place::Workspace,
                )
                .await?;
                self.inputs.push((file, path));
            }
        }
        Ok(())
    }

    /// Where each input lies, for a prompt to say.
    pub fn locations(&self) -> Vec<(File, Content)> {
        let located = |(file, path): &(File, PathBuf)| {
            Some((file.clone(), Content::Uri(url::Url::from_file_path(path).ok()?.into())))
        };
        self.inputs.iter().filter_map(located).collect()
    }

    /// Has each reference in a packet name its file as it lies in the inputs, since two files may
    /// have one name.
    pub fn rename_in(&self, value: &mut Json) {
        let file = value.get(files::KEY).and_then(|_| files::read(value, "").ok());
        let path = self.inputs.iter().find(|(known, _)| Some(known) == file.as_ref());
        match (path.and_then(|(_, path)| path.strip_prefix(self.inputs()).ok()), value) {
            (Some(name), reference) => {
                *reference.entry("name") = name.to_string_lossy().as_ref().into()
            }
            (None, Json::Array(items)) => items.iter_mut().for_each(|item| self.rename_in(item)),
            (None, Json::Object(members)) => {
                members.iter_mut().for_each(|(_, member)| self.rename_in(member))
            }
            _ => {}
        }
    }

    /// Drops what a run has left whose result was refused.
    pub fn clear_outputs(&self) -> Result<()> {
        _ = std::fs::remove_dir_all(self.outputs());
        std::fs::create_dir(self.outputs()).map_err(|error| cannot("empty $BATON_OUTPUTS", &error))
    }

    /// Uploads what the command has left. A link is refused, since it could lead anywhere.
    pub async fn collect(&self, holding: &Holding<'_>) -> Result<Vec<File>> {
        let (outputs, mut found, mut uploaded) = (self.outputs(), Vec::new(), Vec::new());
        if std::fs::symlink_metadata(&outputs).is_err() {
            return Ok(uploaded);
        }
        for entry in WalkDir::new(&outputs).follow_root_links(false).sort_by_file_name() {
            let entry = entry.map_err(|error| Error::invalid("$BATON_OUTPUTS", error))?;
            let name = entry
                .path()
                .strip_prefix(&outputs)
                .unwrap_or(entry.path())
                .to_string_lossy()
                .into_owned();
            if entry.file_type().is_file() {
                found.push((entry.into_path(), name));
            } else if !entry.file_type().is_dir() {
                let cause = "is a link or a pipe, which is never followed: copy the file there";
                return Err(Error::invalid(&format!("$BATON_OUTPUTS/{name}"), cause));
            }
        }
        for (path, name) in found {
            uploaded.push(
                attachments::upload(&holding.lease.holder, &path, &name, Place::Workspace).await?,
            );
        }
        Ok(uploaded)
    }
}

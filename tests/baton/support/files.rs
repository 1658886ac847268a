//! Files in short.

use std::path::{Path, PathBuf};

use baton::Error;
use futures_util::TryStreamExt;

use super::*;

pub trait FileCalls {
    async fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<File, Error>;
    async fn get(&self, file: &File) -> Result<Vec<u8>, Error>;
}

impl FileCalls for Client {
    async fn put(&self, name: &str, bytes: impl AsRef<[u8]>) -> Result<File, Error> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), bytes).unwrap();
        soon(self.upload_file(folder.path().join(name))).await
    }

    async fn get(&self, file: &File) -> Result<Vec<u8>, Error> {
        soon(self.download_file(file, "").map_ok(Vec::from).try_concat()).await
    }
}

/// A part, in ProtoJSON.
pub fn file_part(file: &File) -> Value {
    json!({ "file": { "name": file.name, "mediaType": file.media_type, "size": file.size, "sha256": file.sha256 } })
}

/// Fields of an envelope that hand files over.
pub fn with_files(files: &[&File]) -> Value {
    let artifacts: Vec<_> =
        files.iter().map(|file| json!({ "parts": [file_part(file)] })).collect();
    json!({ "state": { "artifacts": artifacts } })
}

/// JSON text that refers to a file.
pub fn referring_to(file: &File) -> String {
    let reference = json!({ "baton_file": file.sha256, "size": file.size, "name": file.name });
    json!({ "scans": [reference] }).to_string()
}

/// Bytes in which a piece that is lost, repeated or moved would show.
pub fn noise(length: usize) -> Vec<u8> {
    (0..length.div_ceil(4) as u32).flat_map(u32::to_le_bytes).take(length).collect()
}

/// The files under a folder.
pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

impl World {
    pub fn stored_segments(&self) -> Vec<PathBuf> {
        let mut segments = files_under(&self.folder.path().join("files"));
        segments.retain(|path| !path.ends_with("mark"));
        segments
    }

    /// Waits until neither the store nor the database holds anything of any file.
    pub async fn until_no_files(&self) {
        const LEFT: &str =
            "SELECT CAST((SELECT COUNT(*) FROM files) + (SELECT COUNT(*) FROM file_grants)
            + (SELECT COUNT(*) FROM file_links) + (SELECT COUNT(*) FROM tags WHERE tag LIKE '%/f/%')
            + (SELECT COALESCE(SUM(bytes), 0) FROM file_totals) AS BIGINT)";
        until(async || self.count(LEFT).await == 0).await;
        assert_eq!(self.stored_segments(), [] as [PathBuf; 0]);
    }
}

//! The keyring's file.

use std::{fs, path::Path};

use super::secret_file::write_secret;
use crate::{
    contract::{
        error::{Error, Result},
        text::decode,
    },
    domain::auth::{Keyring, KeyringFile},
};

pub const KEYRING_FILE: &str = "keyring.json";

/// Reads the keyring, or makes one for a database that has had none.
pub fn for_database(path: &Path, database_has_keys: bool) -> Result<KeyringFile> {
    if !path.exists() && database_has_keys {
        let cause = "it is missing, and the database needs the keys that it held; replicas share one, with --keyring";
        return Err(Error::local(format!("cannot read {}", path.display()), cause));
    }
    // Of replicas that start together, one makes it, and all read that one.
    if !path.exists()
        && let Err(error) = create_keyring(path)
        && !path.exists()
    {
        return Err(error);
    }
    read(path)
}

/// Never replaces a file.
pub fn create_keyring(path: &Path) -> Result<()> {
    write_secret(path, &text_of(&KeyringFile::generate(rand::random(), rand::random()))?, false)
}

fn text_of(keyring: &KeyringFile) -> Result<String> {
    serde_json::to_string_pretty(keyring).map_err(Error::internal)
}

pub fn read(path: &Path) -> Result<KeyringFile> {
    let cannot_read = |cause: &dyn std::fmt::Display| {
        Error::local(format!("cannot read {}", path.display()), cause)
    };
    let bytes = fs::read(path).map_err(|error| cannot_read(&error))?;
    let text = decode(&bytes).ok_or_else(|| cannot_read(&"it is no keyring, nor any text"))?;
    // The parser's own message may quote a secret.
    serde_json::from_str(&text)
        .map_err(|error| cannot_read(&format!("it is no keyring, at line {}", error.line())))
}

pub fn write(path: &Path, keyring: &KeyringFile) -> Result<()> {
    write_secret(path, &text_of(keyring)?, true)
}

/// Gives the new key's id. A running server is not disturbed, since it reads the file only at its start.
pub fn rotate_keys(path: &Path, only_stage: bool) -> Result<String> {
    let mut staged = read(path)?;
    staged.stage(rand::random());
    let mut rotated = staged.clone();
    rotated.use_staged();
    let id = Keyring::new(&rotated)?.active().id.clone();
    write(path, if only_stage { &staged } else { &rotated }).map(|()| id)
}

pub fn replace_operator_token(path: &Path) -> Result<()> {
    let mut keyring = read(path)?;
    keyring.replace_operator_token(rand::random());
    write(path, &keyring)
}

/// Takes a key's secret out of the file, once `retiring` has made sure that no server needs it.
pub async fn retire_key(
    path: &Path,
    id: &str,
    retiring: impl Future<Output = Result<()>>,
) -> Result<()> {
    let mut keyring = read(path)?;
    keyring.retire(id)?;
    retiring.await?;
    write(path, &keyring)
}

//! The commands that work on a server's own files and database: `migrate`, `backup` and `keyring`.

use std::path::PathBuf;

use super::Exit;
use clap::{Args, Subcommand};

use super::{
    connection::Connection,
    output::{print, say},
};
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::RetireKeyRequest,
    },
    server::{
        KEYRING_FILE, back_up, create_keyring, data_path, existing_database, open_store,
        replace_operator_token, retire_key, rotate_keys,
    },
    storage::{PostgresOptions, Store},
};

#[derive(Args)]
struct Files {
    /// The server's data folder [default: the user's data folder]
    #[arg(long, env = "BATON_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    /// The keyring [default: keyring.json in the data folder]
    #[arg(long, env = "BATON_KEYRING", value_name = "FILE")]
    keyring: Option<PathBuf>,
}

impl Files {
    fn keyring(&self) -> Result<PathBuf> {
        self.keyring
            .clone()
            .map_or_else(|| Ok(data_path(self.data.clone())?.join(KEYRING_FILE)), Ok)
    }
}

#[derive(Args)]
pub struct Migrate {
    /// Say what is pending, and change nothing. The exit status is 1 if anything is
    #[arg(long)]
    check: bool,
    /// The folder of SQLite's database [default: the user's data folder]
    #[arg(long, env = "BATON_DATA", value_name = "DIR")]
    data: Option<PathBuf>,
    #[command(flatten)]
    postgres: PostgresOptions,
}

impl Migrate {
    pub async fn run(self) -> Result<Exit> {
        let mut pending = Vec::new();
        match self.postgres.database {
            Some(_) if self.check => {
                pending = Store::pending_migrations(Store::postgres_format(&self.postgres).await?)?
            }
            None if self.check => {
                pending = Store::pending_migrations(Store::sqlite_format(&existing_database(
                    &data_path(self.data)?,
                )?)?)?
            }
            Some(_) => Store::postgres(&self.postgres).await?.close().await,
            None => open_store(self.data, &self.postgres).await?.1.close().await,
        }
        pending.iter().try_for_each(|step| print(format!("pending: {step}")))?;
        if pending.is_empty() {
            print(format!("the database is ready for format {}", Store::FORMAT))?;
        }
        Ok(Exit::done_if(pending.is_empty()))
    }
}

#[derive(Args)]
pub struct Backup {
    /// A new or empty folder. To restore, run `baton serve --data` on it, or on a copy of it
    #[arg(value_name = "DIR")]
    to: PathBuf,
    /// Where the server keeps its files [default: `files` in the data folder]
    #[arg(long = "files", env = "BATON_FILES", value_name = "URL", hide_env_values = true)]
    file_store: Option<String>,
    #[command(flatten)]
    files: Files,
}

impl Backup {
    pub async fn run(self) -> Result<()> {
        // The folder may hold an old SQLite database, which would pass for the backup.
        if std::env::var_os("BATON_DATABASE").is_some() {
            return Err(Error::invalid(
                "BATON_DATABASE",
                "is set, and this copies SQLite only: use pg_dump, and keep the keyring",
            ));
        }
        back_up(
            &data_path(self.files.data.clone())?,
            &self.files.keyring()?,
            self.file_store.as_deref(),
            &self.to,
        )
        .await
    }
}

#[derive(Args)]
pub struct Keyring {
    #[command(subcommand)]
    command: KeyringCommand,
}

#[derive(Subcommand)]
enum KeyringCommand {
    /// Make a keyring for replicas to share
    New {
        /// Where to write it; an existing file is never replaced
        file: PathBuf,
    },
    /// Add a key, which a server uses from its next start. The old ones stay, for what they signed
    Rotate {
        /// Only make the key known, so that every replica has it before the next rotation puts it to use
        #[arg(long)]
        stage: bool,
        #[command(flatten)]
        files: Files,
    },
    /// Replace the operator's token. A server takes the old one until its next start
    ReplaceToken(Files),
    /// Drop an old key, once nothing live depends on it. What it signed still verifies
    Retire {
        /// The key's id, as `baton audit keys` gives it
        id: String,
        /// The keyring [default: keyring.json in the data folder]
        #[arg(long, env = "BATON_KEYRING", value_name = "FILE")]
        keyring: Option<PathBuf>,
        #[command(flatten)]
        connection: Box<Connection>,
    },
}

impl Keyring {
    pub async fn run(self) -> Result<()> {
        match self.command {
            KeyringCommand::New { file } => create_keyring(&file),
            KeyringCommand::Rotate { stage, files } => {
                print(rotate_keys(&files.keyring()?, stage)?)?;
                say(if stage {
                    "Restart every replica with this keyring, then rotate again."
                } else {
                    "Restart the server for this key to take effect."
                });
                Ok(())
            }
            KeyringCommand::Retire { id, keyring, connection } => {
                let (files, client) =
                    (Files { data: connection.data.clone(), keyring }, connection.client()?);
                let request = RetireKeyRequest { id: id.clone(), ..Default::default() };
                retire_key(&files.keyring()?, &id, async {
                    client.retire_key(request).await.map(drop)
                })
                .await?;
                say("Restart every server with this keyring. Each then forgets the key.");
                Ok(())
            }
            KeyringCommand::ReplaceToken(files) => {
                replace_operator_token(&files.keyring()?)?;
                say(
                    "Restart every server with this keyring. Each then refuses the old token, and writes the new one to admin.token.",
                );
                Ok(())
            }
        }
    }
}

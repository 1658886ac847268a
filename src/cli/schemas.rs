//! `baton schema`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{
    Exit,
    admin::all_pages,
    connection::Connection,
    files,
    output::{print, print_list, printable, say},
};
use crate::{
    client::Client,
    contract::{
        error::Result,
        limits::Limits,
        packet,
        proto::v1::*,
        results::schema::{Direction, Schema, as_on_server, breaks},
    },
};

#[derive(Args)]
pub struct Schemas {
    #[command(subcommand)]
    command: SchemaCommand,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum SchemaCommand {
    /// Store a schema under a name, for good
    Add {
        /// Such as `report@1`
        name: String,
        /// A JSON Schema, or `-` for stdin
        file: PathBuf,
    },
    /// List named schemas
    List {
        /// Print ProtoJSON
        #[arg(long)]
        json: bool,
    },
    /// Print a named schema
    Show { name: String },
    /// Prove that a changed schema breaks nobody, offline; the exit status is 0 only if so
    Diff(Diff),
}

#[derive(Args)]
struct Diff {
    /// The schema that others rely on
    old: PathBuf,
    /// The schema that is to replace it
    new: PathBuf,
    /// What the schema describes. Each output that fits NEW must fit OLD, and each input that fits OLD
    /// must fit NEW [default: output]
    // It has the id of the connection's `--as`, which it thereby replaces.
    #[arg(long = "as", id = "act_as", value_name = "DIRECTION", value_parser = ["output", "input"])]
    direction: Option<String>,
}

impl Diff {
    fn run(self) -> Result<Exit> {
        let limits = Limits::default();
        let direction = if self.direction.as_deref() == Some("input") {
            Direction::Input
        } else {
            Direction::Output
        };
        let compile = |path| {
            Schema::compile(
                &files::read_schema(path)?,
                &files::name(path),
                direction,
                &as_on_server,
                &limits,
            )
        };
        let (old, new) = (compile(&self.old)?, compile(&self.new)?);
        new.vet(&files::name(&self.new))?;
        let found = breaks(&old, &new, direction, &limits);
        found.iter().try_for_each(|fault| print(printable(&worded(fault))))?;
        Ok(Exit::done_if(found.is_empty()))
    }
}

fn worded(Violation { pointer, message }: &Violation) -> String {
    format!("at {}: {message}", if pointer.is_empty() { "the top" } else { pointer })
}

/// Stores a schema, and says so if it breaks the version before it. Gives whether it is new.
pub async fn add(client: &Client, schema: NamedSchema) -> Result<bool> {
    let name = schema.name.clone();
    let request = CreateSchemaRequest { schema: Some(schema), ..Default::default() };
    let CreateSchemaResponse { changed, previous_name, breaks } =
        client.create_schema(request).await?;
    if !breaks.is_empty() {
        say(format!(
            "note: {name} is stored, and breaks those who read outputs of {previous_name}:"
        ));
        breaks.iter().map(worded).for_each(say);
    }
    Ok(changed)
}

impl Schemas {
    pub async fn run(self) -> Result<Exit> {
        match self.command {
            SchemaCommand::Diff(diff) => return diff.run(),
            SchemaCommand::Add { name, file } => {
                let schema = NamedSchema { name, schema_json: files::read_schema(&file)? };
                add(&self.connection.client()?, schema).await.map(drop)
            }
            SchemaCommand::List { json } => {
                let client = self.connection.client()?;
                let all = all_pages!(client.list_schemas(ListSchemasRequest::default()).schemas);
                print_list(
                    json,
                    &all,
                    ["NAME"],
                    all.schemas.iter().map(|schema| [schema.name.clone()]),
                )
            }
            SchemaCommand::Show { name } => {
                let found = self.connection.client()?.get_schema(GetSchemaRequest { name }).await?;
                print(format!(
                    "{:#}",
                    packet::parse(&found.schema.unwrap_or_default().schema_json)?
                ))
            }
        }
        .map(|()| Exit::Done)
    }
}

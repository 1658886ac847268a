//! `baton schema`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{
    admin::all_pages,
    connection::Connection,
    files,
    output::{print, print_list},
};
use crate::{error::Result, packet, proto::v1::*};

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
}

impl Schemas {
    pub async fn run(self) -> Result<()> {
        let client = self.connection.client()?;
        match self.command {
            SchemaCommand::Add { name, file } => {
                let schema = Some(NamedSchema { name, schema_json: files::read_schema(&file)? });
                client
                    .create_schema(CreateSchemaRequest { schema, ..Default::default() })
                    .await
                    .map(drop)
            }
            SchemaCommand::List { json } => {
                let all = all_pages!(client.list_schemas(ListSchemasRequest::default()).schemas);
                print_list(
                    json,
                    &all,
                    ["NAME"],
                    all.schemas.iter().map(|schema| [schema.name.clone()]),
                )
            }
            SchemaCommand::Show { name } => {
                let schema =
                    client.get_schema(GetSchemaRequest { name }).await?.schema.unwrap_or_default();
                print(format!("{:#}", packet::parse(&schema.schema_json)?))
            }
        }
    }
}

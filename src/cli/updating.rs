//! What the commands share that change some of an entry's settings.

use clap::Args;
use prost_types::FieldMask;

use super::output::{print, printable, say};
use crate::contract::{error::Result, proto::v1::FieldChange};

#[derive(Args)]
pub struct Replace {
    /// Also reset whatever is not named to its default
    #[arg(long)]
    replace: bool,
}

impl Replace {
    /// `fields` says of each field whether a flag named it.
    pub fn mask(&self, fields: &[(&str, bool)]) -> Option<FieldMask> {
        let changed = fields.iter().filter(|(_, is_named)| *is_named || self.replace);
        Some(FieldMask { paths: changed.map(|(field, _)| (*field).to_owned()).collect() })
    }
}

pub fn print_changes(changes: &[FieldChange]) -> Result<()> {
    if changes.is_empty() {
        say("nothing changed");
    }
    changes.iter().try_for_each(|change| print(worded(change)))
}

pub fn worded(FieldChange { field, before_json, after_json }: &FieldChange) -> String {
    let shown = |json: &String| printable(if json.is_empty() { "(default)" } else { json });
    format!("{field}: {} -> {}", shown(before_json), shown(after_json))
}

//! Reads the text that people give: a file, or stdin for `-`.

use std::{fs::File, io::Read, path::Path};

use crate::contract::{
    error::{Error, Result},
    json::Json,
    packet,
    results::schema::is_schema_name,
    text::decode,
};

/// Far over what any limit lets through, so that a wrong file is refused and not loaded.
const MAX_BYTES: u64 = 32 << 20;

fn open(path: &Path) -> Result<Box<dyn Read>> {
    match path.to_str() {
        Some("-") => Ok(Box::new(std::io::stdin())),
        _ => Ok(Box::new(
            File::open(path)
                .map_err(|error| Error::local(format!("cannot read {}", name(path)), error))?,
        )),
    }
}

/// For text of any length, which is read as it goes.
pub fn open_text(path: &Path) -> Result<impl Read + use<>> {
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(open(path)?))
}

pub fn read(path: &Path) -> Result<String> {
    let cannot_read =
        |cause: &dyn std::fmt::Display| Error::local(format!("cannot read {}", name(path)), cause);
    let source = open(path)?;
    let mut bytes = Vec::new();
    if source.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| cannot_read(&error))?
        as u64
        > MAX_BYTES
    {
        return Err(cannot_read(&format!("it is past the limit of {MAX_BYTES} bytes for a file")));
    }
    decode(&bytes).ok_or_else(|| cannot_read(&"it is not UTF-8 text; save it with that encoding"))
}

pub fn name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() }
}

/// An argument's own text, or stdin's if it is `-` or was left out.
pub fn text_or_stdin(argument: Option<String>) -> Result<String> {
    argument.filter(|text| text != "-").map_or_else(|| read(Path::new("-")), Ok)
}

pub fn read_json(path: &Path) -> Result<Json> {
    packet::parse(&read(path)?).map_err(|error| error.within(name(path)))
}

/// A schema's text, from a file or from the name of a named schema.
pub fn read_schema(path: &Path) -> Result<String> {
    read_schema_in(Path::new(""), path)
}

/// The same, where a file is looked for in `folder`.
pub fn read_schema_in(folder: &Path, given: &Path) -> Result<String> {
    let path = folder.join(given);
    let schema = match given.to_str().filter(|name| is_schema_name(name) && !path.exists()) {
        Some(name) => Json::object([("$ref", name.into())]),
        None => read_json(&path)?,
    };
    Ok(schema.to_string())
}

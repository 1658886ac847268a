//! References to named schemas. They are copied into the document that refers to them, as JSON
//! Schema's own bundling does it, so that the validator and the receiver get one whole schema.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};

use crate::contract::{
    json::{Json, Parser},
    limits::Limits,
};

/// Gives the text of the schema with a name, or says why there is none.
pub type Library<'a> = &'a dyn Fn(&str) -> Result<String, String>;

/// The keyword that stands for a named schema which is out of reach.
pub const ON_SERVER: &str = "x-baton-named-schema";
const LATEST_DRAFT: &str = "https://json-schema.org/draft/2020-12/schema";

/// `name@version`.
pub fn is_schema_name(text: &str) -> bool {
    let is_word = |word: &str| {
        word.len() <= 64
            && word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && word.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    text.split_once('@').is_some_and(|(name, version)| is_word(name) && is_word(version))
}

/// What statistics call a schema: its name, or else the start of its digest. Empty for none.
pub fn label(schema: &str) -> String {
    if schema.is_empty() {
        return String::new();
    }
    let may_be_alias = schema.len() <= 256 && schema.contains('@');
    let document = may_be_alias.then(|| Parser::strict(schema, 2).whole().ok()).flatten();
    document.as_ref().and_then(alias).map_or_else(
        || format!("inline:{}", hex::encode(&digest(&SHA256, schema.as_bytes()).as_ref()[..4])),
        str::to_owned,
    )
}

/// A library for use with no server. A named schema never changes, so its name can stand for it.
pub fn as_on_server(name: &str) -> Result<String, String> {
    Ok(Json::object([(ON_SERVER, name.into())]).to_string())
}

/// The highest version of the same schema that is lower than this one. Numbers count by their value.
pub fn version_before<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    fn rank(name: &str) -> Vec<(usize, &[u8])> {
        let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { run.len() } else { 0 }, run)).collect()
    }
    let family = &name[..=name.find('@')?];
    known
        .filter(|other| other.starts_with(family) && rank(other) < rank(name))
        .max_by_key(|other| rank(other))
}

/// `prepare` is applied to each named schema before it is copied in.
pub fn bundle(
    document: &mut Json,
    library: Library<'_>,
    prepare: &dyn Fn(&mut Json),
    limits: &Limits,
) -> Result<(), String> {
    let mut room_bytes = limits.max_schema_bytes;
    let mut load = |name: &str| {
        let text = library(name)?;
        let too_large = || {
            format!(
                "its named schemas are past the limit max_schema_bytes of {}",
                limits.max_schema_bytes
            )
        };
        room_bytes = room_bytes.checked_sub(text.len()).ok_or_else(too_large)?;
        let parsed = Parser::strict(&text, limits.max_json_depth).whole();
        let mut schema = parsed.map_err(|error| error.describe(&text))?;
        prepare(&mut schema);
        Ok::<_, String>(schema)
    };
    // A schema that is only a name is that schema, which is easier for a model to read.
    while let Some(name) = alias(document) {
        *document = load(name)?;
    }
    let (mut wanted, mut resources) = (Vec::new(), BTreeMap::new());
    references(document, &mut wanted);
    let is_old = document
        .get("$schema")
        .and_then(Json::as_str)
        .is_some_and(|draft| draft.contains("draft-0"));
    let section = if is_old { "definitions" } else { "$defs" };
    let embedded: BTreeSet<_> = document.get(section).into_iter().flat_map(Json::keys).collect();
    while let Some(name) = wanted.pop() {
        if !resources.contains_key(&name) && !embedded.contains(name.as_str()) {
            let resource = load(&name)?;
            references(&resource, &mut wanted);
            resources.insert(name.clone(), as_resource(&name, resource));
        }
    }
    if !resources.is_empty()
        && let Json::Object(definitions) = document.entry(section)
    {
        definitions.extend(resources.into_iter().map(|(name, resource)| (name.into(), resource)));
    }
    Ok(())
}

fn alias(document: &Json) -> Option<&str> {
    let target = match document.members() {
        Some([(key, target)]) if key == "$ref" => target,
        _ => document,
    };
    target.as_str().filter(|name| is_schema_name(name))
}

fn references(schema: &Json, names: &mut Vec<String>) {
    let target =
        schema.get("$ref").and_then(Json::as_str).and_then(|target| target.split('#').next());
    names.extend(target.filter(|name| is_schema_name(name)).map(str::to_owned));
    schema.children().for_each(|child| references(child, names));
}

/// A named schema as it stands inside another: under its name, and in its own draft.
fn as_resource(name: &str, mut schema: Json) -> Json {
    if let Some(target) = schema.as_str() {
        schema = Json::object([("$ref", target.into())]);
    }
    if schema.members().is_none() {
        schema = Json::object([("allOf", Json::Array(vec![schema]))]);
    }
    // Draft 7 ignores all that stands beside a reference, its `$id` too.
    if schema.get("allOf").is_none()
        && let Some(target) = schema.remove("$ref")
    {
        *schema.entry("allOf") = Json::Array(vec![Json::object([("$ref", target)])]);
    }
    *schema.entry("$schema") =
        schema.get("$schema").cloned().unwrap_or_else(|| LATEST_DRAFT.into());
    *schema.entry("$id") = name.into();
    schema
}

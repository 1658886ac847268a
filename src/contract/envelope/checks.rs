//! Checks the fields of a request, and gathers their faults into one error.

use std::{fmt::Display, ops::RangeInclusive};

use prost_types::{Duration, Timestamp};

use crate::contract::{
    error::{Error, Result},
    json::{Fault, Json, Parser},
    limits::{Limits, MAX_PERIOD_MS},
    proto::{
        time::duration_ms,
        v1::{Artifact, Part, Rate, part::Content},
    },
    text::is_uri,
};

const MAX_FAULTS: usize = 10;
pub const MAX_KEY_BYTES: usize = 256;
const MAX_NAMES: usize = 256;
const MAX_NOTE_BYTES: usize = 16 * 1024;

pub struct Checks<'a> {
    pub limits: &'a Limits,
    faults: Vec<Error>,
}

impl<'a> Checks<'a> {
    pub fn new(limits: &'a Limits) -> Self {
        Self { limits, faults: Vec::new() }
    }

    pub fn finish(self) -> Result<()> {
        self.faults.into_iter().reduce(Error::and).map_or(Ok(()), Err)
    }

    pub fn fail(&mut self, error: Error) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(error);
        }
    }

    pub fn require(&mut self, holds: bool, path: &str, cause: impl Display) {
        if !holds {
            self.fail(Error::invalid(path, cause));
        }
    }

    /// Says whether `bytes` is within the limit, so that the caller can skip costlier checks.
    pub fn size(&mut self, path: &str, bytes: usize, limit: &str, maximum: usize) -> bool {
        if bytes > maximum {
            self.fail(Error::limit(path, limit, maximum));
        }
        bytes <= maximum
    }

    /// Text that is looked up or compared, rather than read. It may be empty.
    pub fn key(&mut self, path: &str, key: &str) {
        self.require(
            key.len() <= MAX_KEY_BYTES,
            path,
            format_args!("is over {MAX_KEY_BYTES} bytes"),
        );
        self.require(!key.contains(char::is_control), path, "has a control character");
    }

    /// Names of tools, scopes or capabilities.
    pub fn names(&mut self, path: &str, names: &[String]) {
        self.require(names.len() <= MAX_NAMES, path, format_args!("has over {MAX_NAMES} entries"));
        for (index, name) in names.iter().enumerate().take(MAX_NAMES) {
            let path = format!("{path}[{index}]");
            self.require(!name.is_empty(), &path, "is empty");
            self.key(&path, name);
        }
    }

    /// The name of an agent or a namespace.
    pub fn name(&mut self, path: &str, name: &str) {
        let is_name = name.len() <= 64
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
        let cause =
            "must be 1 to 64 letters, digits, `_`, `-` or `.`, starting with a letter or digit";
        self.require(is_name, path, cause);
    }

    pub fn note(&mut self, path: &str, note: &str) {
        let cause = format_args!("is over {MAX_NOTE_BYTES} bytes");
        self.require(note.len() <= MAX_NOTE_BYTES, path, cause);
    }

    pub fn fraction(&mut self, path: &str, value: Option<f64>) {
        self.require(value.is_none_or(|v| (0.0..=1.0).contains(&v)), path, "must be from 0 to 1");
    }

    pub fn time(&mut self, path: &str, time: Option<Timestamp>) {
        let is_time = |time: Timestamp| {
            time.seconds >= 0
                && time.nanos >= 0
                && time.nanos < 1_000_000_000
                && jiff::Timestamp::new(time.seconds, time.nanos).is_ok()
        };
        self.require(time.is_none_or(is_time), path, "must be a time from the year 1970 to 9999");
    }

    pub fn duration(&mut self, path: &str, value: Option<Duration>, range_ms: RangeInclusive<i64>) {
        let is_valid = |value: Duration| {
            (0..1_000_000_000).contains(&value.nanos) && range_ms.contains(&duration_ms(value))
        };
        if !value.is_none_or(is_valid) {
            let show = |ms: &i64| {
                humantime::format_duration(std::time::Duration::from_millis(ms.unsigned_abs()))
            };
            let most = match range_ms.end() {
                &MAX_PERIOD_MS => "100 years".to_owned(),
                ms => show(ms).to_string(),
            };
            self.fail(Error::invalid(
                path,
                format!("must be from {} to {most}", show(range_ms.start())),
            ));
        }
    }

    pub fn period(&mut self, path: &str, value: Option<Duration>) {
        self.duration(path, value, 1..=MAX_PERIOD_MS);
    }

    pub fn rate(&mut self, path: &str, rate: Option<Rate>) {
        if let Some(Rate { count, period }) = rate {
            self.require(count > 0 && period.is_some(), path, "needs a count and a period");
            self.period(&format!("{path}.period"), period);
        }
    }

    /// One JSON value as text, or nothing.
    pub fn json(&mut self, path: &str, text: &str) -> Option<Json> {
        if text.is_empty() {
            return None;
        }
        let parsed = Parser::strict(text, self.limits.max_json_depth).whole();
        let fault = |error: crate::contract::json::SyntaxError| match error.fault {
            Fault::TooDeep(limit) => Error::limit(path, "max_json_depth", limit),
            _ => Error::invalid(path, format!("is not JSON: {}", error.describe(text))),
        };
        parsed.map_err(|error| self.fail(fault(error))).ok()
    }

    pub fn checkpoint(&mut self, text: &str) {
        let maximum = self.limits.max_checkpoint_bytes;
        if self.size("checkpoint_json", text.len(), "max_checkpoint_bytes", maximum) {
            self.json("checkpoint_json", text);
        }
    }

    pub fn artifacts(&mut self, path: &str, artifacts: &[Artifact]) {
        for (index, artifact) in artifacts.iter().enumerate() {
            let path = format!("{path}[{index}]");
            self.key(&format!("{path}.id"), &artifact.id);
            self.require(!artifact.parts.is_empty(), &path, "has no content");
            self.parts(&format!("{path}.parts"), &artifact.parts);
        }
    }

    pub fn parts(&mut self, path: &str, parts: &[Part]) {
        for (index, part) in parts.iter().enumerate() {
            let path = format!("{path}[{index}]");
            match &part.content {
                None => self.fail(Error::invalid(&path, "has no content")),
                Some(Content::Json(text)) => {
                    self.require(!text.is_empty(), &format!("{path}.json"), "is empty");
                    self.json(&format!("{path}.json"), text);
                }
                Some(Content::Uri(uri)) => {
                    self.require(is_uri(uri), &format!("{path}.uri"), "is no URI")
                }
                Some(Content::File(_)) => self.require(
                    part.media_type.is_empty() && part.file_name.is_empty(),
                    &path,
                    "a file has its name and media type in itself, and not in its part",
                ),
                Some(Content::Text(_) | Content::Data(_)) => {}
            }
        }
    }
}

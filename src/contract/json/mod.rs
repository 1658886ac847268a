//! JSON that keeps the text of numbers and the order of keys.

mod decimal;
mod parse;
mod strings;
mod write;

use compact_str::CompactString;

pub use decimal::Decimal;
pub use parse::{Fault, Liberties, Parser, SyntaxError};

#[derive(Debug, Clone, PartialEq)]
pub enum Json {
    Null,
    Bool(bool),
    /// As written.
    Number(CompactString),
    String(String),
    Array(Vec<Json>),
    Object(Vec<(CompactString, Json)>),
}

impl Json {
    pub fn object<K: Into<CompactString>>(members: impl IntoIterator<Item = (K, Json)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub fn number(value: impl std::fmt::Display) -> Self {
        Self::Number(compact_str::format_compact!("{value}"))
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        self.members()?.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The value at a dotted path.
    pub fn at(&self, path: &str) -> Option<&Json> {
        path.split('.').try_fold(self, Self::get)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Json> {
        let Self::Object(members) = self else { return None };
        members.iter_mut().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn members(&self) -> Option<&[(CompactString, Json)]> {
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.members().unwrap_or_default().iter().map(|(key, _)| key.as_str())
    }

    /// A list's items, or an object's values.
    pub fn children(&self) -> impl Iterator<Item = &Json> {
        let items = if let Self::Array(items) = self { items.as_slice() } else { &[] };
        items.iter().chain(self.members().unwrap_or_default().iter().map(|(_, value)| value))
    }

    pub fn is_container(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Object(_))
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    pub fn as_u64(&self) -> Option<u64> {
        if let Self::Number(text) = self { text.parse().ok() } else { None }
    }

    /// Takes a member out of an object.
    pub fn remove(&mut self, key: &str) -> Option<Json> {
        let Self::Object(members) = self else { return None };
        let index = members.iter().position(|(name, _)| name == key)?;
        Some(members.remove(index).1)
    }

    /// The value at a dotted path of an object, made an empty object where it is missing.
    pub fn entry(&mut self, path: &str) -> &mut Json {
        path.split('.').fold(self, |parent, key| match parent {
            Self::Object(members) => {
                let index = members.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
                    members.push((key.into(), Self::Object(Vec::new())));
                    members.len() - 1
                });
                &mut members[index].1
            }
            other => other,
        })
    }

    /// What it is, for messages.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Array(_) => "a list",
            Self::Object(_) => "an object",
        }
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

//! A query, or a form that was posted.

use crate::contract::{
    error::{Error, Result},
    text::clip,
};

#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn of(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.0.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value.trim())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    /// Zero if it is not given.
    pub fn number(&self, name: &str) -> Result<u32> {
        match self.get(name) {
            "" => Ok(0),
            text => text.parse().map_err(|_| Error::invalid(name, "must be a whole number")),
        }
    }

    /// A misspelt filter must not pass for one that found everything.
    pub fn allow(&self, known: &[&str]) -> Result<()> {
        match self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::invalid(
                &clip(name, 64),
                match known {
                    [] => "is unknown; this page takes no filter".to_owned(),
                    _ => format!("is unknown; this page takes: {}", known.join(", ")),
                },
            )),
            None => Ok(()),
        }
    }

    /// Those that are not empty.
    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.0.iter().map(|(name, value)| (name.as_str(), value.trim()));
        all.filter(|(_, value)| !value.is_empty())
    }

    /// The same as a query, with one field changed. An empty value leaves it out.
    pub fn with(&self, name: &str, value: &str) -> String {
        let kept = self.given().filter(|(other, _)| *other != name);
        url::form_urlencoded::Serializer::for_suffix("?".to_owned(), 1)
            .extend_pairs(kept.chain((!value.is_empty()).then_some((name, value))))
            .finish()
    }

    /// The query of another page of a list. Empty if there is none.
    pub fn at(&self, name: &str, token: &str) -> String {
        if token.is_empty() { String::new() } else { self.with(name, token) }
    }

    /// What was typed into a form.
    pub fn note(&self) -> String {
        self.get("note").replace("\r\n", "\n")
    }

    /// The page of the console that a field names, or else the first page.
    pub fn page(&self, name: &str) -> &str {
        let path = self.get(name);
        let is_a_page = path.starts_with("/console")
            && !path.starts_with("/console/log")
            && path.parse::<http::Uri>().is_ok();
        if is_a_page { path } else { "/console" }
    }
}

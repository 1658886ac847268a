//! The tokens of a lease, which must stay out of all that is stored.

use crate::contract::proto::v1::Lease;

#[derive(Clone)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn of(lease: &Lease) -> Self {
        // A token that is only a word or two is a stand-in, and may well be ordinary text.
        Self(
            [&lease.token, &lease.user_token]
                .into_iter()
                .filter(|it| it.len() >= 8)
                .cloned()
                .collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.iter().any(|secret| text.contains(secret))
    }

    pub fn redacted(&self, text: &str) -> String {
        self.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[secret]"))
    }

    /// Where the end of a text begins that more text could make into a secret.
    pub fn doubtful_from(&self, text: &str) -> usize {
        let longest = self.iter().map(str::len).max().unwrap_or(0);
        let mut starts = text.len().saturating_sub(longest)..text.len();
        let is_doubtful = |start: &usize| {
            text.get(*start..).is_some_and(|end| self.iter().any(|it| it.starts_with(end)))
        };
        starts.find(is_doubtful).unwrap_or(text.len())
    }
}

//! Notifications between replicas. They only hasten what polling would find, so any may be lost.

use sqlx::postgres::{PgListener, PgPoolOptions};

use super::{DEADLINE, Postgres, link::fault};
use crate::{
    engine::{Hint, StorageError, StorageResult},
    storage::statement::params,
};

const CHANNEL: &str = "baton";
/// PostgreSQL takes under 8000 bytes, and a hint has under 400.
const PAYLOAD_BYTES: usize = 7500;

pub struct HintListener(PgListener);

impl Postgres {
    /// NOTIFY takes a global lock at its commit, so it goes after a transaction, and never in one.
    pub async fn tell(
        &self,
        from: &str,
        hints: impl IntoIterator<Item = Hint>,
    ) -> StorageResult<()> {
        let mut payloads: Vec<String> = Vec::new();
        for hint in hints {
            let word = match hint {
                Hint::Registry => "\nr".to_owned(),
                Hint::Work(route) => format!("\nw{route}"),
                Hint::Changed(id) => format!("\nc{id}"),
                Hint::Tree(id) => format!("\nt{id}"),
            };
            match payloads.last_mut().filter(|payload| payload.len() < PAYLOAD_BYTES) {
                Some(payload) => *payload += &word,
                None => payloads.push(format!("{from}{word}")),
            }
        }
        let sql = "SELECT pg_notify(?, payload) FROM unnest(?) AS payload";
        super::Link::new(&self.writers, &self.shared)
            .await?
            .query(sql, params![CHANNEL, payloads])
            .await
            .map(drop)
    }

    /// `None` where the database is reached only through a pooler.
    pub async fn listen(&self) -> StorageResult<Option<HintListener>> {
        let Some(target) = self.hints.clone() else { return Ok(None) };
        let connecting = async {
            let mut listener = PgListener::connect_with(
                &PgPoolOptions::new().max_connections(1).connect_lazy_with(target),
            )
            .await?;
            listener.eager_reconnect(false);
            listener.listen(CHANNEL).await.map(|()| listener)
        };
        let listener = tokio::time::timeout(DEADLINE, connecting)
            .await
            .map_err(|_| StorageError::no_answer("it is silent"))?;
        listener.map(|listener| Some(HintListener(listener))).map_err(|error| fault(&error))
    }
}

impl HintListener {
    /// The next notification's sender and hints, or `None` once the connection is lost.
    pub async fn next(&mut self) -> Option<(String, Vec<Hint>)> {
        let notification = self.0.try_recv().await.ok()??;
        let mut words = notification.payload().split('\n');
        let from = words.next()?.to_owned();
        let read = |word: &str| match word.split_at_checked(1)? {
            ("r", _) => Some(Hint::Registry),
            ("w", route) => Some(Hint::Work(route.to_owned())),
            ("c", id) => Some(Hint::Changed(id.to_owned())),
            ("t", id) => Some(Hint::Tree(id.to_owned())),
            _ => None,
        };
        Some((from, words.filter_map(read).collect()))
    }
}

//! Does the checks that can be costly, before the transaction and off the threads that serve calls.

use std::sync::Arc;

use prost::Message;
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use crate::{
    audit,
    envelope::{SCHEMA_PATH, ValidSend},
    error::{Error, Result},
    limits::Limits,
    proto::v1::{HandoffEvent, SendHandoffRequest, submit_result_request::Submission},
    results::{Contract, Judged, judge, schema::Schema},
};

/// Up to this size, checking costs less than the hop to another thread.
const INLINE_BYTES: usize = 8 << 10;
/// There are more slots than cores, so that cheap checks pass costly ones. A large input takes
/// several, which bounds the memory of all that run at once.
const SLOTS: u32 = 32;
const BYTES_PER_SLOT: usize = 256 << 10;
/// Of schema text. A compiled schema is some tens of times larger.
const CACHE_BYTES: u64 = 2 << 20;

#[derive(Clone)]
struct ByText;

impl Weighter<Vec<u8>, Arc<Schema>> for ByText {
    fn weight(&self, _: &Vec<u8>, schema: &Arc<Schema>) -> u64 {
        schema.text_bytes().max(1024) as u64
    }
}

pub struct Checker {
    limits: Arc<Limits>,
    slots: Arc<Semaphore>,
    schemas: Cache<Vec<u8>, Arc<Schema>, ByText>,
}

impl Checker {
    pub fn new(limits: Arc<Limits>) -> Self {
        // One shard, so that the largest schema allowed fits in it.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(1024).weight_capacity(CACHE_BYTES);
        let schemas = match options.build() {
            Ok(options) => {
                Cache::with_options(options, ByText, Default::default(), Default::default())
            }
            Err(_) => Cache::with_weighter(1024, CACHE_BYTES, ByText),
        };
        Self { limits, slots: Arc::new(Semaphore::new(SLOTS as usize)), schemas }
    }

    pub async fn send(&self, request: SendHandoffRequest) -> Result<ValidSend> {
        let bytes = request.encoded_len();
        let send = self.run(bytes, move |limits| ValidSend::new(request, limits)).await?;
        self.schema(&send.envelope().return_contract().output_schema_json, SCHEMA_PATH).await?;
        Ok(send)
    }

    /// `sent` is the event that holds the envelope.
    pub async fn submission(
        &self,
        submission: Submission,
        sent: Arc<HandoffEvent>,
    ) -> Result<Judged> {
        let terms = sent.content().envelope().return_contract();
        let schema = self.schema(&terms.output_schema_json, SCHEMA_PATH).await?;
        let is_light = schema.as_ref().is_none_or(|schema| schema.is_light());
        let bytes = submission.encoded_len().max(if is_light { 0 } else { INLINE_BYTES + 1 });
        self.run(bytes, move |limits| {
            let terms = sent.content().envelope().return_contract();
            judge(submission, Contract { terms, schema: schema.as_deref(), limits })
        })
        .await
    }

    async fn schema(&self, text: &str, path: &'static str) -> Result<Option<Arc<Schema>>> {
        if text.is_empty() {
            return Ok(None);
        }
        let compile = async {
            let text = text.to_owned();
            self.apart(text.len(), move |limits| Schema::compile(&text, path, limits).map(Arc::new))
                .await
        };
        self.schemas.get_or_insert_async(&audit::hash(text.as_bytes()), compile).await.map(Some)
    }

    /// Runs a check of so many bytes where it delays no other call.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        check: impl FnOnce(&Limits) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= INLINE_BYTES { check(&self.limits) } else { self.apart(bytes, check).await }
    }

    async fn apart<T: Send + 'static>(
        &self,
        bytes: usize,
        check: impl FnOnce(&Limits) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let slots = u32::try_from(1 + bytes / BYTES_PER_SLOT).unwrap_or(SLOTS).min(SLOTS);
        let slots = self.slots.clone().acquire_many_owned(slots).await.map_err(Error::internal)?;
        let limits = self.limits.clone();
        let checked = tokio::task::spawn_blocking(move || (check(&limits), slots).0);
        checked.await.map_err(Error::internal)?
    }
}

//! Does the checks that can be costly, before the transaction and off the threads that serve calls.

use std::{collections::HashMap, sync::Arc};

use prost::Message;
use quick_cache::{Weighter, sync::Cache};
use tokio::sync::Semaphore;

use super::{entropy::Entropy, registry::LiveRegistry};
use crate::{
    contract::{
        envelope::{Checks, SCHEMA_PATH, ValidSend, review},
        error::{Error, Result},
        files::References,
        limits::Limits,
        proto::v1::{
            Envelope, HandoffEvent, Route, SendHandoffRequest, submit_result_request::Submission, *,
        },
        results::{
            Contract, Judged, check_fixed, check_payload, judge,
            schema::{Direction, Schema},
        },
    },
    domain::{
        audit,
        auth::Caller,
        lifecycle::{NewHandoff, Origin},
        registry::NamespaceState,
        routing::{InputViolations, addressed},
    },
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
    registry: Arc<LiveRegistry>,
    entropy: Arc<dyn Entropy>,
    has_threads: bool,
    limits: Arc<Limits>,
    slots: Arc<Semaphore>,
    schemas: Cache<Vec<u8>, Arc<Schema>, ByText>,
}

impl Checker {
    pub fn new(
        limits: Arc<Limits>,
        registry: Arc<LiveRegistry>,
        entropy: Arc<dyn Entropy>,
        has_threads: bool,
    ) -> Self {
        // One shard, so that the largest schema allowed fits in it.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(1024).weight_capacity(CACHE_BYTES);
        let schemas = match options.build() {
            Ok(options) => {
                Cache::with_options(options, ByText, Default::default(), Default::default())
            }
            Err(_) => Cache::with_weighter(1024, CACHE_BYTES, ByText),
        };
        Self {
            registry,
            entropy,
            has_threads,
            limits,
            slots: Arc::new(Semaphore::new(SLOTS as usize)),
            schemas,
        }
    }

    pub async fn send(
        &self,
        request: SendHandoffRequest,
        namespace_state: &Arc<NamespaceState>,
    ) -> Result<ValidSend> {
        let bytes = request.encoded_len();
        let send = self.run(bytes, move |limits| ValidSend::new(request, limits)).await?;
        let schema = self.output_schema(send.envelope(), namespace_state).await?;
        if let Some(output) = send
            .envelope()
            .delivery()
            .fallback_result
            .as_ref()
            .and_then(|fixed| fixed.output.clone())
        {
            let terms = send.envelope().return_contract().clone();
            let bytes = weight(output.encoded_len(), schema.as_deref());
            self.run(bytes, move |limits| {
                check_fixed(
                    &output,
                    Contract { goal: "", terms: &terms, schema: schema.as_deref(), limits },
                )
            })
            .await?;
        }
        Ok(send)
    }

    /// The agents on these routes whose input schema the payload does not fit, and why.
    pub async fn input_violations(
        &self,
        routes: &[Route],
        task_type: &String,
        payload: &str,
        namespace_state: &Arc<NamespaceState>,
    ) -> InputViolations {
        let agents: Vec<_> =
            routes.iter().flat_map(|route| addressed(route, task_type, namespace_state)).collect();
        // Several kinds of agent may have one schema, which is then applied once.
        let (mut verdicts, mut input_violations) = (HashMap::new(), InputViolations::new());
        for (agent, names) in agents {
            let schemas = &agent.description().input_schemas;
            let Some(text) = schemas.get(task_type).or_else(|| schemas.get("*")) else {
                continue;
            };
            if !verdicts.contains_key(text) {
                verdicts.insert(text, self.payload(payload, text, namespace_state).await);
            }
            if let Some(Err(error)) = verdicts.get(text) {
                for name in names {
                    let place = format!("the payload does not fit the input schema of {name}");
                    input_violations.insert(name.clone(), error.clone().within(place));
                }
            }
        }
        input_violations
    }

    async fn payload(
        &self,
        payload: &str,
        schema: &str,
        namespace_state: &Arc<NamespaceState>,
    ) -> Result<()> {
        let (schema, payload) =
            (self.schema(schema, "", Direction::Input, namespace_state).await?, payload.to_owned());
        let bytes = weight(payload.len(), Some(&schema));
        self.run(bytes, move |limits| check_payload(&payload, &schema, limits)).await
    }

    /// `sent` is the event that holds the envelope.
    pub async fn submission(
        &self,
        submission: Submission,
        sent: Arc<HandoffEvent>,
        namespace_state: &Arc<NamespaceState>,
    ) -> Result<Judged> {
        let schema = self.output_schema(sent.content().envelope(), namespace_state).await?;
        self.run(weight(submission.encoded_len(), schema.as_deref()), move |limits| {
            let terms = sent.content().envelope().return_contract();
            judge(
                submission,
                Contract {
                    goal: &sent.content().envelope().task().goal,
                    terms,
                    schema: schema.as_deref(),
                    limits,
                },
            )
        })
        .await
    }

    pub async fn output_schema(
        &self,
        envelope: &Envelope,
        namespace_state: &Arc<NamespaceState>,
    ) -> Result<Option<Arc<Schema>>> {
        match envelope.return_contract().output_schema_json.as_str() {
            "" => Ok(None),
            text => {
                self.schema(text, SCHEMA_PATH, Direction::Output, namespace_state).await.map(Some)
            }
        }
    }

    /// `path` names the field that `text` came from.
    pub async fn schema(
        &self,
        text: &str,
        path: &str,
        direction: Direction,
        namespace_state: &Arc<NamespaceState>,
    ) -> Result<Arc<Schema>> {
        let compile = async {
            let (text, path, namespace_state) =
                (text.to_owned(), path.to_owned(), namespace_state.clone());
            self.apart(text.len(), move |limits| {
                let library = |name: &str| {
                    namespace_state
                        .schema(name)
                        .map(|named| named.schema_json.clone())
                        .map_err(|error| error.to_string())
                };
                Schema::compile(&text, &path, direction, &library, limits).map(Arc::new)
            })
            .await
        };
        // Named schemas never change, so in one namespace a text always means the same.
        let mut key = audit::hash(text.as_bytes());
        key.push(direction as u8);
        key.extend(namespace_state.settings.name.bytes());
        self.schemas.get_or_insert_async(&key, compile).await
    }

    /// Runs a check of so many bytes where it delays no other call.
    pub async fn run<T: Send + 'static>(
        &self,
        bytes: usize,
        check: impl FnOnce(&Limits) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if bytes <= INLINE_BYTES { check(&self.limits) } else { self.apart(bytes, check).await }
    }

    /// Runs a check on a thread of its own, whatever its size.
    pub async fn apart<T: Send + 'static>(
        &self,
        bytes: usize,
        check: impl FnOnce(&Limits) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.has_threads {
            return check(&self.limits);
        }
        let slots = u32::try_from(1 + bytes / BYTES_PER_SLOT).unwrap_or(SLOTS).min(SLOTS);
        let slots = self.slots.clone().acquire_many_owned(slots).await.map_err(Error::internal)?;
        let limits = self.limits.clone();
        let checked = tokio::task::spawn_blocking(move || (check(&limits), slots).0);
        checked.await.map_err(Error::internal)?
    }
}

/// A schema that may be slow makes any input count as large.
fn weight(bytes: usize, schema: Option<&Schema>) -> usize {
    if schema.is_none_or(Schema::is_light) { bytes } else { bytes.max(INLINE_BYTES + 1) }
}

impl Checker {
    /// Starts the checks of a request that has a request id.
    pub fn checks(&self, request_id: &str) -> Checks<'_> {
        let mut checks = Checks::new(&self.limits);
        checks.key("request_id", request_id);
        checks
    }

    pub fn note(&self, note: String) -> Result<String> {
        let mut checks = Checks::new(&self.limits);
        checks.note("note", &note);
        checks.finish().map(|()| note)
    }

    /// The caller's namespace, with any named schema that another replica has only just stored.
    pub async fn namespace_for(
        &self,
        caller: &Caller,
        envelope: &Envelope,
    ) -> Result<Arc<NamespaceState>> {
        let namespace_state = self.registry.namespace(caller)?;
        let may_be_behind = envelope.return_contract().output_schema_json.contains('@');
        if may_be_behind && self.output_schema(envelope, &namespace_state).await.is_err() {
            self.registry.catch_up().await?;
            return self.registry.namespace(caller);
        }
        Ok(namespace_state)
    }

    /// The review of a draft, if the handoff's contract names a reviewer. `sent` is its first event.
    pub async fn review_of(
        &self,
        sent: Arc<HandoffEvent>,
        draft: &ResultPacket,
    ) -> Result<Option<Box<NewHandoff>>> {
        if sent.content().envelope().return_contract().reviewer.is_none() {
            return Ok(None);
        }
        let (id, draft) = (self.entropy.new_id(), draft.clone());
        let prepared = self.run(prost::Message::encoded_len(&draft), move |limits| {
            let origin = Origin::Review { parent_id: sent.handoff_id.clone() };
            let envelope = review::envelope(sent.content().envelope(), &draft, limits);
            Ok(envelope.map(|envelope| {
                // They are the files of the work and its draft, which are vouched for with those.
                let files = References::default().envelope(&envelope).digests();
                Box::new(NewHandoff {
                    files,
                    ..NewHandoff::new(id, ValidSend::trusted(envelope), origin)
                })
            }))
        });
        prepared.await
    }

    pub async fn checkpoint(&self, text: String) -> Result<String> {
        let checked = self.run(text.len(), move |limits| {
            let mut checks = Checks::new(limits);
            checks.checkpoint(&text);
            checks.finish().map(|()| text)
        });
        checked.await
    }
}

//! Exporting the logs, and erasing their content.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{StreamExt, future::try_join_all, stream::BoxStream};
use tokio::{sync::mpsc, time::Instant};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    admission::Admission,
    engine::EngineHandle,
    handler::serves,
    health::Health,
    log::PAGE_BYTES,
    records::Records,
    registry::LiveRegistry,
    requests::{handoff_id, stopping},
    waits::Waits,
};
use crate::{
    contract::{
        envelope::{Checks, check_labels},
        error::{Error, Result},
        limits::Limits,
        proto::v1::{audit_entry::Entry, *},
    },
    domain::{
        audit::{self, Sealed, Tally},
        auth::{Caller, Keyring},
        lifecycle::{Action, Command},
        stored::Record,
    },
    service::files::Files,
    storage::{Filter, Store, Tag},
};

/// How long an erasure waits for readers to let go of the old content.
const SCRUB_WAIT: Duration = Duration::from_secs(2);

struct Export {
    auditing: Arc<Auditing>,
    caller: Arc<Caller>,
    out: mpsc::Sender<Result<ExportAuditResponse>>,
    tally: Tally,
}

pub struct Auditing {
    pub(super) admission: Arc<Admission>,
    pub(super) engine: Arc<EngineHandle>,
    pub(super) files: Arc<Files>,
    pub(super) health: Arc<Health>,
    pub(super) keyring: Arc<Keyring>,
    pub(super) limits: Arc<Limits>,
    pub(super) records: Arc<Records>,
    pub(super) registry: Arc<LiveRegistry>,
    pub(super) store: Arc<Store>,
    pub(super) waits: Arc<Waits>,
}

serves!(auditing: list_public_keys, export_audit, erase_handoffs);

impl Auditing {
    pub async fn list_public_keys(
        &self,
        caller: &Arc<Caller>,
        _: ListPublicKeysRequest,
    ) -> Result<ListPublicKeysResponse> {
        self.registry.catch_up().await?;
        caller.require_administrator()?;
        let registry = self.registry.current();
        let keys = registry
            .keys
            .iter()
            .map(|(id, key)| PublicKey { id: id.clone(), ed25519: key.public_key.clone() });
        Ok(ListPublicKeysResponse { keys: keys.collect() })
    }

    pub async fn export_audit(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: ExportAuditRequest,
    ) -> Result<BoxStream<'static, Result<ExportAuditResponse>>> {
        caller.require_administrator()?;
        let top = match request.handoff_id.as_str() {
            "" => None,
            id => Some(self.records.visible(caller, &handoff_id("handoff_id", id)?).await?),
        };
        let permits = (
            self.admission.begin_wait(caller)?,
            self.admission.hold(
                caller,
                2 * self.limits.max_message_bytes.min(self.limits.max_bytes_held / 2),
            )?,
        );
        let (out, entries) = mpsc::channel(1);
        let mut export =
            Export { auditing: self.clone(), caller: caller.clone(), out, tally: Tally::new() };
        tokio::spawn(async move {
            let _permits = permits;
            if let Err(error) = export.run(top).await {
                _ = export.out.send(Err(error)).await;
            }
        });
        Ok(ReceiverStream::new(entries).boxed())
    }

    pub async fn erase_handoffs(
        &self,
        caller: &Arc<Caller>,
        request: EraseHandoffsRequest,
    ) -> Result<EraseHandoffsResponse> {
        caller.require_administrator()?;
        let mut checks = Checks::new(&self.limits);
        check_labels("labels", &request.labels, &mut checks);
        checks.require(
            request.handoff_id.is_empty() != request.labels.is_empty(),
            "handoff_id",
            "give either an id or labels",
        );
        checks.finish()?;
        let mut response = EraseHandoffsResponse::default();
        if request.labels.is_empty() {
            let record = self
                .records
                .visible(caller, &handoff_id("handoff_id", &request.handoff_id)?)
                .await?;
            if !record.is_final() {
                return Err(Error::new(
                    ErrorReason::WrongState,
                    "the handoff has not ended: cancel it before it is erased",
                ));
            }
            self.erase_with_copies(caller, vec![Record::clone(&record)], &mut response).await?;
        } else {
            let mut filter = Filter::tagged(
                &caller.namespace,
                request.labels.iter().map(|(key, value)| Tag::Label(key, value)),
            );
            while let Some(records) = self.records.next_page(&mut filter).await? {
                self.erase_with_copies(caller, records, &mut response).await?;
            }
        }
        let until = Instant::now() + SCRUB_WAIT;
        while !response.has_copy_left && !self.health.scrub(&self.store).await? {
            response.has_copy_left = Instant::now() >= until;
            tokio::time::sleep(SCRUB_WAIT / 10).await;
        }
        response.has_copy_left |= self.files.sweep().await.is_err();
        Ok(response)
    }

    /// Children, reviews and redrives hold copies of a handoff's content. While any of them is live,
    /// all stay: it may need their finished work, and a later erasure must still find it by its labels.
    async fn erase_with_copies(
        &self,
        caller: &Arc<Caller>,
        records: Vec<Record>,
        counts: &mut EraseHandoffsResponse,
    ) -> Result<()> {
        let (mut is_kept, mut ids) = (BTreeMap::new(), Vec::new());
        for record in records {
            let (mut left, mut found, mut has_live) = (vec![record], Vec::new(), false);
            while let Some(record) = left.pop() {
                if let Some(is_kept) = is_kept.get(record.id()) {
                    has_live |= is_kept;
                    continue;
                }
                is_kept.insert(record.id().to_owned(), false);
                found.push((record.id().to_owned(), record.handoff().is_erased));
                has_live |= !record.is_final();
                counts.still_live += u32::from(!record.is_final());
                left.extend(self.copies_of(&record).await?);
            }
            for (id, is_erased) in found {
                is_kept.insert(id.clone(), has_live);
                ids.extend((!has_live && !is_erased).then_some(id));
            }
        }
        // The handoffs that were asked for are erased last, so that a repeat after a crash finds their copies.
        while !ids.is_empty() {
            let last = ids.iter().rev().take(128).cloned().collect();
            let count = self.store.reader().await?.removable_at_once(last).await?;
            let chunk = ids.split_off(ids.len() - count);
            let erase = |id: &String| {
                self.engine.carry_out(Command {
                    caller: caller.clone(),
                    ..Command::by_system(id.clone(), Action::Erase)
                })
            };
            counts.erased += try_join_all(chunk.iter().rev().map(erase))
                .await?
                .iter()
                .filter(|outcome| outcome.sequence.is_some())
                .count() as u32;
        }
        Ok(())
    }

    async fn copies_of(&self, record: &Record) -> Result<Vec<Record>> {
        let handoff = record.handoff();
        let redrives =
            [&handoff.redrive_of, &handoff.redriven_as].into_iter().filter(|id| !id.is_empty());
        let mut copies = self.store.reader().await?.records(redrives.cloned().collect()).await?;
        let mut children = Filter::tagged(&record.namespace, [Tag::Parent(record.id())]);
        while record.family().has_children
            && let Some(page) = self.records.next_page(&mut children).await?
        {
            copies.extend(page);
        }
        Ok(copies)
    }
}

impl Export {
    async fn run(&mut self, top: Option<Arc<Record>>) -> Result<()> {
        let (auditing, caller) = (self.auditing.clone(), self.caller.clone());
        for key in auditing.list_public_keys(&caller, ListPublicKeysRequest {}).await?.keys {
            self.put(Entry::Key(key)).await?;
        }
        if let Some(top) = top {
            let mut parents = vec![top.id().to_owned()];
            self.handoff(top).await?;
            while let Some(id) = parents.pop() {
                let mut children = Filter::tagged(&caller.namespace, [Tag::Parent(&id)]);
                while let Some(records) = auditing.records.next_page(&mut children).await? {
                    for record in records {
                        parents
                            .extend(record.family().has_children.then(|| record.id().to_owned()));
                        self.handoff(Arc::new(record)).await?;
                    }
                }
            }
        } else {
            let log_id = audit::namespace_log(&caller.namespace);
            let last = auditing.store.reader().await?.last_event(&log_id).await?;
            if let Some(last) = last {
                let first = self.page(&log_id, 0).await?;
                let (last_sequence, hash) = (last.open()?.sequence, audit::hash(&last.link));
                self.log(LogHead { log_id, last_sequence, hash }, first, None).await?;
            }
            let mut all = Filter::tagged(&caller.namespace, []);
            while let Some(records) = auditing.records.next_page(&mut all).await? {
                for record in records {
                    self.handoff(Arc::new(record)).await?;
                }
            }
        }
        self.put(Entry::Seal(auditing.keyring.active().sign(&self.tally.statement()))).await
    }

    /// Leaves out a log that retention has removed since its record was read.
    async fn handoff(&mut self, mut record: Arc<Record>) -> Result<()> {
        let mut first = self.page(record.id(), 0).await?;
        // The first event has content until an erasure.
        if first.first().is_none_or(|sent| sent.content.is_none()) {
            let Some(now) = self.reread(record.id()).await? else { return Ok(()) };
            (first, record) = (self.page(now.id(), 0).await?, Arc::new(now));
            if first.is_empty() && self.reread(record.id()).await?.is_none() {
                return Ok(());
            }
        }
        self.log(record.log_head(), first, Some(&record)).await
    }

    async fn page(&self, log_id: &str, after: u32) -> Result<Vec<Sealed>> {
        Ok(self.auditing.store.reader().await?.events_after(log_id, after, PAGE_BYTES).await?)
    }

    async fn reread(&self, id: &str) -> Result<Option<Record>> {
        Ok(self.auditing.store.reader().await?.records(vec![id.to_owned()]).await?.pop())
    }

    /// Whatever the database holds goes out as it is: judging it is the verifier's job.
    async fn log(
        &mut self,
        head: LogHead,
        mut page: Vec<Sealed>,
        record: Option<&Record>,
    ) -> Result<()> {
        self.put(Entry::Log(head.clone())).await?;
        let mut sent = 0;
        while !page.is_empty() {
            for sealed in page.into_iter().take((head.last_sequence - sent) as usize) {
                self.put(Entry::Event(sealed.into())).await?;
                sent += 1;
            }
            if sent == head.last_sequence {
                break;
            }
            page = self.page(&head.log_id, sent).await?;
            let Some(was_erased) = record.map(|record| record.handoff().is_erased) else {
                continue;
            };
            if self
                .reread(&head.log_id)
                .await?
                .is_none_or(|now| now.handoff().is_erased != was_erased)
            {
                let cause = format!(
                    "the log {} was removed or erased during its export: export again",
                    head.log_id
                );
                return Err(Error::new(ErrorReason::WrongState, cause));
            }
        }
        Ok(())
    }

    async fn put(&mut self, entry: Entry) -> Result<()> {
        let entry = AuditEntry { entry: Some(entry) };
        self.tally.add(&entry);
        tokio::select! {
            biased;
            interrupted = self.auditing.waits.interruption(&self.caller) => interrupted.and(Err(stopping())),
            sent = self.out.send(Ok(ExportAuditResponse { entry: Some(entry) })) => sent.map_err(|_| stopping()),
        }
    }
}

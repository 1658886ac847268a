//! Follows a handoff and its descendants in one stream. A root's own events are in its log, and those
//! of its descendants are numbered apart, so a cursor is a count of each.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use futures_util::{StreamExt, stream, stream::BoxStream};
use tokio::time::Instant;

use super::Queries;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{ErrorReason, StreamTreeRequest, StreamTreeResponse, View},
    },
    domain::{auth::Caller, stored::Record},
    service::{
        handler::serves,
        paging::RECORDS_PER_READ,
        pool::Permit,
        requests::{handoff_id, stopping},
        views::{event_in, for_watcher},
        watchers::Watch,
    },
    storage::TreeEvent,
};

/// What a full page of entries takes.
const PAGE_BYTES: usize = 2 * RECORDS_PER_READ * 200;

#[derive(Clone, Copy, Default)]
struct Cursor {
    root_sequence: u32,
    number: i64,
}

/// An event that is yet to be sent. Its content is read only then.
struct Entry {
    cursor: Cursor,
    handoff_id: String,
    sequence: u32,
    parent_id: String,
    is_erased: bool,
}

struct Following {
    queries: Arc<Queries>,
    caller: Arc<Caller>,
    view: View,
    top_id: String,
    watch: Watch,
    /// How far the logs have been read.
    read: Cursor,
    page: VecDeque<Entry>,
    progress: Progress,
    held: Permit,
    _wait: Permit,
}

/// What is left beyond the page.
#[derive(PartialEq)]
enum Progress {
    Behind,
    CaughtUp,
    Ended,
}

serves!(queries: stream_tree);

impl Queries {
    pub async fn stream_tree(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: StreamTreeRequest,
    ) -> Result<BoxStream<'static, Result<StreamTreeResponse>>> {
        let _wait = self.admission.begin_wait(caller)?;
        let top =
            self.records.visible(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        let following = Following {
            queries: self.clone(),
            caller: caller.clone(),
            view: request.view(),
            top_id: top.id().to_owned(),
            watch: self.trees.subscribe(top.root_id()),
            read: self.cursor_in(&top, &request.after_cursor).await?,
            page: VecDeque::new(),
            progress: Progress::Behind,
            held: self.admission.hold(caller, 0)?,
            _wait,
        };
        let next = |mut following: Following| async {
            Ok(following.next().await?.map(|response| (response, following)))
        };
        Ok(stream::try_unfold(following, next).boxed())
    }

    /// A cursor that is ahead of the tree would skip events in silence.
    async fn cursor_in(&self, top: &Record, text: &str) -> Result<Cursor> {
        if text.is_empty() {
            return Ok(Cursor::default());
        }
        let refusal = || Error::invalid("after_cursor", "is not from this stream");
        let counts = text
            .split_once('.')
            .and_then(|(own, rest)| own.parse().ok().zip(rest.parse::<u32>().ok()));
        let (root_sequence, number) =
            counts.map(|(own, rest)| (own, i64::from(rest))).ok_or_else(refusal)?;
        let is_known = number == 0
            || !self
                .store
                .reader()
                .await?
                .tree_events(top.root_id(), number - 1, 1)
                .await?
                .is_empty();
        (is_known && root_sequence <= top.handoff().last_sequence)
            .then_some(Cursor { root_sequence, number })
            .ok_or_else(refusal)
    }
}

impl Cursor {
    fn text(self) -> String {
        format!("{}.{}", self.root_sequence, self.number)
    }
}

impl Following {
    async fn next(&mut self) -> Result<Option<StreamTreeResponse>> {
        let queries = self.queries.clone();
        let keepalive_at = Instant::now() + *queries.limits.stream_keepalive;
        loop {
            if queries.draining.is_cancelled() {
                return Err(stopping());
            }
            queries.registry.check_standing(&self.caller)?;
            if let Some(entry) = self.page.pop_front() {
                match self.response(entry).await? {
                    None => continue,
                    response => return Ok(response),
                }
            }
            self.held.resize(0)?;
            if self.progress == Progress::Ended {
                return Ok(None);
            }
            let left = keepalive_at.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(Some(StreamTreeResponse {
                    cursor: self.read.text(),
                    ..Default::default()
                }));
            }
            if self.progress == Progress::Behind
                || queries.waits.at_most(&self.caller, left, self.watch.nudged()).await?.is_some()
            {
                self.read_page().await?;
            }
        }
    }

    async fn response(&self, entry: Entry) -> Result<Option<StreamTreeResponse>> {
        let event = self.queries.events.event_at(&entry.handoff_id, entry.sequence).await?;
        // What follows the end, such as a dismissal, is no part of the handoff's progress.
        if event.previous_state().is_final() {
            return Ok(None);
        }
        let mut event = event_in(self.view, &event);
        // Another replica may have erased what this one still remembers.
        event.content.take_if(|_| entry.is_erased);
        if let Some(watching) = &self.caller.watching {
            let mut result = None;
            // A draft that is taken or approved ends its handoff in an event that does not hold it.
            if event.state().is_final() && entry.handoff_id == self.top_id {
                let top = self.queries.records.record(&self.top_id).await?;
                result = self.queries.views.status(&top, View::Unspecified).await?.result;
            }
            event = for_watcher(event, result.map(|it| *it), watching.shows_notes);
        }
        Ok(Some(StreamTreeResponse {
            event: Some(event),
            cursor: entry.cursor.text(),
            parent_id: entry.parent_id,
        }))
    }

    /// The top is read first. So whatever came before one of its events, or before its end, is found.
    async fn read_page(&mut self) -> Result<()> {
        let queries = self.queries.clone();
        let _turn = queries.admission.turn_to_read(&self.caller).await?;
        self.held.resize(PAGE_BYTES)?;
        let top = queries.records.visible(&self.caller, &self.top_id).await?;
        let events = queries
            .store
            .reader()
            .await?
            .tree_events(top.root_id(), self.read.number, RECORDS_PER_READ)
            .await?;
        let (members, is_last) =
            (self.members(&top, &events).await?, events.len() < RECORDS_PER_READ);
        self.progress = Progress::Behind;
        for event in events {
            if !self.add_own(&top, event.root_sequence) {
                return Ok(());
            }
            self.read.number = event.number;
            let entry =
                members.get(&event.handoff_id).map(|member| self.entry(member, event.sequence));
            self.page.extend(entry);
        }
        if is_last && self.add_own(&top, top.handoff().last_sequence) {
            let is_live =
                !top.is_final() || top.handoff().live_children + top.family().live_descendants > 0;
            self.progress = if is_live { Progress::CaughtUp } else { Progress::Ended };
        }
        Ok(())
    }

    /// Adds a root's own events up to `sequence`. Says whether the page had room for all.
    fn add_own(&mut self, top: &Record, sequence: u32) -> bool {
        while top.parent_id().is_none() && self.read.root_sequence < sequence {
            if self.page.len() >= RECORDS_PER_READ {
                return false;
            }
            self.read.root_sequence += 1;
            self.page.push_back(self.entry(top, self.read.root_sequence));
        }
        true
    }

    fn entry(&self, record: &Record, sequence: u32) -> Entry {
        Entry {
            cursor: self.read,
            handoff_id: record.id().to_owned(),
            sequence,
            parent_id: record.handoff().parent_id.clone(),
            is_erased: record.handoff().is_erased,
        }
    }

    /// The handoffs of these events that are under the top, and that the caller may read.
    async fn members(
        &self,
        top: &Record,
        events: &[TreeEvent],
    ) -> Result<BTreeMap<String, Record>> {
        let ids: BTreeSet<_> = events.iter().map(|event| event.handoff_id.clone()).collect();
        let records = self.queries.store.reader().await?.records(ids.into_iter().collect()).await?;
        let is_under = |record: &Record| {
            record.id() == top.id() || record.family().ancestors.contains(&self.top_id)
        };
        let mut members = BTreeMap::new();
        for record in records.into_iter().filter(is_under) {
            match self.queries.records.require_reading(&self.caller, &record).await {
                Ok(()) => _ = members.insert(record.id().to_owned(), record),
                Err(error) if error.reason() == ErrorReason::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(members)
    }
}

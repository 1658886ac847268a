//! Replays a handoff's events and follows new ones. The stream is pulled by its reader, and reads
//! from the log by sequence number, so it has no gap, no repeat and no buffer that can grow.

use std::{collections::VecDeque, sync::Arc};

use futures_util::stream::{self, BoxStream, StreamExt};

use prost::Message;

use super::Queries;
use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::{HandoffEvent, StreamProgressRequest, StreamProgressResponse, View},
    },
    domain::{auth::Caller, stored::Record},
    service::{
        handler::serves,
        pool::Permit,
        requests::{handoff_id, stopping},
        views::event_in,
        watchers::Watch,
    },
};

struct Cursor {
    queries: Arc<Queries>,
    caller: Arc<Caller>,
    view: View,
    watch: Watch,
    record: Arc<Record>,
    seen: u32,
    page: VecDeque<Arc<HandoffEvent>>,
    /// Counts the record and the page.
    held: Permit,
    _wait: Permit,
}

serves!(queries: stream_progress);

impl Queries {
    pub async fn stream_progress(
        self: &Arc<Self>,
        caller: &Arc<Caller>,
        request: StreamProgressRequest,
    ) -> Result<BoxStream<'static, Result<StreamProgressResponse>>> {
        let _wait = self.admission.begin_wait(caller)?;
        let (watch, record) =
            self.records.follow(caller, &handoff_id("handoff_id", &request.handoff_id)?).await?;
        let (seen, last) = (request.after_sequence, record.handoff().last_sequence);
        if seen > last {
            return Err(Error::invalid(
                "after_sequence",
                format!("is past the handoff's last event, {last}"),
            ));
        }
        let held = self.admission.hold(caller, record.encoded_len())?;
        let (queries, caller) = (self.clone(), caller.clone());
        let cursor = Cursor {
            queries,
            caller,
            view: request.view(),
            watch,
            record,
            seen,
            page: VecDeque::new(),
            held,
            _wait,
        };
        let next = |mut cursor: Cursor| async {
            Ok(cursor.next().await?.map(|response| (response, cursor)))
        };
        Ok(stream::try_unfold(cursor, next).boxed())
    }
}

impl Cursor {
    async fn next(&mut self) -> Result<Option<StreamProgressResponse>> {
        let (queries, caller) = (&self.queries, &self.caller);
        if self.page.is_empty() && self.seen >= self.record.handoff().last_sequence {
            if self.record.is_final() {
                return Ok(None);
            }
            let idle = *queries.limits.stream_keepalive;
            if let Some(later) =
                queries.waits.at_most(caller, idle, self.watch.after(&self.record)).await?
            {
                self.record = later;
            } else if !queries.draining.is_cancelled() {
                return Ok(Some(StreamProgressResponse { event: None }));
            }
        }
        if queries.draining.is_cancelled() {
            return Err(stopping());
        }
        queries.registry.check_standing(caller)?;
        queries.records.require_reading(caller, &self.record).await?;
        if self.page.is_empty() {
            self.page = queries.events.events_after(&self.record, self.seen).await?.into();
        }
        // What follows the end, such as a dismissal, is no part of the handoff's progress.
        let Some(event) = self.page.pop_front().filter(|event| !event.previous_state().is_final())
        else {
            return Ok(None);
        };
        self.seen = event.sequence;
        let kept = self
            .page
            .iter()
            .map(|event| event.encoded_len() + size_of::<HandoffEvent>())
            .sum::<usize>();
        // With no room, the rest of the page is read again when it is wanted.
        if self.held.resize(self.record.encoded_len() + kept).is_err() {
            self.page = VecDeque::new();
        }
        let mut event = event_in(self.view, &event);
        // Another replica may have erased what this one still remembers.
        event.content.take_if(|_| self.record.handoff().is_erased);
        Ok(Some(StreamProgressResponse { event: Some(event) }))
    }
}

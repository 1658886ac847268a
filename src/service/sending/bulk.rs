//! Cancels, redrives or dismisses the handoffs that a filter finds, a slice for each call.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};
use uuid::Uuid;

use super::Sending;
use crate::{
    contract::{
        envelope::{self, Checks},
        error::Result,
        packet,
        proto::{Word, time::duration_ms, v1::*},
        text::clip,
    },
    domain::{auth::Caller, stored::Record},
    service::{
        handler::serves,
        paging::{Page, RECORDS_PER_READ},
        requests::handoff_id,
    },
    storage::{Filter, Tag},
};

/// A redrive holds its whole envelope in memory.
const AT_ONCE: usize = 16;
/// A slice at a rate takes about this long, or else the time of one handoff.
const SLICE_TIME: Duration = Duration::from_secs(1);
const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_micros(100)..=Duration::from_secs(10);

serves!(sending: change_handoffs);

impl Sending {
    pub async fn change_handoffs(
        &self,
        caller: &Arc<Caller>,
        mut request: ChangeHandoffsRequest,
    ) -> Result<ChangeHandoffsResponse> {
        caller.require_own_token()?;
        if request.action() == BulkAction::Dismiss {
            caller.require_administrator()?;
        }
        let mut wanted = request.filter.take().unwrap_or_default();
        let interval = check(&request, &wanted, Checks::new(&self.limits))?;
        if !wanted.parent_id.is_empty() {
            wanted.parent_id = handoff_id("filter.parent_id", &wanted.parent_id)?;
        }
        let mut filter = self.records.filter(caller, &wanted, caller.has(Right::Observe)).await?;
        if !narrow(&mut filter, &request) {
            return Ok(ChangeHandoffsResponse {
                first_page_token: token_before(None),
                ..Default::default()
            });
        }

        let size = match interval.filter(|_| request.confirm) {
            Some(interval) => {
                (SLICE_TIME.div_duration_f64(interval) as usize).clamp(1, RECORDS_PER_READ)
            }
            None => RECORDS_PER_READ,
        };
        // The tokens are ids, so they must come from what the caller may see.
        let mut records = Vec::new();
        while records.len() < size
            && let Some(found) = self.records.next_page(&mut filter).await?
        {
            records.extend(
                found.into_iter().filter(|record| caller.require_sight(record, None).is_ok()),
            );
        }
        records.truncate(size);
        let mut response = ChangeHandoffsResponse {
            first_page_token: token_before(records.first().map(Record::id)),
            next_page_token: records
                .get(size - 1)
                .map(|last| last.id().to_owned())
                .unwrap_or_default(),
            ..Default::default()
        };
        let mut page = Page::<Handoff>::new(u32::MAX, &self.limits);
        for record in records {
            if self.is_target(caller, &request, &filter, &record).await? {
                page.extend(record.handoff);
            }
        }
        let (targets, cut_at) = page.finish(|handoff| &handoff.id);
        if !cut_at.is_empty() {
            response.next_page_token = cut_at;
        }
        if !request.confirm {
            return Ok(ChangeHandoffsResponse { handoffs: targets, ..response });
        }
        // It is logged first, since the caller may hang up at any point.
        if !targets.is_empty() {
            self.log_slice(caller, &request, &wanted, targets.len()).await?;
        }
        Box::pin(self.change_all(
            caller,
            &request,
            targets,
            interval.unwrap_or_default(),
            &mut response,
        ))
        .await?;

        Ok(response)
    }

    async fn is_target(
        &self,
        caller: &Caller,
        request: &ChangeHandoffsRequest,
        filter: &Filter<'_>,
        record: &Record,
    ) -> Result<bool> {
        if !self.can_change(caller, request, record).await? {
            return Ok(false);
        }
        if request.action() == BulkAction::Dismiss || record.parent_id().is_none() {
            return Ok(true);
        }
        if request.action() == BulkAction::Redrive {
            // An ancestor's redrive decides for itself which of its descendants run again.
            let ancestors =
                self.store.reader().await?.records(record.family().ancestors.clone()).await?;
            if ancestors.iter().any(|ancestor| !ancestor.handoff().redriven_as.is_empty()) {
                return Ok(false);
            }
        }
        let in_range = |id: &&String| **id >= filter.since && id.as_str() < record.id();
        let ancestors = record.family().ancestors.iter().filter(in_range).cloned().collect();
        let found = self.store.reader().await?.matching(filter, ancestors, usize::MAX).await?;
        for ancestor in found {
            if self.can_change(caller, request, &ancestor).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn can_change(
        &self,
        caller: &Caller,
        request: &ChangeHandoffsRequest,
        record: &Record,
    ) -> Result<bool> {
        let Handoff { redriven_as, is_review, is_erased, .. } = record.handoff();
        if request.action() == BulkAction::Redrive {
            let is_closed = record.is_dismissed()
                && !request.redrive.as_ref().is_some_and(|it| it.include_dismissed);
            if is_closed || !redriven_as.is_empty() || *is_review || *is_erased {
                return Ok(false);
            }
        }
        let guardian =
            if caller.is_administrator() { None } else { self.records.parent_of(record).await? };
        Ok(caller.require_sender(record, guardian.as_deref()).is_ok())
    }

    /// A handoff that meets a passing fault, such as a full backlog, is left for the next slice.
    async fn change_all(
        &self,
        caller: &Arc<Caller>,
        request: &ChangeHandoffsRequest,
        targets: Vec<Handoff>,
        interval: Duration,
        response: &mut ChangeHandoffsResponse,
    ) -> Result<()> {
        let _permit = self.admission.begin_wait(caller)?;
        let (started, count) = (Instant::now(), targets.len() as u32);
        let changes =
            stream::iter(targets.into_iter().zip(0..)).map(|(handoff, turn)| async move {
                sleep_until(started + interval * turn).await;
                (self.change_one(caller, request, handoff.id.clone()).await, handoff)
            });
        let mut passing = None;
        for (outcome, handoff) in changes.buffered(AT_ONCE).collect::<Vec<_>>().await {
            match outcome {
                Ok(()) => response.handoffs.push(handoff),
                Err(error) if error.retry_after().is_some() => {
                    _ = passing.get_or_insert((error, handoff.id))
                }
                // The next slice would meet it again.
                Err(_) if passing.is_some() => {}
                Err(error) => {
                    _ = response
                        .refusals
                        .insert(handoff.id, clip(&error.for_caller().to_string(), 256))
                }
            }
        }
        match passing {
            Some((error, _)) if response.handoffs.is_empty() && response.refusals.is_empty() => {
                return Err(error);
            }
            Some((_, id)) => response.next_page_token = token_before(Some(&id)),
            None => {}
        }
        self.waits
            .at_most(caller, interval * count, sleep_until(started + interval * count))
            .await
            .map(drop)
    }

    async fn change_one(
        &self,
        caller: &Arc<Caller>,
        request: &ChangeHandoffsRequest,
        handoff_id: String,
    ) -> Result<()> {
        let note = request.note.clone();
        match request.action() {
            BulkAction::Redrive => {
                let request = RedriveHandoffRequest {
                    handoff_id,
                    ..request.redrive.clone().unwrap_or_default()
                };
                Box::pin(self.redrive_handoff(caller, request)).await.map(drop)
            }
            BulkAction::Dismiss => self
                .dismiss_handoff(
                    caller,
                    DismissHandoffRequest { handoff_id, note, ..Default::default() },
                )
                .await
                .map(drop),
            _ => self
                .cancel_handoff(
                    caller,
                    CancelHandoffRequest { handoff_id, note, ..Default::default() },
                )
                .await
                .map(drop),
        }
    }

    /// The log is never erased, so it names the filter's fields and none of their values.
    async fn log_slice(
        &self,
        caller: &Caller,
        request: &ChangeHandoffsRequest,
        wanted: &ListHandoffsRequest,
        count: usize,
    ) -> Result<()> {
        let conditions = packet::write_message(&conditions(wanted))?;
        let fields = Vec::from_iter(conditions.keys()).join(", ");
        let mut act =
            self.registry.own_act(caller, &request.action().word(), &count.to_string(), "")?;
        act.description += &format!(" in bulk, by {fields}");
        match self.registry.begin_act(&act).await? {
            Some(session) => self.registry.commit_act(session, caller, &act).await,
            None => Ok(()),
        }
    }
}

fn conditions(filter: &ListHandoffsRequest) -> ListHandoffsRequest {
    ListHandoffsRequest { page_size: 0, page_token: String::new(), ..filter.clone() }
}

/// Gives the time between two changes, if there is a rate.
fn check(
    request: &ChangeHandoffsRequest,
    filter: &ListHandoffsRequest,
    mut checks: Checks<'_>,
) -> Result<Option<Duration>> {
    let is_redrive = request.action() == BulkAction::Redrive;
    checks.require(request.action() != BulkAction::Unspecified, "action", "is required");
    checks.require(
        conditions(filter) != ListHandoffsRequest::default(),
        "filter",
        "needs a condition, such as a label or a state",
    );
    // A repeat could otherwise find the first call's redrives, once those had failed too.
    checks.require(
        !(is_redrive && request.confirm && filter.page_token.is_empty()),
        "filter.page_token",
        "is required for a redrive: give the first_page_token of a preview",
    );
    checks.note("note", &request.note);
    checks.require(!is_redrive || request.note.is_empty(), "note", "is not for a redrive");
    if let Some(redrive) = &request.redrive {
        let is_for_one = [&redrive.handoff_id, &redrive.request_id, &redrive.user_token]
            .iter()
            .any(|it| !it.is_empty());
        checks.require(is_redrive, "redrive", "is for a redrive only");
        checks.require(
            !is_for_one,
            "redrive",
            "a user token, an id or a request id is for one handoff, and not for many",
        );
        checks.period("redrive.timeout", redrive.timeout);
        redrive
            .route
            .iter()
            .for_each(|route| envelope::check_route("redrive.route", route, &mut checks));
    }
    let interval = request.rate.map(|Rate { count, period }| {
        let period = Duration::from_millis(period.map_or(0, duration_ms).max(0).unsigned_abs());
        period.checked_div(count).unwrap_or_default()
    });
    checks.require(
        interval.is_none_or(|it| INTERVALS.contains(&it)),
        "rate",
        "must be from 6 a minute to 10,000 a second",
    );
    checks.finish().map(|()| interval)
}

/// Narrows a filter to what the action applies to. Says whether that leaves anything.
fn narrow(filter: &mut Filter<'_>, request: &ChangeHandoffsRequest) -> bool {
    let wants_partial = request.action() == BulkAction::Redrive
        && filter.states.contains(&HandoffState::Partial.into());
    let applies = |state: &HandoffState| match request.action() {
        BulkAction::Cancel => !state.is_final(),
        _ => *state == HandoffState::Failed || (wants_partial && *state == HandoffState::Partial),
    };
    let states: BTreeSet<_> = (1..32)
        .filter_map(|number| HandoffState::try_from(number).ok())
        .filter(applies)
        .map(i32::from)
        .collect();
    filter.states = if filter.states.is_empty() { states } else { &filter.states & &states };
    let includes_dismissed =
        request.redrive.as_ref().is_some_and(|redrive| redrive.include_dismissed);
    if includes_dismissed && filter.tags.remove(&Tag::DeadLetter) {
        filter.states.remove(&HandoffState::Partial.into());
    }
    if request.action() != BulkAction::Cancel && !wants_partial && !includes_dismissed {
        filter.tags.insert(Tag::DeadLetter);
    }
    !filter.states.is_empty()
}

/// The page token of a page that starts with this handoff, or that is empty.
fn token_before(id: Option<&str>) -> String {
    let number =
        id.and_then(|id| Uuid::try_parse(id).ok()).map_or(0, |id| id.as_u128().saturating_add(1));
    Uuid::from_u128(number).to_string()
}

//! What a commit tells monitoring systems.

use std::{collections::HashMap, sync::Arc};

use super::{
    health::Health,
    telemetry::{Metrics, Tracer},
};
use crate::{
    contract::proto::{Word, v1::*},
    domain::lifecycle::WorkingSet,
};

pub struct Observer {
    pub(super) health: Arc<Health>,
    pub(super) metrics: Arc<Metrics>,
    pub(super) tracer: Option<Arc<Tracer>>,
}

impl Observer {
    pub fn observe<'a>(
        &self,
        working_set: &WorkingSet,
        events: impl Iterator<Item = &'a HandoffEvent>,
    ) {
        let mut entered = HashMap::new();
        for (before, record) in working_set.changes() {
            self.metrics.change(before, record);
            // Also where the caller of the erasure has hung up.
            if record.handoff().is_erased {
                self.health.expect_scrubbing();
            }
            if self.tracer.is_some() {
                entered.insert(
                    record.id(),
                    before
                        .map_or(record.handoff().create_time, |before| before.handoff().state_time),
                );
            }
        }
        for (event, record) in
            events.filter_map(|event| Some((event, working_set.get(&event.handoff_id)?)))
        {
            self.metrics.event(&record.namespace, event);
            let has_moved = event.state != event.previous_state && event.sequence > 1;
            let (handoff, trace_id) = (record.id(), record.handoff().trace().trace_id.as_str());
            if has_moved && event.state() == HandoffState::Failed {
                tracing::info!(
                    handoff,
                    trace_id,
                    namespace = record.namespace,
                    reason = event.reason().word(),
                    "a handoff failed"
                );
            }
            tracing::debug!(
                handoff,
                trace_id,
                sequence = event.sequence,
                reason = event.reason().word(),
                "event"
            );
            if let Some(tracer) = self.tracer.as_ref().filter(|_| has_moved) {
                tracer.event(record, event, entered.insert(handoff, event.time).flatten());
            }
        }
    }
}

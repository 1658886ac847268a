//! Lays a tree of handoffs out on one axis of time.

use super::page;
use crate::contract::proto::{
    time::timestamp_ms,
    v1::Handoff,
    wording::{period, sentence},
};

pub struct Timeline {
    pub lanes: Vec<Lane>,
    /// Labels for the start, the middle and the end of the axis.
    pub ticks: [String; 3],
}

/// Places are in percent of the axis.
pub struct Lane {
    pub handoff: Handoff,
    pub depth: usize,
    pub sent_at: f64,
    pub begun_at: f64,
    pub ended_at: f64,
}

impl Lane {
    /// What went wrong on the way, so that the tree shows where to look. Often nothing.
    pub fn trouble(&self) -> String {
        let (handoff, telemetry) = (&self.handoff, self.handoff.telemetry());
        let count = |count: u32, one: &str, many: &str| match count {
            0 => String::new(),
            1 => format!("1 {one}"),
            _ => format!("{count} {many}"),
        };

        let parts = [
            page::shortfall(handoff),
            count(telemetry.retry_count(), "retry", "retries"),
            count(telemetry.repairs, "repair", "repairs"),
            if telemetry.fell_back_from.is_empty() { String::new() } else { "fallback".into() },
        ];
        sentence(parts, ", ")
    }
}

impl Timeline {
    /// `tree` is oldest first. Each handoff comes to stand under its parent.
    pub fn new(mut tree: Vec<Handoff>, now_ms: i64) -> Self {
        let start_ms = tree
            .iter()
            .filter_map(|handoff| handoff.create_time)
            .map(timestamp_ms)
            .min()
            .unwrap_or(now_ms);
        let end_ms = tree
            .iter()
            .map(|handoff| handoff.end_time.map_or(now_ms, timestamp_ms))
            .max()
            .unwrap_or(now_ms);
        let span_ms = (end_ms - start_ms).max(1);
        // The last percent is room for a bar that would have no width.
        let place = |time: Option<_>| {
            ((time.map_or(now_ms, timestamp_ms) - start_ms) as f64 / span_ms as f64).clamp(0.0, 1.0)
                * 99.0
        };
        let ids: Vec<_> = tree.iter().map(|handoff| handoff.id.clone()).collect();
        let tops: Vec<_> =
            tree.extract_if(.., |handoff| !ids.contains(&handoff.parent_id)).collect();
        let mut pending: Vec<_> = tops.into_iter().rev().map(|top| (top, 0)).collect();
        let mut lanes = Vec::new();
        while let Some((handoff, depth)) = pending.pop() {
            let children: Vec<_> =
                tree.extract_if(.., |child| child.parent_id == handoff.id).collect();
            pending.extend(children.into_iter().rev().map(|child| (child, depth + 1)));
            let (sent_at, begun_at) =
                (place(handoff.create_time), place(handoff.start_time.or(handoff.end_time)));
            lanes.push(Lane {
                sent_at,
                begun_at,
                ended_at: place(handoff.end_time).max(begun_at + 1.0),
                depth,
                handoff,
            });
        }
        Self { lanes, ticks: ["0".into(), period(span_ms / 2), period(span_ms)] }
    }
}

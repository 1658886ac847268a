//! What a watch token shows. Each field is named, so that one which is added later stays hidden.

use crate::contract::proto::v1::{
    EventContent, EventReason, HandoffEvent, ResultPacket, TaskFailure,
};

/// `result` is given with the event that ends the top of the tree.
pub fn for_watcher(
    event: HandoffEvent,
    result: Option<ResultPacket>,
    shows_notes: bool,
) -> HandoffEvent {
    let is_progress = event.reason() == EventReason::Progress;
    let EventContent { note, fraction, chunk, text, starts_text, .. } =
        *event.content.filter(|_| is_progress).unwrap_or_default();
    let note = if shows_notes { note } else { String::new() };
    let result =
        result.map(|ResultPacket { status, output, summary, artifacts, failure, .. }| {
            // A failure's message may quote a command's log.
            let failure =
                failure.map(|failure| TaskFailure { code: failure.code, ..Default::default() });
            ResultPacket { status, output, summary, artifacts, failure, ..Default::default() }
        });
    let content = EventContent {
        note,
        fraction,
        chunk,
        text,
        starts_text,
        result: result.map(Box::new),
        ..Default::default()
    };
    HandoffEvent {
        handoff_id: event.handoff_id,
        sequence: event.sequence,
        time: event.time,
        previous_state: event.previous_state,
        state: event.state,
        reason: event.reason,
        attempt: event.attempt,
        agent: event.agent,
        content: Some(content).filter(|content| *content != EventContent::default()).map(Box::new),
        ..Default::default()
    }
}

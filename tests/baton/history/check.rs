//! Checks what clients saw against the promises on loss, ownership, contracts, authority, the log and paying twice. It knows only the contract.

use std::collections::{BTreeSet, HashMap};

use baton::v1::{result_packet::Output, *};
use prost::Message;
use serde_json::Value;

#[derive(Debug, Clone, Default)]
pub struct History {
    pub seen: Vec<Seen>,
    /// Every handoff's log once the faults have stopped, by id.
    pub stored: HashMap<String, Stored>,
    pub export_verifies: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Stored {
    pub key: String,
    pub parent: String,
    pub redrive_of: String,
    pub cost_micros: u64,
    /// The tools that it had when it was sent.
    pub tools: Vec<String>,
    pub max_tool_calls: u32,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub sequence: u32,
    pub reason: EventReason,
    pub is_final: bool,
    /// A lease is current after it.
    pub is_held: bool,
    /// The note, the output, the tool or the saved result in it.
    pub text: String,
}

#[derive(Debug, Clone)]
pub enum Seen {
    /// A send was acknowledged.
    Sent {
        id: String,
    },
    /// A holder is about to write `text`, or has been told that it was taken. `lease` is the last
    /// event that its delivery knew of.
    Wrote {
        id: String,
        lease: u32,
        text: String,
        is_acknowledged: bool,
    },
    Allowed {
        id: String,
    },
    Streamed {
        id: String,
        events: Vec<Event>,
    },
    Completed {
        id: String,
        output: String,
    },
    /// A holder asked for its saved result, and got this. If it is empty, the holder paid.
    Recalled {
        id: String,
        lease: u32,
        value: String,
    },
    /// A holder was told that a cost of one is counted, under a key that every run of it gives.
    Charged {
        id: String,
    },
}

/// The events in an export, by log. A stream stops at the first end, and these are whole.
pub fn logs(export: &[AuditEntry]) -> HashMap<String, Vec<HandoffEvent>> {
    let mut logs = HashMap::<_, Vec<_>>::new();
    for entry in export {
        if let Some(audit_entry::Entry::Event(sealed)) = &entry.entry {
            let content = SaltedContent::decode(sealed.content.as_slice()).unwrap().content;
            let event = HandoffEvent {
                content,
                ..EventLink::decode(sealed.link.as_slice()).unwrap().event.unwrap()
            };
            logs.entry(event.handoff_id.clone()).or_default().push(event);
        }
    }
    logs
}

/// The tools that an event gives its handoff, if it sets them.
pub fn tools_after(event: &HandoffEvent) -> Option<Vec<String>> {
    let content = event.content.as_ref()?;
    let policy = content
        .policy
        .as_ref()
        .or(content.envelope.as_ref().and_then(|sent| sent.policy.as_ref()))?;
    Some(policy.allowed_tools.clone().unwrap_or_default().values)
}

impl History {
    pub fn new(
        seen: Vec<Seen>,
        handoffs: Vec<Handoff>,
        logs: &HashMap<String, Vec<HandoffEvent>>,
        export_verifies: bool,
    ) -> Self {
        let read = |handoff: Handoff| {
            let events = logs.get(&handoff.id).map_or(&[][..], Vec::as_slice);
            let stored = Stored {
                events: events.iter().map(Event::from).collect(),
                cost_micros: crate::support::run_cost(&handoff),
                key: handoff.idempotency_key,
                redrive_of: handoff.redrive_of,
                parent: handoff.parent_id,
                tools: events.first().and_then(tools_after).unwrap_or_default(),
                max_tool_calls: handoff.budget.unwrap_or_default().max_tool_calls(),
            };
            (handoff.id, stored)
        };
        Self { seen, stored: handoffs.into_iter().map(read).collect(), export_verifies }
    }

    /// A handoff, and those that it is a redrive of.
    fn chain<'a>(&'a self, id: &str) -> impl Iterator<Item = (&'a String, &'a Stored)> + use<'a> {
        std::iter::successors(self.stored.get_key_value(id), |(_, later)| {
            self.stored.get_key_value(&later.redrive_of)
        })
    }
}

impl Stored {
    fn end(&self) -> Option<&Event> {
        self.events.iter().find(|event| event.is_final)
    }
}

impl From<&HandoffEvent> for Event {
    fn from(event: &HandoffEvent) -> Self {
        let content = event.content.clone().unwrap_or_default();
        let text = match content.result.and_then(|result| result.output) {
            Some(Output::OutputJson(text) | Output::OutputText(text)) => text,
            None if event.reason() == EventReason::ResultSaved => content.saved_value_json,
            None => content.tool_call.map_or(content.note, |call| call.tool),
        };
        Self {
            sequence: event.sequence,
            reason: event.reason(),
            is_final: event.state().is_final(),
            is_held: matches!(event.state(), HandoffState::Offered | HandoffState::Working),
            text,
        }
    }
}

/// What is wrong, each with the kind of fault first.
pub fn check(history: &History) -> BTreeSet<String> {
    let mut faults = BTreeSet::new();
    let mut require =
        |holds: bool, kind: &str, id: &str| _ = !holds && faults.insert(format!("{kind}: {id}"));
    let (mut leases, mut allowed) = (HashMap::new(), HashMap::new());
    for seen in &history.seen {
        let (Seen::Sent { id }
        | Seen::Wrote { id, .. }
        | Seen::Allowed { id }
        | Seen::Recalled { id, .. }
        | Seen::Charged { id }
        | Seen::Streamed { id, .. }
        | Seen::Completed { id, .. }) = seen;
        let Some(Stored { events, .. }) = history.stored.get(id) else {
            require(false, "lost handoff", id);
            continue;
        };
        match seen {
            Seen::Sent { .. } => {}
            Seen::Recalled { lease, value, .. } => {
                let earlier = history.chain(id).skip(1).flat_map(|(_, before)| &before.events);
                let mut before =
                    events.iter().filter(|event| event.sequence < *lease).chain(earlier);
                let saved = before.find(|event| event.reason == EventReason::ResultSaved);
                require(saved.map_or("", |saved| &saved.text) == value, "paid twice", id);
            }
            Seen::Charged { .. } => require(history.stored[id].cost_micros > 0, "lost write", id),
            Seen::Wrote { lease, text, is_acknowledged, .. } => {
                leases.insert((id, text), *lease);
                let copies = events.iter().filter(|event| event.text == *text).count();
                require(copies > 0 || !is_acknowledged, "lost write", id);
                require(copies < 2, "repeated write", id);
            }
            Seen::Allowed { .. } => *allowed.entry(id).or_insert(0) += 1,
            Seen::Streamed { events: streamed, .. } => {
                // A stream ends before the mark of a redrive.
                let progress = events.iter().filter(|event| event.reason != EventReason::Redriven);
                require(streamed.iter().eq(progress), "gap in a stream", id)
            }
            Seen::Completed { output, .. } => {
                require(
                    events.last().is_some_and(|end| {
                        end.reason == EventReason::ResultAccepted && end.text == *output
                    }),
                    "two outcomes",
                    id,
                );
            }
        }
    }
    let (mut keys, mut calls_in_tree) = (BTreeSet::new(), HashMap::new());
    for (id, handoff) in &history.stored {
        let events = &handoff.events;
        let first_parent = history.chain(&handoff.parent).last().map(|(id, _)| id);
        require(keys.insert((first_parent, &handoff.key, &handoff.redrive_of)), "sent twice", id);
        let mut ends_before = history.chain(id).skip(1).filter_map(|(_, before)| before.end());
        require(ends_before.all(|end| end.reason != EventReason::ResultAccepted), "paid twice", id);
        let counted = history
            .chain(id)
            .flat_map(|(_, run)| &run.events)
            .filter(|event| event.reason == EventReason::UsageAdded);
        require(counted.count() < 2, "counted twice", id);
        require(
            events.iter().map(|event| event.sequence).eq(1..=events.len() as u32),
            "gap in a log",
            id,
        );
        require(events.last().is_some_and(|event| event.is_final), "never ended", id);
        let ends = events.iter().filter(|event| {
            event.is_final
                && !matches!(event.reason, EventReason::Redriven | EventReason::Dismissed)
        });
        require(ends.count() < 2, "two outcomes", id);
        let (mut lease, mut is_offered) = (None, false);
        for event in events {
            match event.reason {
                EventReason::Accepted if is_offered && lease.is_some() => is_offered = false,
                EventReason::Offered | EventReason::Accepted => {
                    is_offered = event.reason == EventReason::Offered;
                    require(lease.replace(event.sequence).is_none(), "two owners", id);
                }
                EventReason::Progress
                | EventReason::ResultRefused
                | EventReason::ResultAccepted => match leases.get(&(id, &event.text)) {
                    Some(writer) => {
                        require(lease.is_some_and(|lease| lease <= *writer), "stale write", id)
                    }
                    None => require(false, "written by nobody", id),
                },
                EventReason::ToolCallAllowed => require(
                    lease.is_some() && handoff.tools.contains(&event.text),
                    "authority widened",
                    id,
                ),
                EventReason::ToolCallDenied
                | EventReason::Delegated
                | EventReason::ResultSaved
                | EventReason::UsageAdded => require(lease.is_some(), "stale write", id),
                _ => lease = lease.filter(|_| event.is_held),
            }
            if event.reason == EventReason::ResultAccepted {
                require(
                    serde_json::from_str::<Value>(&event.text)
                        .is_ok_and(|output| output["n"].is_u64()),
                    "result does not fit",
                    id,
                );
            }
        }
        let calls =
            events.iter().filter(|event| event.reason == EventReason::ToolCallAllowed).count();
        require(calls >= allowed.get(id).copied().unwrap_or(0), "lost write", id);
        let ancestors = std::iter::successors(Some((id, handoff)), |(_, child)| {
            history.stored.get_key_value(&child.parent)
        });
        for (ancestor_id, ancestor) in ancestors {
            let spent = calls_in_tree.entry(ancestor_id).or_insert(0);
            *spent += calls as u32;
            require(
                *spent <= ancestor.max_tool_calls
                    && handoff.tools.iter().all(|tool| ancestor.tools.contains(tool)),
                "authority widened",
                ancestor_id,
            );
        }
    }
    require(history.export_verifies, "the audit export does not verify", "");
    faults
}

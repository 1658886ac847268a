//! Every form that a send may be written in, told apart by its keys.

use super::{
    field, handoff,
    mapping::{self, Key, alias, apart, key, wrong_kind},
    result,
};
use crate::contract::{
    error::{Error, Result},
    json::Json,
    proto::{
        time::duration,
        v1::{LineageEntry, SendHandoffRequest, Transfer, TransferHandoffRequest, task::Due},
    },
    text::{clip, near_matches},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Form {
    Baton,
    Request,
    /// A request that names the task's current agent.
    ShortRequest,
    Capability,
    Envelope,
    Contract,
    Session,
}

const REQUEST: &[Key] = &[
    apart("type"),
    key("handoff_id", "idempotency_key"),
    key("sender_agent_id", "expected_sender"),
    alias("current_agent", "expected_sender"),
    key("receiver_agent_id", "envelope.route.agent"),
    alias("target_agent", "envelope.route.agent"),
    alias("next_agent_in_sequence", "envelope.route.agent"),
    key("task_id", "envelope.task.id"),
    key("handoff_reason", "envelope.metadata.reason"),
    key("task_payload", "envelope.payload_json"),
    key("priority", "envelope.metadata.priority"),
    key("expiration_timestamp", "envelope.task.accept_by"),
];

const CAPABILITY: &[Key] = &[
    apart("type"),
    key("handoff_id", "idempotency_key"),
    key("sender_agent_id", "expected_sender"),
    key("task_id", "envelope.task.id"),
    key("task_type", "envelope.task.type"),
    key("required_capabilities", "envelope.route.capabilities"),
    key("contextual_requirements", "envelope.payload_json"),
    key("priority", "envelope.metadata.priority"),
];

const ENVELOPE: &[Key] = &[
    key("message_id", "idempotency_key"),
    key("conversation_id", "envelope.metadata.conversation_id"),
    key("sender", "expected_sender"),
    key("receiver", "envelope.route.agent"),
    key("security.user_jwt", "user_token"),
    key("security.allowed_scopes", "envelope.policy.scopes"),
    apart("lineage"),
    key("payload", "envelope.payload_json"),
];

const LINEAGE: &[Key] =
    &[key("agent_name", "agent"), apart("completed_at"), key("summary", "summary")];

const CONTRACT: &[Key] = &[
    key("protocolVersion", "envelope.metadata.protocol_version"),
    key("handoffId", "idempotency_key"),
    key("traceId", "trace.trace_id"),
    key("task.objective", "envelope.task.goal"),
    key("task.successCriteria", "envelope.task.success_criteria"),
    apart("task.deadlineMs"),
    key("policy.classification", "envelope.policy.classification"),
    key("policy.allowedTools", "envelope.policy.allowed_tools"),
    key("policy.disallowedActions", "envelope.policy.disallowed_actions"),
    key("budget.maxToolCalls", "envelope.budget.max_tool_calls"),
    key("budget.maxTokens", "envelope.budget.max_tokens"),
    key("budget.maxCost", "envelope.budget.max_cost"),
    key("budget.maxRetries", "envelope.budget.max_retries"),
    key("returnSchema", "envelope.return_contract.output_schema_json"),
];

/// What stands apart here is the payload.
const SESSION: &[Key] = &[
    key("handoff_id", "idempotency_key"),
    key("task_id", "envelope.task.id"),
    key("sender.agent_id", "expected_sender"),
    apart("sender.session_id"),
    apart("sender.identity_sig"),
    key("context.task_description", "envelope.task.goal"),
    apart("context.workspace_path"),
    apart("context.state_snapshot"),
    key("context.agent_memory.key_decisions", "envelope.context.decisions"),
    key("context.agent_memory.discovered_pitfalls", "envelope.context.prior_failures"),
    key("context.agent_memory.pending_items", "envelope.state.open_questions"),
    key("context.tools_required", "envelope.task.required_tools"),
    apart("context.constraints.max_turns"),
    key("context.constraints.deadline", "envelope.task.deadline"),
    apart("context.constraints.compliance_level"),
    key("quality_checklist", "envelope.task.success_criteria"),
];

const TELLING_KEYS: [&str; 6] =
    ["packet_schema", "type", "protocolVersion", "sender", "receiver", "target_agent"];

impl Form {
    pub fn of(value: &Json) -> Result<Self> {
        let keys: Vec<_> = mapping::members(value, "")?.map(|(key, _)| key).collect();
        let has_any = |wanted: &[&str]| wanted.iter().any(|key| keys.contains(key));
        let is_short = has_any(&["current_agent", "target_agent", "next_agent_in_sequence"]);
        let text = |key| value.get(key).map(|value| value.as_str().unwrap_or_default());
        Ok(match (text("packet_schema"), text("type")) {
            (Some(handoff::FORM), _) => Self::Baton,
            (Some(result::FORM), _) => {
                return Err(Error::invalid(
                    "packet_schema",
                    "this is a result, which a receiver gives back",
                ));
            }
            (Some(_), _) => {
                return Err(Error::invalid(
                    "packet_schema",
                    format!("must be {:?}", handoff::FORM),
                ));
            }
            (None, Some("handoff_request") | None) if is_short => Self::ShortRequest,
            (None, Some("handoff_request")) => Self::Request,
            (None, Some("capability_based_handoff")) => Self::Capability,
            _ if has_any(&["protocolVersion"]) => Self::Contract,
            _ if value.get("sender").is_some_and(|sender| sender.members().is_some()) => {
                Self::Session
            }
            _ if has_any(&["sender", "receiver"]) => Self::Envelope,
            (None, Some(other)) => {
                let cause = format!(
                    "{:?} is neither handoff_request nor capability_based_handoff",
                    clip(other, 40)
                );
                return Err(Error::invalid("type", cause));
            }
            (None, None) => {
                let misspelt = keys.iter().find(|key| {
                    near_matches(key, TELLING_KEYS)
                        .first()
                        .is_some_and(|near| strsim::jaro(key, near) > 0.88)
                });
                let unsaid = || {
                    Error::invalid(
                        "packet_schema",
                        format!("is missing: add \"packet_schema\": {:?}", handoff::FORM),
                    )
                };
                return Err(
                    misspelt.map_or_else(unsaid, |key| mapping::unknown_key("", key, TELLING_KEYS))
                );
            }
        })
    }

    fn keys(self) -> &'static [Key] {
        match self {
            Self::Baton => handoff::KEYS,
            Self::Request | Self::ShortRequest => REQUEST,
            Self::Capability => CAPABILITY,
            Self::Envelope => ENVELOPE,
            Self::Contract => CONTRACT,
            Self::Session => SESSION,
        }
    }

    pub fn read(self, mut value: Json) -> Result<SendHandoffRequest> {
        let signed_packet = match self {
            Self::Baton | Self::Session => super::signed::text_if_signed(&mut value),
            _ => String::new(),
        };
        if self == Self::Baton {
            value.remove(super::signed::SIGNATURE);
        }
        value.remove("$schema");
        value.remove("packet_schema");
        let mut request: SendHandoffRequest = mapping::read(self.keys(), &value, "")?;
        match self {
            Self::Baton | Self::Capability => {}
            Self::Request | Self::ShortRequest => fill_from_payload(&mut request, &value)?,
            Self::Envelope => {
                if let Some(missing) = ["security", "conversation_id"]
                    .into_iter()
                    .find(|key| given(&value, key).is_none())
                {
                    return Err(Error::invalid(missing, "is required in this form"));
                }
                request.envelope_mut().metadata_mut().unverified_lineage =
                    given(&value, "lineage").map_or(Ok(Vec::new()), lineage)?;
            }
            Self::Contract => {
                let timeout_ms = given(&value, "task.deadlineMs")
                    .map(|ms| field::count(ms, "task.deadlineMs"))
                    .transpose()?;
                request.envelope_mut().task_mut().due =
                    timeout_ms.map(|ms| Due::Timeout(duration(ms)));
            }
            Self::Session => {
                let mut payload = Json::Object(Vec::new());
                for key in SESSION.iter().filter(|key| key.field.is_empty()) {
                    given(&value, key.json)
                        .into_iter()
                        .for_each(|kept| *payload.entry(key.json) = kept.clone());
                }
                request.envelope_mut().payload_json = payload.to_string();
            }
        }
        if !signed_packet.is_empty() {
            request.envelope_mut().signed_packet = signed_packet;
        }
        Ok(request)
    }

    /// Names the fields in an error about a send as this form names them.
    pub fn in_its_terms(self, error: Error) -> Error {
        let written = self.keys().iter().chain(handoff::KEYS).filter(|key| !key.is_alias);
        let mut keys: Vec<_> = written.collect();
        keys.sort_by_key(|key| std::cmp::Reverse(key.field.len()));
        error.renaming_fields(|path| {
            keys.iter()
                .find_map(|key| Some(format!("{}{}", key.json, path.strip_prefix(key.field)?)))
        })
    }
}

/// A short request as it is meant when it comes from the task's holder.
pub fn as_transfer(send: &SendHandoffRequest) -> Result<TransferHandoffRequest> {
    let envelope = send.envelope().clone();
    if envelope.return_contract.is_some()
        || envelope.task().due.is_some()
        || envelope.task().accept_by.is_some()
        || !send.user_token.is_empty()
    {
        return Err(Error::invalid(
            "",
            "this request is a transfer, which cannot change the schema, the reviewer, the deadline, the expiry or the user",
        ));
    }
    let reason = envelope.metadata().reason.clone();
    Ok(TransferHandoffRequest {
        routes: envelope.route.into_iter().collect(),
        policy: envelope.policy,
        transfer: Some(Transfer {
            reason,
            state: envelope.state,
            payload_json: envelope.payload_json,
            ..Default::default()
        }),
        request_id: send.idempotency_key.clone(),
        ..Default::default()
    })
}

/// The value at a dotted path, unless it is missing or null.
fn given<'a>(value: &'a Json, path: &str) -> Option<&'a Json> {
    path.split('.').try_fold(value, Json::get).filter(|value| **value != Json::Null)
}

fn fill_from_payload(request: &mut SendHandoffRequest, value: &Json) -> Result<()> {
    let fill = |slot: &mut String, key: &str| {
        let path = format!("task_payload.{key}");
        // The payload is free-form, so what is no plain text there simply stays there.
        let Some(Ok(text)) = given(value, &path).map(|text| field::text(text, &path)) else {
            return Ok(());
        };
        if !slot.is_empty() && *slot != text {
            return Err(Error::invalid(&path, "is also given at the top, with another value"));
        }
        *slot = text;
        Ok(())
    };
    let envelope = request.envelope_mut();
    fill(&mut envelope.task_mut().id, "task_id")?;
    fill(&mut envelope.metadata_mut().reason, "handoff_reason")?;
    fill(&mut envelope.state_mut().current_step, "current_step")?;
    envelope.state.take_if(|state| state.current_step.is_empty());
    Ok(())
}

fn lineage(value: &Json) -> Result<Vec<LineageEntry>> {
    let Json::Array(entries) = value else { return Err(wrong_kind("lineage", "a list", value)) };
    let read = |(index, entry)| {
        let path = format!("lineage[{index}]");
        let end_time = given(entry, "completed_at")
            .map(|time| unix_time(time, &format!("{path}.completed_at")));
        Ok(LineageEntry {
            end_time: end_time.transpose()?,
            ..mapping::read(LINEAGE, entry, &path)?
        })
    };
    entries.iter().enumerate().map(read).collect()
}

fn unix_time(value: &Json, path: &str) -> Result<prost_types::Timestamp> {
    let Json::Number(text) = value else {
        return Err(wrong_kind(path, "a number of seconds since 1970", value));
    };
    // A double holds today's times to a microsecond, and no finer.
    let time = text.parse().ok().and_then(|seconds: f64| {
        jiff::Timestamp::from_microsecond((seconds * 1e6).round() as i64).ok()
    });
    let time =
        time.ok_or_else(|| Error::invalid(path, "is out of range: it is in seconds since 1970"))?;
    Ok(prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() })
}

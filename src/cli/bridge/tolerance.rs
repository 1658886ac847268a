//! Reduces a remote agent's reply to what the bridge needs, so that a flaw in the rest loses no task.

use serde_json::{Map, Value};

use crate::contract::packet::a2a::v03;

/// Takes a task or an event, of either version.
pub fn essentials(mut reply: Value) -> Value {
    if let Some(thing) = reply.as_object_mut() {
        reduce(thing);
    }
    reply
}

fn reduce(thing: &mut Map<String, Value>) {
    thing.retain(|key, value| {
        !value.is_null()
            && !["metadata", "extensions", "referenceTaskIds", "description"]
                .contains(&key.as_str())
    });
    if thing.get("timestamp").is_some_and(|time| {
        time.as_str().is_none_or(|time| time.parse::<jiff::Timestamp>().is_err())
    }) {
        thing.remove("timestamp");
    }
    thing.retain(|key, value| match (key.as_str(), &*value) {
        ("messageId" | "artifactId" | "contextId" | "taskId" | "name", Value::Number(number)) => {
            *value = number.to_string().into();
            true
        }
        ("messageId" | "artifactId" | "contextId" | "taskId" | "name", _) => value.is_string(),
        ("history", _) => value.is_array(),
        _ => true,
    });
    v03::raise(thing);
    if let Some(Value::Array(parts)) = thing.get_mut("parts") {
        parts.retain(|part| {
            !is_thought(part)
                && ["text", "data", "raw", "url"].iter().any(|key| part.get(key).is_some())
        });
        parts
            .iter_mut()
            .filter_map(Value::as_object_mut)
            .for_each(|part| _ = part.remove("metadata"));
    }
    for key in [
        "task",
        "statusUpdate",
        "artifactUpdate",
        "status",
        "message",
        "history",
        "artifact",
        "artifacts",
    ] {
        match thing.get_mut(key) {
            Some(Value::Array(items)) => {
                items.iter_mut().filter_map(Value::as_object_mut).for_each(reduce)
            }
            Some(Value::Object(one)) => reduce(one),
            _ => {}
        }
    }
    // Only the agent's own words can stand in for an artifact.
    if let Some(Value::Array(history)) = thing.get_mut("history") {
        history.retain(|message| message["role"] == "ROLE_AGENT" && has_parts(message));
    }
    if let Some(Value::Array(artifacts)) = thing.get_mut("artifacts") {
        artifacts.retain(has_parts);
    }
    if thing.contains_key("state") {
        thing.retain(|key, value| key != "message" || has_parts(value));
    }
    if thing.contains_key("parts") && !thing.contains_key("artifactId") {
        let role = if thing.get("role").is_some_and(|role| role == "ROLE_USER") {
            "ROLE_USER"
        } else {
            "ROLE_AGENT"
        };
        thing.insert("role".into(), role.into());
    }
}

fn has_parts(thing: &Value) -> bool {
    thing["parts"].as_array().is_some_and(|parts| !parts.is_empty())
}

/// Google's ADK sends a model's reasoning as parts that are marked so.
fn is_thought(part: &Value) -> bool {
    ["adk_thought", "thought"].iter().any(|key| part["metadata"][key] == true)
}

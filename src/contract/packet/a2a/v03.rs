//! A2A 0.3, as a translation of JSON to and from that of 1.0.
//!
//! Whatever has 0.3's shape is changed, and the rest passes, so that 1.0's own checks refuse it.

use serde_json::{Map, Value, json};

/// Each name in 0.3, and in 1.0.
pub const METHODS: [(&str, &str); 10] = [
    ("message/send", "SendMessage"),
    ("message/stream", "SendStreamingMessage"),
    ("tasks/get", "GetTask"),
    ("tasks/cancel", "CancelTask"),
    ("tasks/resubscribe", "SubscribeToTask"),
    ("tasks/pushNotificationConfig/set", "CreateTaskPushNotificationConfig"),
    ("tasks/pushNotificationConfig/get", "GetTaskPushNotificationConfig"),
    ("tasks/pushNotificationConfig/list", "ListTaskPushNotificationConfigs"),
    ("tasks/pushNotificationConfig/delete", "DeleteTaskPushNotificationConfig"),
    ("agent/getAuthenticatedExtendedCard", "GetExtendedAgentCard"),
];

/// Each `kind` in 0.3, and the key that such a thing stands under in 1.0.
const KINDS: [(&str, &str); 4] = [
    ("task", "task"),
    ("message", "message"),
    ("status-update", "statusUpdate"),
    ("artifact-update", "artifactUpdate"),
];
/// The keys of a file in 0.3, and those of its part in 1.0.
const FILE_KEYS: [(&str, &str); 4] =
    [("bytes", "raw"), ("uri", "url"), ("name", "filename"), ("mimeType", "mediaType")];

type Object = Map<String, Value>;

/// Changes what stands under a key: one object, or each of a list.
fn each(parent: &mut Object, key: &str, change: fn(&mut Object)) {
    match parent.get_mut(key) {
        Some(Value::Array(items)) => {
            items.iter_mut().filter_map(Value::as_object_mut).for_each(change)
        }
        Some(Value::Object(one)) => change(one),
        _ => {}
    }
}

fn rename(object: &mut Object, from: &str, to: &str) {
    object.remove(from).into_iter().for_each(|value| _ = object.insert(to.into(), value));
}

fn reword(object: &mut Object, key: &str, change: impl Fn(&str) -> Option<String>) {
    if let Some(word) = object.get(key).and_then(Value::as_str).and_then(change) {
        object.insert(key.into(), word.into());
    }
}

/// A task, a message, an update or any of their parts, in the shape of 1.0.
pub fn raise(thing: &mut Object) {
    let prefixed = |prefix: &'static str| {
        move |word: &str| {
            (!word.starts_with(prefix))
                .then(|| format!("{prefix}{}", word.to_uppercase().replace('-', "_")))
        }
    };
    reword(thing, "role", prefixed("ROLE_"));
    reword(thing, "state", |word| (word == "unknown").then(|| "unspecified".into()));
    reword(thing, "state", prefixed("TASK_STATE_"));
    each(thing, "parts", |part| {
        if let Some(Value::Object(mut file)) = part.remove("file") {
            part.extend(
                FILE_KEYS.iter().filter_map(|(old, new)| Some(((*new).into(), file.remove(*old)?))),
            );
        }
        part.retain(|key, value| key != "kind" && !value.is_null());
    });
    for key in ["status", "message", "history", "artifact", "artifacts"] {
        each(thing, key, raise);
    }
}

/// What a send or a stream gave, under the key that 1.0 has for its kind.
pub fn keyed(result: Value) -> Value {
    match KINDS.iter().find(|(kind, _)| result["kind"] == *kind) {
        Some((_, key)) => json!({ *key: result }),
        None => result,
    }
}

/// The parameters of a request, for its method in 1.0.
pub fn raise_params(method: &str, params: &mut Object) {
    params.retain(|_, value| !value.is_null());
    each(params, "message", raise);
    each(params, "configuration", |configuration| {
        let is_immediate =
            configuration.remove("blocking").is_some_and(|blocking| blocking == false);
        configuration.insert("returnImmediately".into(), is_immediate.into());
        each(configuration, "pushNotificationConfig", raise_push_config);
        rename(configuration, "pushNotificationConfig", "taskPushNotificationConfig");
    });
    if let Some(Value::Object(mut config)) = params.remove("pushNotificationConfig") {
        raise_push_config(&mut config);
        params.extend(config);
    } else if method.contains("PushNotificationConfig") {
        rename(params, "id", "taskId");
        rename(params, "pushNotificationConfigId", "id");
    }
}

fn raise_push_config(config: &mut Object) {
    each(config, "authentication", |authentication| {
        let scheme = authentication.remove("schemes").and_then(|schemes| schemes.get(0).cloned());
        authentication.extend(scheme.map(|scheme| ("scheme".into(), scheme)));
    });
}

/// A task, a message, an update or any of their parts, in the shape of 0.3.
pub fn lower(thing: &mut Object) {
    let plain = |prefix| {
        move |word: &str| {
            Some(
                word.strip_prefix(prefix)?
                    .to_lowercase()
                    .replace('_', "-")
                    .replace("unspecified", "unknown"),
            )
        }
    };
    reword(thing, "role", plain("ROLE_"));
    reword(thing, "state", plain("TASK_STATE_"));
    if thing.contains_key("messageId") {
        thing.insert("kind".into(), "message".into());
    }
    each(thing, "parts", |part| {
        part.get_mut("data").into_iter().for_each(restore_integers);
        // In 0.3, data is an object.
        if let Some(data) = part.get("data").filter(|data| !data.is_object()).map(Value::to_string)
        {
            part.remove("data");
            part.insert("text".into(), data.into());
        }
        let file: Object = FILE_KEYS
            .iter()
            .filter_map(|(old, new)| Some(((*old).into(), part.remove(*new)?)))
            .collect();
        let kind =
            ["text", "data"].into_iter().find(|key| part.contains_key(*key)).unwrap_or("file");
        part.extend((kind == "file").then(|| ("file".into(), file.into())));
        part.insert("kind".into(), kind.into());
    });
    for key in ["status", "message", "history", "artifact", "artifacts"] {
        each(thing, key, lower);
    }
}

/// In 1.0 every number is a double, but a reader of 0.3 tells 3 from 3.0.
fn restore_integers(data: &mut Value) {
    match data {
        Value::Array(items) => items.iter_mut().for_each(restore_integers),
        Value::Object(members) => members.values_mut().for_each(restore_integers),
        _ => {
            if let Some(whole) = data
                .as_f64()
                .filter(|number| number.fract() == 0.0 && number.abs() < super::FIRST_INEXACT)
            {
                *data = (whole as i64).into();
            }
        }
    }
}

/// What a send, a stream or a push notification gives in 1.0, with a `kind` in place of its key.
pub fn unkeyed(mut result: Value) -> Value {
    let found =
        KINDS.iter().find_map(|(kind, key)| Some((*kind, result.as_object_mut()?.remove(*key)?)));
    let Some((kind, Value::Object(mut thing))) = found else { return result };
    lower(&mut thing);
    if kind == "status-update" {
        let goes_on = ["submitted", "working"]
            .iter()
            .any(|state| thing.get("status").is_some_and(|it| it["state"] == *state));
        thing.insert("final".into(), (!goes_on).into());
    }
    thing.insert("kind".into(), kind.into());
    thing.into()
}

/// The result of a method of 1.0, as 0.3 has it.
pub fn lower_result(method: &str, result: Value) -> Value {
    match method {
        "GetTask" | "CancelTask" => unkeyed(json!({ "task": result })),
        "CreateTaskPushNotificationConfig" | "GetTaskPushNotificationConfig" => {
            lower_push_config(result)
        }
        "ListTaskPushNotificationConfigs" => result["configs"]
            .as_array()
            .into_iter()
            .flatten()
            .cloned()
            .map(lower_push_config)
            .collect(),
        "DeleteTaskPushNotificationConfig" => Value::Null,
        "GetExtendedAgentCard" => for_both(result),
        _ => unkeyed(result),
    }
}

fn lower_push_config(config: Value) -> Value {
    let Value::Object(mut config) = config else { return config };
    each(&mut config, "authentication", |authentication| {
        let scheme = authentication.remove("scheme");
        authentication.insert("schemes".into(), Vec::from_iter(scheme).into());
    });
    json!({ "taskId": config.remove("taskId"), "pushNotificationConfig": config })
}

/// One of Baton's cards, with what a reader of 0.3 looks for added.
pub fn for_both(card: Value) -> Value {
    let url = card["supportedInterfaces"][0]["url"].clone();
    let Value::Object(mut card) = card else { return card };
    card.extend(
        card.contains_key("securityRequirements")
            .then(|| ("security".into(), json!([{ "bearer": [] }]))),
    );
    each(&mut card, "securitySchemes", |schemes| {
        each(schemes, "bearer", |bearer| {
            bearer.extend([("type".into(), "http".into()), ("scheme".into(), "Bearer".into())])
        });
    });
    card.extend([
        ("url".into(), url),
        ("protocolVersion".into(), "0.3.0".into()),
        ("preferredTransport".into(), "JSONRPC".into()),
        ("supportsAuthenticatedExtendedCard".into(), true.into()),
    ]);
    card.into()
}

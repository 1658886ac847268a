//! How each type of field in the contract is written in a packet.

use std::collections::HashMap;

use prost::Message;
use prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    ReflectMessage, Value,
};
use prost_types::{Duration, Timestamp};

use super::{
    artifact,
    mapping::{join, members, unknown_key, wrong_kind},
};
use crate::contract::{
    error::{Error, Result},
    json::{Decimal, Json, Parser},
    period::{Period, rate},
    proto::{time, v1::Rate},
    text::clip,
};

/// Deeper than any server accepts, and shallow enough for the stack.
pub const MAX_DEPTH: usize = 220;

/// A field named `x_json` holds JSON as text, and is `x` in a packet, with the value in place.
pub fn holds_json(field: &FieldDescriptor) -> bool {
    field.name().ends_with("_json")
}

pub fn key_of(field: &FieldDescriptor) -> &str {
    field.name().trim_end_matches("_json")
}

/// Whether null is a value of this field. Elsewhere it means unset.
pub fn takes_null(field: &FieldDescriptor) -> bool {
    matches!(field.name(), "payload_json" | "checkpoint_json" | "output_json" | "value_json")
}

pub fn read(
    message: &mut DynamicMessage,
    field: &FieldDescriptor,
    json: &Json,
    path: &str,
) -> Result<()> {
    if *json == Json::Null && !takes_null(field) {
        return Ok(());
    }
    let value = if holds_json(field) {
        Value::String(json.to_string())
    } else if field.is_map() {
        let entry = |(name, value): (&str, &Json)| {
            Ok((MapKey::String(name.to_owned()), Value::String(text(value, &join(path, name))?)))
        };
        Value::Map(members(json, path)?.map(entry).collect::<Result<HashMap<_, _>>>()?)
    } else if field.is_list() {
        read_list(&field.kind(), json, path)?
    } else {
        read_one(&field.kind(), json, path)?
    };
    if message.has_field(field) && *message.get_field(field) != value {
        return Err(Error::invalid(path, "is also given under another key, with another value"));
    }
    let rivals =
        field.containing_oneof().into_iter().flat_map(|oneof| oneof.fields().collect::<Vec<_>>());
    if let Some(rival) =
        rivals.filter(|rival| rival != field).find(|rival| message.has_field(rival))
    {
        return Err(Error::invalid(path, format!("cannot stand beside the {}", key_of(&rival))));
    }
    message.try_set_field(field, value).map_err(Error::internal)
}

fn read_list(kind: &Kind, json: &Json, path: &str) -> Result<Value> {
    let items = match json {
        Json::Array(items) => items.as_slice(),
        Json::String(_) if *kind == Kind::String => std::slice::from_ref(json),
        _ => return Err(wrong_kind(path, "a list", json)),
    };
    let item = |(index, item)| read_one(kind, item, &format!("{path}[{index}]"));
    items.iter().enumerate().map(item).collect::<Result<_>>().map(Value::List)
}

fn read_one(kind: &Kind, json: &Json, path: &str) -> Result<Value> {
    Ok(match (kind, json) {
        (Kind::String, _) => Value::String(text(json, path)?),
        (Kind::Bool, Json::Bool(value)) => Value::Bool(*value),
        (Kind::Bool, _) => return Err(wrong_kind(path, "true or false", json)),
        (Kind::Uint32, _) => Value::U32(count(json, path)?),
        (Kind::Uint64, _) => Value::U64(count(json, path)?),
        (Kind::Double, Json::Number(text)) => Value::F64(text.parse().map_err(Error::internal)?),
        (Kind::Double, _) => return Err(wrong_kind(path, "a number", json)),
        (Kind::Enum(values), _) => Value::EnumNumber(read_enum(values, json, path)?),
        (Kind::Message(descriptor), _) => Value::Message(read_message(descriptor, json, path)?),
        _ => return Err(Error::internal(format!("{path}: no JSON form for {kind:?}"))),
    })
}

/// A number stands for its own text, since people leave the quotes off ids and step numbers.
pub fn text(json: &Json, path: &str) -> Result<String> {
    match json {
        Json::String(text) => Ok(text.clone()),
        Json::Number(text) => Ok(text.to_string()),
        _ => Err(wrong_kind(path, "a string", json)),
    }
}

pub fn count<T: TryFrom<u64>>(json: &Json, path: &str) -> Result<T> {
    let Json::Number(text) = json else { return Err(wrong_kind(path, "a number", json)) };
    // Python writes whole floats as `4.0`.
    let whole = text.parse::<u64>().ok().or_else(|| {
        let rounded = text.parse::<f64>().ok()? as u64;
        (Decimal::parse(&rounded.to_string()) == Decimal::parse(text)).then_some(rounded)
    });
    let cause = || format!("{} is not a whole number from 0 up, or is too large", clip(text, 40));
    whole.and_then(|whole| T::try_from(whole).ok()).ok_or_else(|| Error::invalid(path, cause()))
}

/// Each value's number and word, the unspecified one aside.
pub fn words(values: &EnumDescriptor) -> Vec<(i32, String)> {
    let prefix = values.default_value().name().trim_end_matches("UNSPECIFIED").to_owned();
    let word = |name: &str| name.trim_start_matches(&prefix).to_ascii_lowercase();
    values.values().skip(1).map(|value| (value.number(), word(value.name()))).collect()
}

fn read_enum(values: &EnumDescriptor, json: &Json, path: &str) -> Result<i32> {
    let given = json.as_str().ok_or_else(|| wrong_kind(path, "a string", json))?;
    let (words, wanted) = (words(values), given.to_ascii_lowercase().replace(['-', ' '], "_"));
    words.iter().find(|(_, word)| *word == wanted).map(|(number, _)| *number).ok_or_else(|| {
        let known: Vec<_> = words.iter().map(|(_, word)| word.as_str()).collect();
        Error::invalid(path, format!("{:?} is none of {}", clip(given, 40), known.join(", ")))
    })
}

pub fn read_message(
    descriptor: &MessageDescriptor,
    json: &Json,
    path: &str,
) -> Result<DynamicMessage> {
    let mut message = DynamicMessage::new(descriptor.clone());
    let encoded = match descriptor.name() {
        "Timestamp" => read_time(json, path)?.encode_to_vec(),
        "Duration" => read_duration(json, path)?.encode_to_vec(),
        "Rate" => {
            rate(&text(json, path)?).map_err(|cause| Error::invalid(path, cause))?.encode_to_vec()
        }
        "Artifact" => artifact::read(json, path)?.encode_to_vec(),
        "Part" => artifact::read_part(json, path)?.encode_to_vec(),
        // A decision's words, or a route's agent, may stand for the whole.
        "Decision" | "Route" if let Json::String(text) = json => {
            message
                .try_set_field_by_number(1, Value::String(text.clone()))
                .map_err(Error::internal)?;
            return Ok(message);
        }
        "StringList" => {
            let values = read_list(&Kind::String, json, path)?;
            message.try_set_field_by_number(1, values).map_err(Error::internal)?;
            return Ok(message);
        }
        _ => {
            let fields: Vec<_> = descriptor.fields().collect();
            for (name, value) in members(json, path)? {
                let field = fields.iter().find(|field| key_of(field) == name);
                let field =
                    field.ok_or_else(|| unknown_key(path, name, fields.iter().map(key_of)))?;
                read(&mut message, field, value, &join(path, name))?;
            }
            return Ok(message);
        }
    };
    message.merge(encoded.as_slice()).map_err(Error::internal)?;
    Ok(message)
}

fn read_time(json: &Json, path: &str) -> Result<Timestamp> {
    const EXAMPLE: &str = "a time such as \"2030-01-31T17:00:00Z\"";
    let text = json.as_str().ok_or_else(|| wrong_kind(path, EXAMPLE, json))?.trim();
    let shown = clip(text, 60);
    match text.parse::<jiff::Timestamp>() {
        Ok(time) => Ok(Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }),
        Err(_) if text.parse::<jiff::civil::DateTime>().is_ok() => {
            let cause =
                format!("{shown:?} is ambiguous without an offset from UTC: write {EXAMPLE}");
            Err(Error::invalid(path, cause))
        }
        Err(_) => Err(Error::invalid(path, format!("expected {EXAMPLE}, not {shown:?}"))),
    }
}

fn read_duration(json: &Json, path: &str) -> Result<Duration> {
    const EXAMPLE: &str = "a duration with its unit, such as \"90s\" or \"2h 30m\"";
    let text = json.as_str().ok_or_else(|| wrong_kind(path, EXAMPLE, json))?;
    let refuse = |cause: String| Error::invalid(path, format!("{cause}, not {:?}", clip(text, 60)));
    let period = text.parse::<Period>().map_err(refuse)?;
    period.0.try_into().map_err(|_| refuse(format!("expected {EXAMPLE}")))
}

/// `None` where the field is unset.
pub fn write(message: &DynamicMessage, field: &FieldDescriptor) -> Result<Option<Json>> {
    if !message.has_field(field) {
        return Ok(None);
    }
    match message.get_field(field).as_ref() {
        Value::String(text) if holds_json(field) => embed(text).map(Some),
        value => write_value(&field.kind(), value).map(Some),
    }
}

/// The value of JSON text that was checked before.
pub fn embed(text: &str) -> Result<Json> {
    Parser::strict(text, MAX_DEPTH)
        .whole()
        .map_err(|error| Error::invalid("", error.describe(text)))
}

fn write_value(kind: &Kind, value: &Value) -> Result<Json> {
    Ok(match value {
        Value::String(text) => text.as_str().into(),
        Value::Bool(value) => Json::Bool(*value),
        Value::U32(number) => Json::number(number),
        Value::U64(number) => Json::number(number),
        Value::F64(number) => Json::number(number),
        Value::EnumNumber(number) => {
            let word =
                kind.as_enum().into_iter().flat_map(words).find(|(known, _)| known == number);
            word.map_or_else(|| Json::number(number), |(_, word)| Json::String(word))
        }
        Value::List(items) => {
            Json::Array(items.iter().map(|item| write_value(kind, item)).collect::<Result<_>>()?)
        }
        Value::Map(entries) => {
            let mut pairs: Vec<_> = entries
                .iter()
                .filter_map(|(key, value)| key.as_str().zip(value.as_str()))
                .collect();
            pairs.sort_unstable();
            Json::object(pairs.into_iter().map(|(key, value)| (key, value.into())))
        }
        Value::Message(message) => write_message(message)?,
        _ => return Err(Error::internal(format!("no JSON form for {kind:?}"))),
    })
}

pub fn write_message(message: &DynamicMessage) -> Result<Json> {
    fn typed<M: Message + Default>(message: &DynamicMessage) -> Result<M> {
        message.transcode_to().map_err(Error::internal)
    }
    let descriptor = message.descriptor();
    match descriptor.name() {
        "Timestamp" => Ok(Json::String(time::format(typed(message)?))),
        "Duration" => {
            let period = typed::<Duration>(message)?.try_into().map_err(Error::internal)?;
            Ok(Json::String(humantime::format_duration(period).to_string()))
        }
        "Rate" => {
            let Rate { count, period } = typed(message)?;
            let period = Period(period.unwrap_or_default().try_into().map_err(Error::internal)?);
            Ok(Json::String(format!("{count}/{period}")))
        }
        "Artifact" => artifact::write(&typed(message)?),
        "Part" => artifact::write_part(&typed(message)?),
        "StringList" => match message.get_field_by_number(1) {
            Some(values) => write_value(&Kind::String, &values),
            None => Ok(Json::Array(Vec::new())),
        },
        _ => {
            let mut members = Vec::new();
            for field in descriptor.fields() {
                members.extend(write(message, &field)?.map(|value| (key_of(&field).into(), value)));
            }
            Ok(Json::Object(members))
        }
    }
}

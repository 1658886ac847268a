//! Messages are drawn from the contract's descriptors, so a field that is added to the contract
//! and not to its form fails here.

use std::collections::BTreeSet;

use prost::{Message, Name};
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::{
    contract::{proto::v1::*, reflection::descriptor},
    testing::Reader,
};

/// These belong to one call, or are secrets, and are never written in a packet.
const NOT_IN_PACKETS: [&str; 6] = [
    "baton.v1.Envelope.signed_packet",
    "baton.v1.ResultPacket.signed_packet",
    "baton.v1.SendHandoffRequest.resumed_at_checkpoint",
    "baton.v1.SendHandoffRequest.wait",
    "baton.v1.SendHandoffRequest.lease_token",
    "baton.v1.SendHandoffRequest.user_token",
];

const TEXTS: [&str; 8] = [
    "a",
    "two\r\nlines\0",
    "42",
    "https://example.com/x",
    "{\"a\":1}",
    "棚 📦",
    "text",
    "application/json",
];
const VALUES: [&str; 5] =
    ["null", "\"text\"", "1.10", "{\"z\":9007199254740993,\"a\":[1e400]}", "[]"];

struct Dice {
    random: StdRng,
    drawn: BTreeSet<String>,
}

impl Dice {
    fn draw<M: Name + Default>(&mut self) -> M {
        self.message(&descriptor::<M>().unwrap()).transcode_to().unwrap()
    }

    fn message(&mut self, descriptor: &MessageDescriptor) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        // A part has content, an artifact has parts, and only a list can be empty and still mean something.
        let is_whole = |message: &DynamicMessage| match descriptor.name() {
            "Part" => (1..=4).any(|number| message.has_field_by_number(number)),
            "Artifact" => message.has_field_by_name("parts"),
            name => name == "StringList" || message.encoded_len() > 0,
        };
        loop {
            for field in
                descriptor.fields().filter(|field| !NOT_IN_PACKETS.contains(&field.full_name()))
            {
                if self.random.random_bool(0.6) {
                    self.drawn.insert(field.full_name().to_owned());
                    message.set_field(&field, self.field(&field));
                }
            }
            if is_whole(&message) {
                return message;
            }
        }
    }

    fn field(&mut self, field: &FieldDescriptor) -> Value {
        let count = self.random.random_range(1..3);
        match field.name() {
            _ if field.is_map() => Value::Map(
                (0..count)
                    .map(|_| (MapKey::String(self.one_of(&TEXTS)), self.value(&Kind::String)))
                    .collect(),
            ),
            _ if field.is_list() => {
                Value::List((0..count).map(|_| self.value(&field.kind())).collect())
            }
            "uri" => Value::String("s3://bucket/key".into()),
            "output_schema_json" | "extensions_json" => Value::String(self.one_of(&VALUES[1..])),
            name if name.ends_with("json") => Value::String(self.one_of(&VALUES)),
            "seconds" => Value::I64(self.random.random_range(0..4_000_000_000)),
            "nanos" => Value::I32(self.random.random_range(0..1_000_000_000)),
            _ => self.value(&field.kind()),
        }
    }

    fn one_of(&mut self, texts: &[&str]) -> String {
        (*texts.choose(&mut self.random).unwrap()).to_owned()
    }

    fn value(&mut self, kind: &Kind) -> Value {
        let is_zero = self.random.random_bool(0.2);
        match kind {
            Kind::String => Value::String(self.one_of(&TEXTS)),
            Kind::Bytes => Value::Bytes(self.random.random::<[u8; 5]>().to_vec().into()),
            Kind::Bool => Value::Bool(!is_zero),
            Kind::Uint32 => Value::U32(if is_zero { 0 } else { self.random.random() }),
            Kind::Uint64 => Value::U64(self.random.random()),
            Kind::Double => Value::F64(if is_zero { 0.0 } else { self.random.random() }),
            Kind::Enum(values) => {
                Value::EnumNumber(field::words(values).choose(&mut self.random).unwrap().0)
            }
            Kind::Message(descriptor) => Value::Message(self.message(descriptor)),
            _ => panic!("cannot draw {kind:?}"),
        }
    }
}

fn fields_in(message: &MessageDescriptor) -> BTreeSet<String> {
    let fields = message.fields().filter(|field| !NOT_IN_PACKETS.contains(&field.full_name()));
    let with_inner = |field: FieldDescriptor| {
        let inner = field.kind().as_message().filter(|_| !field.is_map()).map(fields_in);
        inner.into_iter().flatten().chain([field.full_name().to_owned()])
    };
    fields.flat_map(with_inner).collect()
}

fn round_trips<M: Name + Default + PartialEq + std::fmt::Debug>(
    schema: &serde_json::Value,
    write: fn(&M) -> Result<Json>,
    read: fn(Json) -> Result<M>,
) {
    let published = Reader::new(&schema.to_string()).unwrap();
    let mut dice = Dice { random: StdRng::seed_from_u64(11), drawn: BTreeSet::new() };
    for _ in 0..300 {
        let message: M = dice.draw();
        let text = format!("{:#}", write(&message).unwrap());
        assert_eq!(read(parse(&text).unwrap()).unwrap(), message, "{text}");
        assert_eq!(published.read(&text).err(), None, "{text}");
    }
    assert_eq!(
        dice.drawn,
        fields_in(&DynamicMessage::new(descriptor::<M>().unwrap()).descriptor())
    );
}

#[test]
fn every_field_of_a_send_survives_its_packet() {
    round_trips::<SendHandoffRequest>(&published::handoff_schema(), write_handoff, |value| {
        Form::of(&value)?.read(value)
    });
}

#[test]
fn every_field_of_a_result_survives_its_packet() {
    round_trips::<ResultPacket>(&published::result_schema(), write_result, read_result);
}

#[test]
fn the_published_schemas_take_the_samples_and_refuse_a_misspelt_key() {
    for (schema, sample) in [
        (published::handoff_schema(), include_str!("../../../examples/packets/packet.json")),
        (published::result_schema(), include_str!("../../../examples/packets/result.json")),
    ] {
        let published = Reader::new(&schema.to_string()).unwrap();
        assert_eq!(published.read(sample).err(), None);
        assert_eq!(
            published.read(&sample.replace("\"summary\"", "\"sumary\"")).err(),
            Some("schema".into())
        );
    }
}

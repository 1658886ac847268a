//! Decodes requests strictly. prost drops a field or keeps an enum number that it does not know,
//! and either might be a guardrail that the caller relies on.

use std::marker::PhantomData;

use bytes::Buf;
use prost::{
    Message, Name,
    encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field},
};
use prost_reflect::{EnumDescriptor, FieldDescriptor, Kind, MessageDescriptor};
use tonic::{
    Status,
    codec::{BufferSettings, Codec, DecodeBuf, Decoder},
};
use tonic_prost::ProstEncoder;

use crate::{
    contract::{
        error::{Error, Result},
        proto::v1::ErrorReason,
        reflection::descriptor,
    },
    doors::ingress::grpc_errors::status,
};

pub struct StrictCodec<Response, Request>(PhantomData<(Response, Request)>);

impl<Response, Request> Default for StrictCodec<Response, Request> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<Response: Message + 'static, Request: Name + Default + 'static> Codec
    for StrictCodec<Response, Request>
{
    type Encode = Response;
    type Decode = Request;
    type Encoder = ProstEncoder<Response>;
    type Decoder = Self;

    fn encoder(&mut self) -> Self::Encoder {
        ProstEncoder::new(BufferSettings::new(2048, 32 << 10))
    }

    fn decoder(&mut self) -> Self {
        Self::default()
    }
}

impl<Response, Request: Name + Default> Decoder for StrictCodec<Response, Request> {
    type Item = Request;
    type Error = Status;

    fn decode(&mut self, source: &mut DecodeBuf<'_>) -> Result<Option<Request>, Status> {
        decode(&source.copy_to_bytes(source.remaining())).map(Some).map_err(status)
    }

    fn buffer_settings(&self) -> BufferSettings {
        BufferSettings::new(2048, 32 << 10)
    }
}

fn decode<M: Name + Default>(bytes: &[u8]) -> Result<M> {
    // Decoding comes first, so that the walk meets only well-formed bytes of bounded depth.
    let message = M::decode(bytes).map_err(|error| Error::invalid("", error))?;
    check_message(&descriptor::<M>()?, bytes).map_err(|Unknown { mut path, cause }| {
        path.reverse();
        Error::at(ErrorReason::UnknownField, &path.join("."), cause)
    })?;
    Ok(message)
}

struct Unknown {
    /// Innermost first.
    path: Vec<String>,
    cause: String,
}

impl From<prost::DecodeError> for Unknown {
    fn from(error: prost::DecodeError) -> Self {
        Self { path: Vec::new(), cause: error.to_string() }
    }
}

fn check_message(message: &MessageDescriptor, whole: &[u8]) -> Result<(), Unknown> {
    let mut rest = whole;
    while !rest.is_empty() {
        let before = &whole[..whole.len() - rest.len()];
        let (number, wire_type, value) = next_field(&mut rest)?;
        let field = message.get_field(number).ok_or_else(|| Unknown {
            path: vec![number.to_string()],
            cause: format!("this server's {} has no field {number}", message.name()),
        })?;
        let checked = match field.kind() {
            Kind::Message(inner) if wire_type == WireType::LengthDelimited => {
                check_message(&inner, value)
            }
            Kind::Enum(values) => check_enum(&values, value),
            _ => Ok(()),
        };
        checked.map_err(|mut unknown| {
            unknown.path.push(segment(&field, before));
            unknown
        })?;
    }
    Ok(())
}

/// `numbers` is one varint, or a packed list of them.
fn check_enum(values: &EnumDescriptor, mut numbers: &[u8]) -> Result<(), Unknown> {
    while !numbers.is_empty() {
        let number = decode_varint(&mut numbers)? as i64;
        if i32::try_from(number).ok().and_then(|number| values.get_value(number)).is_none() {
            let cause = format!("this server's {} has no value {number}", values.name());
            return Err(Unknown { path: Vec::new(), cause });
        }
    }
    Ok(())
}

/// Steps over one field, and gives its value without any length prefix.
pub fn next_field<'a>(
    rest: &mut &'a [u8],
) -> Result<(u32, WireType, &'a [u8]), prost::DecodeError> {
    let (number, wire_type) = decode_key(rest)?;
    let start = *rest;
    skip_field(wire_type, number, rest, DecodeContext::default())?;
    let mut value = &start[..start.len() - rest.len()];
    if wire_type == WireType::LengthDelimited {
        decode_varint(&mut value)?;
    }
    Ok((number, wire_type, value))
}

/// A field's part of a path. `before` is what precedes it in its message.
fn segment(field: &FieldDescriptor, mut before: &[u8]) -> String {
    if !field.is_list() || field.is_packed() {
        return field.name().to_owned();
    }
    let earlier = std::iter::from_fn(|| next_field(&mut before).ok());
    format!(
        "{}[{}]",
        field.name(),
        earlier.filter(|(number, ..)| *number == field.number()).count()
    )
}

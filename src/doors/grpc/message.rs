//! A request's one message, which is unpacked and weighed before anything decodes it.

use std::io::Read;

use flate2::read::GzDecoder;
use http::request::Parts;
use http_body_util::Full;
use prost::encoding::WireType;
use prost_reflect::MessageDescriptor;
use tonic::body::Body;

use super::codec::next_field;
use crate::{
    contract::{
        error::{Error, Result},
        limits::Limits,
        reflection::request_of,
    },
    doors::ingress::requests::{self, too_large},
    service::Intake,
};

/// A flag that says whether the message is compressed, and its length.
const PREFIX_BYTES: usize = 5;
/// What a message or an entry of a list takes once it is decoded.
const ITEM_BYTES: usize = 256;
/// A message this short cannot have many items.
const TINY_BYTES: usize = 1 << 10;
/// As deep as prost decodes.
const MAX_DEPTH: usize = 100;

pub struct Message {
    /// With the prefix.
    bytes: Vec<u8>,
    is_gzip: bool,
    /// Unknown for another contract's RPC.
    descriptor: Option<MessageDescriptor>,
}

fn stated_bytes(start: &[u8]) -> usize {
    match start {
        [_, a, b, c, d, ..] => PREFIX_BYTES + u32::from_be_bytes([*a, *b, *c, *d]) as usize,
        _ => 0,
    }
}

impl Message {
    pub async fn read(
        body: Body,
        head: &Parts,
        intake: &mut Intake,
        limits: &Limits,
    ) -> Result<Self> {
        let bytes = requests::read(body, (PREFIX_BYTES, stated_bytes), intake, limits).await?;
        if bytes.len() > stated_bytes(&bytes).max(PREFIX_BYTES) {
            return Err(Error::invalid("", "the request has more than one message"));
        }
        let is_gzip = bytes.first() == Some(&1)
            && head.headers.get("grpc-encoding").is_some_and(|name| name == "gzip");
        Ok(Self { bytes, is_gzip, descriptor: request_of(head.uri.path()) })
    }

    /// Unpacks and weighs it, unless it takes more than `max_bytes`. Says whether it did.
    pub fn unpack(
        &mut self,
        max_bytes: usize,
        intake: &mut Intake,
        limits: &Limits,
    ) -> Result<bool> {
        if self.is_gzip {
            let mut source = GzDecoder::new(self.bytes.get(PREFIX_BYTES..).unwrap_or_default());
            let (mut plain, broken) = (vec![0; PREFIX_BYTES], |error| {
                Error::invalid("", format!("the gzip is broken: {error}"))
            });
            while source.by_ref().take(16 << 10).read_to_end(&mut plain).map_err(broken)? > 0 {
                if plain.len() > PREFIX_BYTES + limits.max_message_bytes {
                    return Err(too_large(limits));
                }
                if plain.len() > max_bytes {
                    return Ok(false);
                }
                intake.count(plain.len())?;
            }
            let length =
                u32::try_from(plain.len() - PREFIX_BYTES).map_err(|_| too_large(limits))?;
            plain.splice(1..PREFIX_BYTES, length.to_be_bytes());
            (self.bytes, self.is_gzip) = (plain, false);
        }
        if self.bytes.len() > max_bytes {
            return Ok(false);
        }
        let mut items = 0;
        if let Some(message) =
            self.bytes.get(PREFIX_BYTES..).filter(|message| message.len() > TINY_BYTES)
        {
            count_items(
                self.descriptor.as_ref(),
                message,
                MAX_DEPTH,
                limits.max_message_items,
                &mut items,
            );
        }
        if items > limits.max_message_items {
            return Err(Error::limit("", "max_message_items", limits.max_message_items)
                .within("the request"));
        }
        let weight = self.bytes.len() + items * ITEM_BYTES;
        intake.count(weight).map(|()| weight <= max_bytes)
    }

    pub fn into_body(self) -> Body {
        Body::new(Full::new(bytes::Bytes::from(self.bytes)))
    }
}

/// Stops once it is past `maximum`, and at bytes that are malformed, which the decoder will report.
/// Without a descriptor, whatever can be read as a message counts as one.
fn count_items(
    descriptor: Option<&MessageDescriptor>,
    mut rest: &[u8],
    depth: usize,
    maximum: usize,
    items: &mut usize,
) {
    while *items <= maximum
        && let Ok((number, wire_type, value)) = next_field(&mut rest)
    {
        if wire_type != WireType::LengthDelimited {
            continue;
        }
        *items += 1;
        let kind =
            descriptor.and_then(|message| message.get_field(number)).map(|field| field.kind());
        let inner = kind.as_ref().and_then(|kind| kind.as_message());
        if depth > 0 && (inner.is_some() || descriptor.is_none()) {
            count_items(inner, value, depth - 1, maximum, items);
        }
    }
}

//! The contract's descriptors, for code that handles any message.

use std::{collections::HashMap, sync::LazyLock};

use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};

use crate::contract::{
    error::{Error, Result},
    proto::CONTRACT,
};

static POOL: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(CONTRACT).unwrap_or_default());

pub fn descriptor<M: prost::Name>() -> Result<MessageDescriptor> {
    POOL.get_message_by_name(&M::full_name())
        .ok_or_else(|| Error::internal(format!("no descriptor for {}", M::NAME)))
}

/// The request of the contract's RPC at this path, if there is one.
pub fn request_of(path: &str) -> Option<MessageDescriptor> {
    static REQUESTS: LazyLock<HashMap<String, MessageDescriptor>> = LazyLock::new(|| {
        let methods = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
        methods
            .map(|method| {
                (
                    format!("/{}/{}", method.parent_service().full_name(), method.name()),
                    method.input(),
                )
            })
            .collect()
    });
    REQUESTS.get(path).cloned()
}

pub fn dynamic<M: prost::Name>(message: &M) -> Result<DynamicMessage> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message).map_err(Error::internal)?;
    Ok(dynamic)
}

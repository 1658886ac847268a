//! The contract's descriptors, for code that handles any message.

use std::{collections::HashSet, sync::LazyLock};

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

/// Whether the contract has an RPC at this path.
pub fn is_rpc(path: &str) -> bool {
    static PATHS: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let methods = POOL.services().flat_map(|service| service.methods().collect::<Vec<_>>());
        methods
            .map(|method| format!("/{}/{}", method.parent_service().full_name(), method.name()))
            .collect()
    });
    PATHS.contains(path)
}

pub fn dynamic<M: prost::Name>(message: &M) -> Result<DynamicMessage> {
    let mut dynamic = DynamicMessage::new(descriptor::<M>()?);
    dynamic.transcode_from(message).map_err(Error::internal)?;
    Ok(dynamic)
}

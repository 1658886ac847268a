//! What the tests share.

mod calls;
mod certificates;
mod chat;
mod files;
mod issuer;
mod postgres;
mod process;
mod proxy;
mod world;

use std::{sync::LazyLock, time::Duration};

pub use baton::{Client, v1::*};
use prost_reflect::{DescriptorPool, DynamicMessage};
pub use serde_json::{Value, json};

pub use self::{
    calls::*, certificates::*, chat::*, files::*, issuer::*, postgres::*, process::*, proxy::*,
    world::*,
};

pub static CONTRACT: LazyLock<DescriptorPool> =
    LazyLock::new(|| DescriptorPool::decode(baton::testing::CONTRACT).unwrap());

/// A message from its ProtoJSON.
#[macro_export]
macro_rules! msg {
    ($($json:tt)*) => { $crate::support::message(serde_json::json!({ $($json)* })) };
}
pub use msg;

pub fn message<M: prost::Name + Default>(json: Value) -> M {
    let descriptor = CONTRACT.get_message_by_name(&M::full_name()).unwrap();
    DynamicMessage::deserialize(descriptor, json).unwrap().transcode_to().unwrap()
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Fails a test that would otherwise hang. It measures nothing.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(seconds(90), future).await.expect("it never happened")
}

/// Asks until the answer is yes, where nothing signals the change.
pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// Asserts that a call was refused for this reason, in words that hold `text`.
#[track_caller]
pub fn refused<T>(
    outcome: Result<T, baton::Error>,
    reason: ErrorReason,
    text: &str,
) -> baton::Error {
    let Err(error) = outcome else { panic!("expected {reason:?}, but the call succeeded") };
    assert_eq!(error.reason(), reason, "{error}");
    assert!(error.to_string().contains(text), "{error} lacks {text:?}");
    error
}

pub fn root() -> &'static std::path::Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

/// It follows no redirect, and uses no proxy.
pub fn web() -> reqwest::Client {
    let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    builder.no_proxy().tls_certs_only([]).build().unwrap()
}
